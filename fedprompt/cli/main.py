"""The `fedprompt` program."""

from fedprompt.cli import operators
from fedprompt.cli.app import new_app, run_app
from fedprompt.cli.demo import demo
from fedprompt.cli.diagnostics import bench, doctor
from fedprompt.cli.explain import explain
from fedprompt.cli.export import export, export_detector
from fedprompt.cli.fleet import rollback, status
from fedprompt.cli.inference import evaluate
from fedprompt.cli.provision import provision
from fedprompt.cli.scene import scene
from fedprompt.cli.score import score
from fedprompt.cli.serve import ServeCommand, serve
from fedprompt.cli.simulate import SimulateCommand, simulate
from fedprompt.cli.site import SiteCommand, site
from fedprompt.cli.training import pretrain, starter

app = new_app("Federated prompt tuning for person re-identification. Start with: fedprompt demo")
app.command()(demo)
app.command()(pretrain)
app.command()(starter)
app.command()(export)
app.command()(export_detector)
app.command()(provision)
app.command(cls=ServeCommand)(serve)
app.command(cls=SiteCommand)(site)
app.add_typer(operators.app, name="operators")
app.command()(status)
app.command()(rollback)
app.command("eval")(evaluate)
app.command()(scene)
app.command()(score)
app.command(cls=SimulateCommand)(simulate)
app.command()(explain)
app.command()(bench)
app.command()(doctor)


def main() -> None:
    run_app(app, "fedprompt")


if __name__ == "__main__":
    main()

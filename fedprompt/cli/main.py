"""The `fedprompt` program."""

from fedprompt.cli import operators
from fedprompt.cli.app import new_app, run_app
from fedprompt.cli.demo import demo
from fedprompt.cli.diagnostics import bench, doctor
from fedprompt.cli.explain import explain
from fedprompt.cli.export import export, export_detector
from fedprompt.cli.fleet import rollback, status
from fedprompt.cli.help_pages import Group
from fedprompt.cli.inference import evaluate
from fedprompt.cli.provision import ProvisionCommand, provision
from fedprompt.cli.scene import scene
from fedprompt.cli.score import score
from fedprompt.cli.serve import ServeCommand, serve
from fedprompt.cli.simulate import SimulateCommand, simulate
from fedprompt.cli.site import SiteCommand, site
from fedprompt.cli.training import pretrain, starter


class _Commands(Group):
    """The commands of `fedprompt`, by who needs them."""

    sections = {
        "Running a site": "demo serve site provision operators status rollback doctor",
        "Models": "export export-detector starter pretrain bench",
        "Research": "eval simulate scene score explain",
    }


app = new_app(
    "Give each person one id across your cameras, and let the cameras learn together.\n\n"
    "Start with `fedprompt demo`. For your own cameras, run `fedprompt export` once, and then "
    "`edge_runtime run`, the program of each device.",
    _Commands,
)
app.command()(demo)
app.command()(pretrain)
app.command()(starter)
app.command()(export)
app.command()(export_detector)
app.command(cls=ProvisionCommand)(provision)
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

"""The `edge_runtime` program."""

from fedprompt.cli import gallery
from fedprompt.cli.app import new_app, run_app
from fedprompt.cli.inference import classify, embed
from fedprompt.cli.report import report
from fedprompt.cli.run import RunCommand, run

app = new_app("The device's side of fedprompt: identify people, embed, classify, and tune prompts.")
app.command(cls=RunCommand)(run)
app.command()(report)
app.command()(embed)
app.command()(classify)
app.add_typer(gallery.app, name="gallery")


def main() -> None:
    run_app(app, "edge_runtime")


if __name__ == "__main__":
    main()

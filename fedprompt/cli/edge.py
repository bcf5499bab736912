"""The `edge_runtime` program."""

from fedprompt.cli.app import new_app, run_app
from fedprompt.cli.classify import classify
from fedprompt.cli.embed import embed
from fedprompt.cli.run import run

app = new_app("The device's side of fedprompt: embed, classify, and tune prompts in rounds.")
app.command()(run)
app.command()(embed)
app.command()(classify)


def main() -> None:
    run_app(app, "edge_runtime")


if __name__ == "__main__":
    main()

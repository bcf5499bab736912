"""The `edge_runtime` program."""

from fedprompt.cli.app import new_app, run_app
from fedprompt.cli.embed import embed
from fedprompt.cli.run import run

app = new_app("The device's side of fedprompt: serve embeddings, and tune prompts in rounds.")
app.command()(run)
app.command()(embed)


def main() -> None:
    run_app(app, "edge_runtime")


if __name__ == "__main__":
    main()

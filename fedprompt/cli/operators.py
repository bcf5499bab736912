"""`fedprompt operators`: who may sign in to the console of a device or a site."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.help_pages import App
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError

app = App("Say who may sign in to the console of a device or a site.")

_Name = Annotated[str, typer.Argument(help="What they sign in as, and the audit log calls them.")]
_STATE = flag("DIR", "The --state of the device or the site.", ...)


class _Role(str, Enum):
    """The choices of --role."""

    viewer = "viewer"
    admin = "admin"


@app.command()
def add(
    name: _Name,
    state: Path = _STATE,
    role: _Role = flag("ROLE", "viewer, who can change nothing, or admin.", "viewer"),
    password_file: Path | None = flag("FILE", "Holds the password. Default: it is asked for."),
) -> None:
    """Add an operator, or give one a new password and role, which ends their sessions.

    Example: fedprompt operators add ana --role admin --state state/shop
    """
    from fedprompt.core.textfiles import read_secret
    from fedprompt.identity.limits import GALLERY
    from fedprompt.web.operators import Operators, operator_name

    name = operator_name(name)
    if password_file:
        password = read_secret(password_file.expanduser(), "password")
    elif sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        raise FedPromptError("There is no terminal to ask for the password. Give --password-file.")
    operators = Operators(state)
    is_new = operators.add(name, password, role.value)
    print(f"{'Added' if is_new else 'Changed'} {name}, as {role.value}, in {operators.path}")
    if not operators.path.with_name(GALLERY).exists():  # a slip would leave the console open
        print(f"No device or site has run in {state} yet. This holds for one with that --state.")


@app.command("list")
def list_operators(state: Path = _STATE, json: bool = options.JSON) -> None:
    """List the operators, with their roles.

    Example: fedprompt operators list --state state/shop
    """
    from fedprompt.core.tables import aligned
    from fedprompt.web.operators import Operators

    if not state.expanduser().is_dir():
        raise FedPromptError(f"{state} is not a folder. Give the --state of a device or a site.")
    roles = sorted((name, own.role) for name, own in Operators(state).read().items())
    if json:
        print_json({"operators": [{"name": name, "role": role} for name, role in roles]})
    else:
        print(aligned([["name", "role"], *map(list, roles)]))


@app.command()
def remove(name: _Name, state: Path = _STATE) -> None:
    """Remove an operator. Their sessions end at once.

    Example: fedprompt operators remove ana --state state/shop
    """
    from fedprompt.web.operators import Operators

    Operators(state).remove(name)
    print(f"Removed {name}")

"""Where the two programs begin. Ctrl-C waits while their commands are imported."""

from importlib import import_module

from fedprompt.core.ctrl_c import hold_ctrl_c


def fedprompt() -> None:
    hold_ctrl_c()
    import_module("fedprompt.cli.main").main()


def edge_runtime() -> None:
    hold_ctrl_c()
    import_module("fedprompt.cli.edge").main()

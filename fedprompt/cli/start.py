"""Where the two programs begin. Ctrl-C waits while their commands are imported."""

from fedprompt.core.ctrl_c import hold_ctrl_c


def fedprompt() -> None:
    hold_ctrl_c()
    from fedprompt.cli.main import main

    main()


def edge_runtime() -> None:
    hold_ctrl_c()
    from fedprompt.cli.edge import main

    main()

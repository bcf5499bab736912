"""`edge_runtime` with each track a person of its own, to measure or test the tracker alone."""

from collections.abc import Callable

from fedprompt.cli.edge import main
from fedprompt.identity.linking.association import Association


def never_link(patch: Callable[[object, str, object], None] = setattr) -> None:
    patch(Association, "match", lambda *_: None)
    patch(Association, "_review", lambda *_: [])


if __name__ == "__main__":
    never_link()
    main()

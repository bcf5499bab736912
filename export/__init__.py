"""Writing a bundle: the ONNX graph, its parity check, and the files around it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedprompt.export.writer import export_bundle

__all__ = ["export_bundle"]


def __getattr__(name: str) -> Any:
    """Import torch only for a backbone that needs it."""
    if name != "export_bundle":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fedprompt.export.writer import export_bundle

    return export_bundle

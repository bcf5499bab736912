"""Writing a bundle: the ONNX graph, its parity check, and the files around it."""

from fedprompt.export.writer import export_bundle

__all__ = ["export_bundle"]

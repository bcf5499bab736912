"""A bundle's views: small graphs that read their weights from the bundle's whole graph.

They are optional. Without them, the whole graph serves the same features a little more slowly.
"""

from typing import Literal, TypeAlias

from pydantic import PositiveInt

from fedprompt.core.files import read_bytes
from fedprompt.core.records import Versioned, decode_record
from fedprompt.formats.bundle import GRAPH, REMEDY, Bundle, FileEntry

View: TypeAlias = Literal[
    "view-prompts.onnx", "view-images.onnx", "view-signed.onnx", "view-fused.onnx"
]

VIEW_INDEX = "views.json"
PROMPTS_VIEW: View = "view-prompts.onnx"  # all that follows from prompts and adapters alone
IMAGES_VIEW: View = "view-images.onnx"  # the rest of the graph, which takes those
SIGNED_VIEW: View = "view-signed.onnx"  # an int8 graph, in the form that TensorRT takes
FUSED_VIEW: View = "view-fused.onnx"  # the images' view in fp16, with ONNX Runtime's attention
VIEW_FILES = (PROMPTS_VIEW, IMAGES_VIEW, SIGNED_VIEW, FUSED_VIEW, VIEW_INDEX)
PROJECTED = "projected_prompts"  # what the prompts' view gives, and the images' view takes


class ViewIndex(Versioned):
    """Which views there are, and of which graph."""

    graph_sha256: str
    files: dict[View, FileEntry]
    projected_shape: tuple[PositiveInt, ...] = ()  # of PROJECTED


def usable_views(bundle: Bundle) -> ViewIndex:
    """List the views that are present and belong to the bundle's graph, which may be none."""
    graph_sha256, path = bundle.manifest.files[GRAPH].sha256, bundle.folder / VIEW_INDEX
    none = ViewIndex(graph_sha256=graph_sha256, files={})
    # Engines refuse to follow a link to a graph's weights.
    if not path.exists() or (bundle.folder / GRAPH).is_symlink():
        return none
    index = decode_record(ViewIndex, read_bytes(path), path, REMEDY)
    if index.graph_sha256 != graph_sha256:  # an earlier release has exported over the bundle
        return none
    present = {
        name: entry for name, entry in index.files.items() if (bundle.folder / name).exists()
    }
    return index.model_copy(update={"files": present})

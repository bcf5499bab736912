"""The graphs of a bundle, each with inputs to trace it and others to check it."""

import numpy as np
from PIL import Image

from fedprompt.core.architecture import Size
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.export.graph import Graph
from fedprompt.formats.bundle import GRAPH, TEXT_GRAPH
from fedprompt.formats.reference import IMAGES
from fedprompt.formats.sentences import causal_mask
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Method
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.model.towers import Towers


def plan_graphs(towers: Towers, method: Method, options: Record) -> dict[str, Graph]:
    graphs = {GRAPH: _image_graph(towers, method, options)}
    return graphs | {TEXT_GRAPH: _text_graph(towers)} if towers.text else graphs


def _image_graph(towers: Towers, method: Method, options: Record) -> Graph:
    spec, rng = towers.spec, seeded_rng("parity")

    def inputs(batch: int, *, bare: bool = False) -> Tensors:
        images = np.stack([_scene(spec.architecture.size, rng) for _ in range(batch)])
        shapes = method.shapes(spec, options)
        tensors = {name: rng.standard_normal(shapes[name], np.float32) for name in shapes}
        local_state = {PRIOR: rng.random(len(spec.classes), np.float32)}
        others = method.engine_inputs(spec, options, None if bare else tensors, local_state)
        return {IMAGES: images, **others}

    return Graph(
        network=method.network(towers),
        traced=inputs(2, bare=True),
        free_axes={IMAGES: {0: "batch"}},
        # Random prompts drown out the image, so the bare backbone shows that the image counts.
        probes=[inputs(3), inputs(4, bare=True)],
    )


def _scene(size: Size, rng: np.random.Generator) -> np.ndarray:
    """Soft patches of colour with some grain, which a backbone takes as it would a photo."""
    cells = Image.fromarray(rng.integers(256, size=(3, 2, 3), dtype=np.uint8))
    smooth = np.asarray(cells.resize(size[::-1], Image.Resampling.BICUBIC))
    return rng.normal(smooth, 8).clip(0, 255).astype(np.uint8)


def _text_graph(towers: Towers) -> Graph:
    tokenizer, width, rng = towers.tokenizer, towers.spec.text_tower.width, seeded_rng("parity")
    assert towers.text and tokenizer

    def inputs(texts: list[str], prompts: int) -> Tensors:
        ids = tokenizer.sentences(texts, prompts)
        return {
            "token_ids": ids,
            "prompts": rng.standard_normal((prompts, width), np.float32),
            "attention_mask": causal_mask(ids) + rng.random((*ids.shape, ids.shape[1]), np.float32),
        }

    return Graph(
        network=towers.text,
        traced=inputs(["cat", "a dog"], 2),
        free_axes={
            "token_ids": {0: "batch", 1: "length"},
            "prompts": {0: "prompts"},
            "attention_mask": {0: "batch", 1: "length", 2: "length"},
        },
        probes=[inputs(["owl"], 1), inputs(["a red fox", "cow", "an ox"], 4)],
    )

"""The graphs of a bundle, each with inputs to trace it and others to check it."""

import numpy as np

from fedprompt.core.bundle import GRAPH, TEXT_GRAPH
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.sentences import causal_mask
from fedprompt.core.tensorfile import Tensors
from fedprompt.export.graph import Graph
from fedprompt.methods.base import Method
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.model.towers import Towers


def plan_graphs(towers: Towers, method: Method, options: Record) -> dict[str, Graph]:
    graphs = {GRAPH: _image_graph(towers, method, options)}
    return graphs | {TEXT_GRAPH: _text_graph(towers)} if towers.text else graphs


def _image_graph(towers: Towers, method: Method, options: Record) -> Graph:
    spec, rng = towers.spec, seeded_rng("parity")

    def inputs(batch: int, *, bare: bool = False) -> Tensors:
        images = rng.integers(256, size=(batch, *spec.architecture.size, 3), dtype=np.uint8)
        shapes = method.shapes(spec, options)
        tensors = {name: rng.standard_normal(shapes[name], np.float32) for name in shapes}
        local_state = {PRIOR: rng.random(len(spec.classes), np.float32)}
        others = method.engine_inputs(spec, options, None if bare else tensors, local_state)
        return {"images": images, **others}

    return Graph(
        network=method.network(towers),
        traced=inputs(2, bare=True),
        free_axes={"images": {0: "batch"}},
        probes=[inputs(1), inputs(3)],
    )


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

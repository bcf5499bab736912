"""Serving speed against eager torch, a model without prompts, and the processor's peak."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer as TimmTransformer

from benchmarks.baselines.literal import literal_towers
from benchmarks.baselines.networks import Embed, PlainNetwork
from benchmarks.baselines.peaks import PEAK_MULTIPLICATIONS, multiplications, peak_products
from fedprompt.core.errors import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.diagnostics.bench.figures import Figure, Plan, Row, rate, ratio, take_turns
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.engines import GPU_ENGINES
from fedprompt.engines.base import USUAL_BATCH
from fedprompt.methods.fedbprompt.neck import neck_of

_LITERAL = "A: literal form, torch"
_PLAIN = "B: no prompts, timm on cpu"
_MORE_TURNS = 3  # for short calls, which vary more


def measure_serving(subject: Subject, plan: Plan) -> Iterator[Row]:
    ours = dict(subject.embedders())
    contenders: dict[str, Embed] = {_LITERAL: _literal(subject), _PLAIN: _plain(subject), **ours}
    probe = subject.pixels(1)
    if not np.allclose(ours["fp32, cpu"](probe), contenders[_LITERAL](probe), atol=1e-3):
        raise FedPromptError("The engine and the literal form disagree. Export the bundle again.")
    on_cpu = [name for name in ours if not name.endswith(GPU_ENGINES)]
    engines = {name.partition(", ")[2] for name in on_cpu}
    peaks = peak_products(sorted(engines), subject.folder, subject.threads)
    prompts = len(subject.prompts().tensors["bias"])
    for batch in plan.batches:
        pixels = subject.pixels(batch)
        work = {name: partial(embed, pixels) for name, embed in contenders.items()}
        turns = plan.repeats * (_MORE_TURNS if batch <= USUAL_BATCH else 1)
        times = take_turns(f"Serving batch {batch}", work | peaks, turns)
        peak_rates = {
            precision: PEAK_MULTIPLICATIONS
            / min(min(times[name]) for name in peaks if name.startswith(precision))
            for precision in ("fp32", "int8")
        }
        count = multiplications(subject.architecture, prompts, batch)
        for name in contenders:
            figures = {
                "images/s": rate(batch, times[name]),
                "x A": ratio(times[_LITERAL], times[name]),
                "x B": ratio(times[_PLAIN], times[name]),
            }
            if name in on_cpu:
                precision, _, engine = name.partition(", ")
                figures["x fp32"] = ratio(times[f"fp32, {engine}"], times[name])
                share = 100 * count / peak_rates[precision]
                figures["% of peak"] = Figure.of(*(share / timing for timing in times[name]))
            yield Row(f"batch {batch}, {name}", figures)
        yield Row(f"batch {batch}, float32 peak", {"GFLOP/s": Figure.of(2e-9 * peak_rates["fp32"])})
        yield Row(f"batch {batch}, int8 peak", {"GOP/s": Figure.of(2e-9 * peak_rates["int8"])})


def _literal(subject: Subject) -> Embed:
    first = subject.prompts()
    model = literal_towers(subject.bundle(), first, subject.threads).image
    prompts, neck = torch.tensor(first.tensors["prompts"]), neck_of(first.tensors)

    @torch.inference_mode()
    def embed(pixels: np.ndarray) -> np.ndarray:
        features = model(torch.from_numpy(pixels), prompts).numpy()
        return unit(neck(features) if neck else features)

    return embed


def _plain(subject: Subject) -> Embed:
    """timm's model of the same shape."""
    shape, path = subject.architecture, subject.folder / "timm.onnx"
    model = TimmTransformer(
        img_size=tuple(shape.patch * cells for cells in shape.grid),
        patch_size=shape.patch,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=shape.mlp_width / shape.width,
        reg_tokens=max(shape.prefix_tokens - 1, 0),
    )
    return PlainNetwork(model, model.patch_embed.img_size, path).on("cpu", subject.threads)

"""One round of full-size updates from many devices, through `fedprompt serve` and Mosquitto."""

import multiprocessing
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.fleet.baseline import Baseline, measure_baseline
from benchmarks.fleet.crowd import cpu_s, crowd, shift_of, until
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.core.architecture import Architecture, ModelSpec
from fedprompt.core.files import sha256_of
from fedprompt.diagnostics.bench.fresh import peak_memory_mb
from fedprompt.formats.bundle import (
    CONTENTS,
    FIRST_PROMPTS,
    MANIFEST,
    Bundle,
    FileEntry,
    Identity,
    Manifest,
)
from fedprompt.formats.prompts import LATEST, Prompts, PromptsHeader
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.settings import PromptOptions
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs

AS_PROVISIONED = "set_tcp_nodelay true"

_VIT_B = Architecture(
    width=768, depth=12, heads=12, mlp_width=3072, patch=16, stride=16, size=(256, 128)
)


@dataclass(frozen=True, kw_only=True)
class Scale:
    """The figures of one round."""

    devices: int
    counted: int
    mean_is_right: bool
    megabytes: float
    baseline: Baseline
    round_s: float  # from when every device has tuned, until the result is on disk
    handed_out_s: float  # from then, until every device has it
    memory_mb: float
    aggregator_cpu_s: float  # during the round
    devices_cpu_s: float


def aggregator_bundle(folder: Path) -> Bundle:
    """ViT-B/16's manifest and random first prompts, which is all that an aggregator reads."""
    method = FedBPrompt()
    options = PromptOptions()
    spec = ModelSpec(architecture=_VIT_B)
    shapes = method.shapes(spec, options)
    rng = np.random.default_rng(0)
    identity = Identity(
        **dict(spec), weights_sha256="", method=method.name, shapes=shapes, update_shapes=shapes
    )
    shared = {"fingerprint": identity.fingerprint(), "options": options.model_dump(mode="json")}
    header = PromptsHeader(made_for="ViT-B/16", run="", round=0, **shared)
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    first = folder / FIRST_PROMPTS
    folder.mkdir()
    first.write_bytes(Prompts.create(header, tensors).content)
    files = dict.fromkeys(CONTENTS, FileEntry(size=first.stat().st_size, sha256=sha256_of(first)))
    manifest = Manifest(
        backbone="ViT-B/16", identity=identity, precision="fp32", files=files, **shared
    )
    (folder / MANIFEST).write_bytes(manifest.encode())
    return Bundle.open(folder)


def measure_scale(devices: int, folder: Path) -> Scale:
    bundle = aggregator_bundle(folder / "bundle")
    state = folder / "state"
    first = Prompts.load(bundle.folder / FIRST_PROMPTS, bundle)
    with Mosquitto(folder, more=AS_PROVISIONED) as broker, Programs(folder) as programs:
        baseline = measure_baseline(first.content, devices, broker.address, folder / "baseline")
        rules = ["--rounds", 1, "--min-clients", devices, "--state", state]
        serve = programs.start("fedprompt", "serve", "--mqtt", broker.url, *rules)
        serve.wait_for("Connected")
        with crowd(devices, bundle, broker.address) as (go, counts):
            until(lambda: counts[0].value == devices)
            time.sleep(1)  # for the answers to their joining
            sides = [serve.process.pid], [c.pid or 0 for c in multiprocessing.active_children()]
            at_first = [cpu_s(side) for side in sides]
            before = (state / LATEST).stat().st_ino
            began = time.monotonic()
            go.set()
            closed = until(lambda: (state / LATEST).stat().st_ino != before)
            taken_s = [cpu_s(side) - earlier for side, earlier in zip(sides, at_first, strict=True)]
            handed_out = until(lambda: counts[1].value == devices)
            memory_mb = peak_memory_mb(serve.process.pid)
            until(lambda: read_snapshot(state).history)
    (summary,) = read_snapshot(state).history
    moved = Prompts.load(state / LATEST, bundle).tensors["prompts"] - first.tensors["prompts"]
    expected = np.mean([shift_of(index) for index in range(devices)], dtype=np.float64)
    return Scale(
        devices=devices,
        counted=summary.updates,
        mean_is_right=bool(np.abs(moved - expected).max() < 1e-5),
        megabytes=summary.bytes / 1e6,
        baseline=baseline,
        round_s=closed - began,
        handed_out_s=handed_out - closed,
        memory_mb=memory_mb,
        aggregator_cpu_s=taken_s[0],
        devices_cpu_s=taken_s[1],
    )

"""Speed against mAP for each input size and precision, beside OSNet's and ResNet-50's speed.

    python -m benchmarks.speed_and_map BACKBONE SITE... --work FOLDER --plot FILE.svg

The sites tune prompts together for each size, and each is scored on its held-out people. Prompts
and scores are kept in the work folder, so a second run takes only the timings.
"""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.baselines.rivals import YARDSTICK, export_rivals
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.architecture import parse_size
from fedprompt.core.files import write_atomically
from fedprompt.core.machine import cpu_name, usable_cores
from fedprompt.data.crops import Dataset
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.bench.figures import rate, ratio, take_turns
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.engines.base import USUAL_BATCH
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import load_backbone

SETTINGS = [("168x84", "fp32"), ("168x84", "int8"), ("140x70", "int8"), ("112x56", "int8")]
ROUNDS = 3
TURNS = 15


@dataclass(frozen=True)
class Setting:
    """One size and precision, with its tuned prompts live."""

    embedder: Embedder
    bare_map: float
    tuned_map: float


def tuned_prompts(embedder: Embedder, sites: dict[str, Dataset], path: Path) -> Prompts:
    bundle = embedder.bundle
    if path.exists():
        return Prompts.load(path, bundle)
    towers = Towers.load(bundle)
    tuners = {
        name: Tuner(embedder, towers, site.train, Tuning(), name=name)
        for name, site in sites.items()
    }
    prompts = first_prompts(bundle, "0", {})
    for _ in range(ROUNDS):
        updates = {name: tuner.tune(prompts, {}).update for name, tuner in tuners.items()}
        prompts = next_prompts(bundle, prompts, updates, updates.__getitem__)
    write_atomically(path, prompts.content)
    return prompts


def mean_map(embedder: Embedder, sites: dict[str, Dataset], path: Path) -> float:
    if not path.exists():
        scores = {name: score(embedder, site)["mAP"] for name, site in sites.items()}
        write_atomically(path, json.dumps(scores).encode())
    return fmean(json.loads(path.read_bytes()).values())


def measure(arguments: argparse.Namespace, size: str, precision: str) -> Setting:
    work, stem = arguments.work, f"{size}-{precision}"
    sites = {folder.name: read_dataset(folder) for folder in arguments.sites}
    backbone = load_backbone(arguments.backbone)
    bundle = export_bundle(backbone, work / stem, size=parse_size(size), precision=precision)
    embedder = Embedder(bundle, engine=arguments.engine, threads=arguments.threads)
    bare_map = mean_map(embedder, sites, work / f"{stem}-bare.json")
    embedder.load_prompts(tuned_prompts(embedder, sites, work / f"{size}.safetensors"))
    tuned_map = mean_map(embedder, sites, work / f"{stem}-tuned.json")
    print(f"{size}, {precision}: {bare_map:.1f} mAP bare, {tuned_map:.1f} tuned", flush=True)
    return Setting(embedder, bare_map, tuned_map)


def plot(settings: dict[str, Setting], speeds: dict[str, float], title: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    ours = [speeds[name] for name in settings]
    axes.plot(ours, [s.tuned_map for s in settings.values()], "o-", label="with tuned prompts")
    axes.plot(ours, [s.bare_map for s in settings.values()], "s--", label="bare")
    for name, setting in settings.items():
        place = speeds[name], setting.tuned_map
        axes.annotate(name, place, xytext=(2, 6), textcoords="offset points", fontsize=9)
    for name in speeds.keys() - settings.keys():
        axes.axvline(speeds[name], color="grey", linestyle=":")
        along_bottom = axes.get_xaxis_transform()
        axes.text(speeds[name], 0.02, name, rotation=90, ha="right", transform=along_bottom)
    axes.set(title=title, xlabel="crops a second, at batch 8", ylabel="mean mAP", xscale="log")
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.xaxis.set_minor_formatter("{x:.0f}")
    axes.margins(x=0.06, y=0.15)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backbone")
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--plot", type=Path, help="Without it, nothing is timed.")
    parser.add_argument("--engine", default="openvino")
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    settings = {f"{size}, {kind}": measure(arguments, size, kind) for size, kind in SETTINGS}
    if not arguments.plot:
        return
    contenders = {
        name: network.on(arguments.engine, arguments.threads)
        for name, network in export_rivals(arguments.work).items()
    }
    work = {name: partial(embed, np.empty(USUAL_BATCH)) for name, embed in contenders.items()}
    for name, setting in settings.items():
        shape = (USUAL_BATCH, *setting.embedder.bundle.architecture.size, 3)
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        work[name] = partial(setting.embedder, pixels)
    times = take_turns("Timing", work, TURNS)
    speeds = {name: rate(USUAL_BATCH, own).value for name, own in times.items()}
    for name, own in times.items():
        lead = ratio(times[YARDSTICK], own).value
        print(f"{name:16}{speeds[name]:6.0f} crops/s, {lead:.2f}x {YARDSTICK}")
    title = f"{cpu_name()}, {arguments.threads} threads, {arguments.engine}"
    plot(settings, speeds, title, arguments.plot)


if __name__ == "__main__":
    main()

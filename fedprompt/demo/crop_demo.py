"""The main job on one machine: export, an aggregator, three devices, and scores."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.files import atomic_file, exclusive_folder, sha256_of, write_atomically
from fedprompt.core.machine import usable_cores
from fedprompt.data.crops import Dataset
from fedprompt.demo.picture import draw_matches, sample_searches
from fedprompt.demo.processes import Processes
from fedprompt.demo.sites import Sites, real_sites, synthetic_sites
from fedprompt.demo.traffic import bytes_sent
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.scoring import EmbeddedCrops
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.protocol.mqtt.topics import Topics

log = logging.getLogger(__name__)

_PICTURED_QUERIES = 6


@dataclass(frozen=True, kw_only=True)
class DemoResult:
    synthetic: bool
    rounds: int
    before: dict[str, dict[str, float]]  # scores by site
    after: dict[str, dict[str, float]]
    bytes_per_round: int  # sent by one device, on average
    model_bytes: int
    model_unchanged: bool
    bundle: str
    prompts: str
    picture: str


def run_demo(
    *, data: Path | None, out: Path, backbone: str | None, rounds: int, steps: int
) -> DemoResult:
    with exclusive_folder(out), tempfile.TemporaryDirectory(prefix="fedprompt-demo-") as scratch:
        if data is None:
            log.info("No --data, so the people are SYNTHETIC: drawn figures, not photographs")
        crops = Path(scratch, "crops")
        sites = real_sites(data, crops) if data else synthetic_sites(crops)
        log.info("Step 1 of 3: export the backbone, once")
        with Processes(out / "logs") as processes:
            # The starter prompts know drawn figures already.
            arguments = [*export_arguments(out, backbone), "--starter", "none"]
            processes.start("export", "fedprompt", arguments)
            processes.wait()
        bundle = Bundle.open(out / "bundle")
        log.info(
            "Step 2 of 3: %d rounds of %d steps on %d devices", rounds, steps, len(sites.folders)
        )
        sent = _run_fleet(bundle, sites, Path(scratch), out / "logs", rounds, steps)
        prompts = Prompts.load(Path(scratch, "aggregator", LATEST), bundle)
        write_atomically(out / LATEST, prompts.content)
        log.info("Step 3 of 3: score people that no device tuned on, before and after")
        each_round = sent // (rounds * len(sites.folders))
        return compare(bundle, prompts, sites.scored, out, each_round, synthetic=not data)


def export_arguments(out: Path, backbone: str | None) -> list[object]:
    return ["export", "--out", out / "bundle", *(["--backbone", backbone] if backbone else [])]


def _run_fleet(
    bundle: Bundle, sites: Sites, state: Path, logs: Path, rounds: int, steps: int
) -> int:
    """Return the bytes that all devices sent."""
    devices = len(sites.folders)
    with (
        embedded_broker(free_port()) as address,
        bytes_sent(address, Topics()) as sent,
        Processes(logs) as processes,
    ):
        shared = ["--bundle", bundle.folder, "--mqtt", address]
        run = ["--rounds", rounds, "--min-clients", devices, "--state", state / "aggregator"]
        processes.start("aggregator", "fedprompt", ["serve", *shared, *run])
        for name, folder in sites.folders.items():
            own = ["--id", name, "--state", state / name, "--data", folder]
            tuning = [
                "--holdout",
                sites.holdout,
                "--steps",
                steps,
                "--no-check",
            ]  # it is scored afterwards
            threads = ["--threads", max(1, usable_cores() // devices)]
            processes.start(name, "edge_runtime", ["run", *shared, *own, *tuning, *threads])
        processes.wait()
    return sent.total()


def compare(
    bundle: Bundle,
    prompts: Prompts,
    scored: Mapping[str, Dataset],
    out: Path,
    bytes_per_round: int,
    *,
    synthetic: bool,
) -> DemoResult:
    """Score each site's crops before and after, and draw their top matches."""
    embedder = Embedder(bundle)
    before = {name: EmbeddedCrops(embedder, data) for name, data in scored.items()}
    embedder.load_prompts(prompts)
    after = {name: EmbeddedCrops(embedder, data) for name, data in scored.items()}
    each = _PICTURED_QUERIES // len(scored)
    searches = {
        name: sample_searches(data.trials[0], [before[name], after[name]], each)
        for name, data in scored.items()
    }
    title = f"Top matches among held-out {'synthetic pedestrians' if synthetic else 'people'}"
    untuned = "the starter prompts" if bundle.spec.starter else "the bare backbone"
    columns = [f"Before: {untuned}", f"After {prompts.header.round} rounds, same engine"]
    with atomic_file(picture := out / "matches.png") as stream:
        draw_matches(title, columns, searches).save(stream, "PNG")
    graph = bundle.manifest.files[GRAPH]
    return DemoResult(
        synthetic=synthetic,
        rounds=prompts.header.round,
        before={name: crops.scores() for name, crops in before.items()},
        after={name: crops.scores() for name, crops in after.items()},
        bytes_per_round=bytes_per_round,
        model_bytes=graph.size,
        model_unchanged=sha256_of(bundle.folder / GRAPH) == graph.sha256,
        bundle=str(bundle.folder),
        prompts=str(out / LATEST),
        picture=str(picture),
    )

"""`fedprompt eval`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json

log = logging.getLogger(__name__)

_LABELS = {"mAP": "mAP", "rank1": "Rank-1", "rank5": "Rank-5", "rank10": "Rank-10", "mINP": "mINP"}


def evaluate(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A folder of crops.")],
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    prompts: options.Prompts = None,
    holdout: options.Holdout = 0.5,
    split_seed: options.SplitSeed = 0,
    ignore_cameras: Annotated[
        bool, typer.Option("--ignore-cameras", help="Count matches within one camera too.")
    ] = False,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Score held-out people through the engine, by the Market-1501 protocol.

    Example: fedprompt eval --prompts state/aggregator/latest.safetensors --data crops
    """
    from fedprompt.core.bundle import Bundle
    from fedprompt.data.checks import check_scorable, without_cameras
    from fedprompt.data.layouts import read_dataset
    from fedprompt.data.splits import Split
    from fedprompt.edge_runtime import Embedder
    from fedprompt.edge_runtime.scoring import score

    opened = Bundle.open(bundle)
    dataset = read_dataset(data, Split(holdout=holdout, seed=split_seed))
    if ignore_cameras:
        dataset = without_cameras(dataset)
    check_scorable(dataset)
    embedder = Embedder(opened, prompts, engine=engine, threads=threads)
    log.info("Scoring %d crops in %s (%s)", len(dataset.test), dataset.root, dataset.layout)
    scores = score(embedder, dataset)
    if json:
        print_json({**scores, "layout": dataset.layout, "round": embedder.round})
        return
    print("  ".join(f"{label} {scores[key]:.1f}" for key, label in _LABELS.items()))
    served = "the bare backbone" if embedder.round is None else f"round {embedder.round}'s prompts"
    broken = f"; {scores['broken_images']} broken, left out" if scores["broken_images"] else ""
    print(
        f"In percent, with {served}: {scores['queries']} queries, {scores['images']} crops{broken}"
    )

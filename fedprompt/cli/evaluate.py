"""`fedprompt eval`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.classify import open_classifier
from fedprompt.core.errors import FedPromptError

log = logging.getLogger(__name__)


def evaluate(
    data: Annotated[Path, typer.Option(metavar="DIR", help="A folder of people or of classes.")],
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    prompts: options.Prompts = None,
    holdout: options.Holdout = 0.5,
    split_seed: options.SplitSeed = 0,
    ignore_cameras: Annotated[
        bool, typer.Option("--ignore-cameras", help="Count matches within one camera too.")
    ] = False,
    standardise: Annotated[
        bool,
        typer.Option("--standardise", help="Take each camera's mean embedding off its crops."),
    ] = False,
    state: options.DeviceState = None,
    prior: options.Prior = None,
    classes: options.Classes = None,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Score held-out data through the engine: by the Market-1501 protocol, or by accuracy.

    Example: fedprompt eval --prompts state/aggregator/latest.safetensors --data crops
    """
    from fedprompt.core.metrics import SCORE_LABELS, describe_scores
    from fedprompt.data.checks import without_cameras
    from fedprompt.data.crops import Dataset
    from fedprompt.data.splits import Split
    from fedprompt.edge_runtime import Classifier, Embedder
    from fedprompt.edge_runtime.inference.tasks import check_scorable, read_data, score_held_out
    from fedprompt.edge_runtime.state_folder import served_in
    from fedprompt.formats.bundle import Bundle

    opened = Bundle.open(bundle)
    dataset = read_data(opened, data, Split(holdout=holdout, seed=split_seed))
    if ignore_cameras and isinstance(dataset, Dataset):
        dataset = without_cameras(dataset)
    check_scorable(dataset)
    if standardise and not (isinstance(dataset, Dataset) and dataset.names_cameras):
        raise FedPromptError(
            f"--standardise needs crops of people with their cameras, and {data} gives none. "
            "Keep them as PERSON/CAMERA/*.jpg, and leave --ignore-cameras out."
        )
    model: Classifier | Embedder
    if opened.spec.classes:
        model = open_classifier(opened, prompts, state, prior, classes, engine, threads)
    elif prior or classes:
        raise FedPromptError(f"{bundle} has no classes. Leave --prior and --classes out.")
    else:
        prompts = prompts or (served_in(state) if state else None)
        model = Embedder(opened, prompts, engine=engine, threads=threads)
    log.info("Scoring %d images in %s (%s)", len(dataset.test), dataset.root, dataset.layout)
    scores = score_held_out(model, dataset, standardise=standardise)
    if json:
        print_json(
            {**scores, "layout": dataset.layout, "round": model.round, "standardised": standardise}
        )
        return
    served = f"the {model.bundle.base}" if model.round is None else f"round {model.round}'s prompts"
    served += ", standardised per camera" if standardise else ""
    counts = [
        f"{n} {key.replace('_', ' ')}" for key, n in scores.items() if key not in SCORE_LABELS and n
    ]
    print(f"{describe_scores(scores)}\nIn percent, with {served}: {', '.join(counts)}")

"""`edge_runtime embed`, `edge_runtime classify` and `fedprompt eval`"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from fedprompt.edge_runtime import Classifier
    from fedprompt.edge_runtime.inference.runner import BundleLike

log = logging.getLogger(__name__)


def embed(
    images: options.Images,
    out: Path = flag("FILE.npy", "The file to write: float32, one unit vector a row.", ...),
    bundle: Path = options.BUNDLE,
    prompts: Path | None = options.PROMPTS,
    camera_mean: Path | None = flag(
        "FILE", "For crops of one camera: standardise them, and keep its mean vector in FILE."
    ),
    keep_going: bool = options.KEEP_GOING,
    engine: str = options.ENGINE,
    threads: int | None = options.THREADS,
    json: bool = switch("--json", "Print one JSON object, with each row's file."),
) -> None:
    """Turn crops of people into vectors.

    Example: edge_runtime embed --prompts state/aggregator/latest.safetensors crops --out crops.npy
    """
    import numpy as np

    from fedprompt.core.files import atomic_file
    from fedprompt.core.images import expand_images
    from fedprompt.edge_runtime import CameraEmbedder, Embedder
    from fedprompt.edge_runtime.inference.bulk import run_files

    if out.suffix.lower() != ".npy" or out.is_dir():  # also stops a slip from replacing an image
        raise FedPromptError(f"--out {out} is not a .npy file. Give a name such as vectors.npy.")
    files = expand_images(images)
    embedder = Embedder(bundle, prompts, engine=engine, threads=threads)
    camera = CameraEmbedder(embedder, camera_mean) if camera_mean else None
    with atomic_file(out) as stream:
        vectors, broken = run_files(camera or embedder, files, keep_going=keep_going)
        np.save(stream, vectors)
    if camera:
        camera.save()
    if json:
        names = {"files": list(map(str, files)), "broken": list(map(str, broken))}
        print_json({"out": str(out), "shape": vectors.shape, "round": embedder.round, **names})
    else:
        gaps = f", of which {len(broken)} are NaN" if broken else ""
        print(f"Wrote {out}: {len(vectors)} rows of {embedder.width}{gaps}")


def classify(
    images: options.Images,
    bundle: Path = options.BUNDLE,
    prompts: Path | None = options.PROMPTS,
    state: Path | None = options.DEVICE_STATE,
    prior: Path | None = options.PRIOR,
    classes: Path | None = options.CLASSES,
    out: Path | None = flag("FILE.csv", "Write the rows here instead."),
    keep_going: bool = options.KEEP_GOING,
    engine: str = options.ENGINE,
    threads: int | None = options.THREADS,
    json: bool = options.JSON,
) -> None:
    """Name the class of each image, with its probability.

    Example: edge_runtime classify --bundle bundle --state state/device-door photos
    """
    from fedprompt.core.files import write_atomically
    from fedprompt.core.images import expand_images
    from fedprompt.core.tables import as_csv
    from fedprompt.edge_runtime.inference.bulk import run_files

    if out and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise FedPromptError(f"--out {out} is not a .csv file. Give a name such as classes.csv.")
    files = expand_images(images)
    classifier = open_classifier(bundle, prompts, state, prior, classes, engine, threads)
    probabilities, broken = run_files(classifier.probabilities, files, keep_going=keep_going)
    columns, unread = ("file", "class", "probability"), set(broken)
    rows = [
        (str(path), None, None)
        if path in unread
        else (str(path), classifier.classes[row.argmax()], round(float(row.max()), 4))
        for path, row in zip(files, probabilities, strict=True)
    ]
    if out:
        write_atomically(out, as_csv([columns, *rows]), is_public=True)
    if json:
        predictions = [dict(zip(columns, row, strict=True)) for row in rows]
        print_json({"round": classifier.round, "predictions": predictions})
    elif out:
        print(f"Wrote {out}: {len(rows)} rows")
    else:
        print("\n".join("\t".join("" if c is None else str(c) for c in row) for row in rows))


def open_classifier(
    bundle: "BundleLike",
    prompts: Path | None,
    state: Path | None,
    prior: Path | None,
    classes: Path | None,
    engine: str,
    threads: int | None,
) -> "Classifier":
    """From the flags that `classify` and `eval` share."""
    from fedprompt.edge_runtime import Classifier

    return Classifier(
        bundle,
        prompts,
        state=state,
        prior=options.read_prior(prior) if prior else None,
        classes=options.read_classes(classes) if classes else None,
        engine=engine,
        threads=threads,
    )


def evaluate(
    data: Path = flag("DIR", "A folder of people or of classes.", ...),
    bundle: Path = options.BUNDLE,
    prompts: Path | None = options.PROMPTS,
    holdout: float = options.HOLDOUT,
    split_seed: int = options.SPLIT_SEED,
    ignore_cameras: bool = switch("--ignore-cameras", "Count matches within one camera too."),
    standardise: bool = switch("--standardise", "Subtract each camera's mean vector."),
    state: Path | None = options.DEVICE_STATE,
    prior: Path | None = options.PRIOR,
    classes: Path | None = options.CLASSES,
    engine: str = options.ENGINE,
    threads: int | None = options.THREADS,
    json: bool = options.JSON,
) -> None:
    """Score a bundle on labelled images: by mAP, or by accuracy if it classifies.

    Only held-out images are scored, and mAP follows the protocol of Market-1501.

    Example: fedprompt eval --prompts state/aggregator/latest.safetensors --data crops
    """
    from fedprompt.core.metrics import SCORE_LABELS, describe_scores
    from fedprompt.data.checks import without_cameras
    from fedprompt.data.crops import Dataset, Split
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

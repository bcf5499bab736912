"""`edge_runtime classify`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from fedprompt.edge_runtime import Classifier
    from fedprompt.edge_runtime.inference.runner import BundleLike


def classify(
    images: options.Images,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    prompts: options.Prompts = None,
    state: options.DeviceState = None,
    prior: options.Prior = None,
    classes: options.Classes = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the rows here instead.")
    ] = None,
    keep_going: options.KeepGoing = False,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Name the class of each image, with its probability. Needs no torch.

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
        write_atomically(out, as_csv([columns, *rows]))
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

"""`edge_runtime embed`"""

from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError


def embed(
    images: options.Images,
    out: Annotated[Path, typer.Option(metavar="FILE.npy", help="float32, one unit vector a row.")],
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    prompts: options.Prompts = None,
    camera_mean: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="For crops of one camera: take its mean embedding off, and keep that in FILE.",
        ),
    ] = None,
    keep_going: options.KeepGoing = False,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, with each row's file.")
    ] = False,
) -> None:
    """Embed crops of people. Needs no torch.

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

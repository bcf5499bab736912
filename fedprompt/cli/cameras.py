"""The flags of `edge_runtime run` that concern cameras."""

from pathlib import Path
from typing import Annotated

import typer

Sources = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]SOURCE", help="A video file, a stream's URL or a camera's number. Repeats."
    ),
]
Start = Annotated[
    list[str] | None,
    typer.Option(metavar="TIME", help="When a recording began, in ISO 8601. One for each source."),
]
Certificate = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.pem", help="Certificates to trust for rtsps:// and https:// cameras."
    ),
]
NoVerify = Annotated[bool, typer.Option("--no-verify", help="Accept any camera's certificate.")]
Detector = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.onnx",
        help="The person detector. Default: detector.onnx, or else a small one that is fetched.",
    ),
]
DetectorFormat = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The detector's family, such as yolox, if its file does not tell."
    ),
]
DetectorScore = Annotated[
    float | None,
    typer.Option(metavar="0..1", help="The score that starts a track. Default: its family's."),
]
PersonClass = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="The detector's class of people. Default: COCO's."),
]
Detections = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="MOT boxes in place of a detector. One for each source."),
]
MotOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Write MOT boxes with people's ids. One for each source."),
]
VideoOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE.mp4", help="Write an annotated video. One for each source."),
]
EventsOut = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE|URL",
        help="A file, mqtt[s]://HOST:PORT/TOPIC or a webhook. Repeats. Default: -, which prints.",
    ),
]
EventsCredentials = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="As --credentials, for --events other than the fleet's broker."
    ),
]

"""`edge_runtime run`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import cameras, options
from fedprompt.cli.app import start_logging
from fedprompt.protocol.mqtt.defaults import LOCAL_BROKER
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET


def run(
    context: typer.Context,
    config: options.ConfigFile = None,
    check: options.Check = False,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help=f"The broker. Default: {LOCAL_BROKER}, or with --source, no fleet."
        ),
    ] = None,
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Labelled images to tune on. Default: --source's tracks."),
    ] = None,
    source: cameras.Sources = None,
    start: cameras.Start = None,
    camera_certificate: cameras.Certificate = None,
    no_verify: cameras.NoVerify = False,
    detector: cameras.Detector = None,
    detector_format: cameras.DetectorFormat = None,
    detector_score: cameras.DetectorScore = None,
    person_class: cameras.PersonClass = None,
    detections: cameras.Detections = None,
    events: cameras.EventsOut = None,
    events_credentials: cameras.EventsCredentials = None,
    mot_out: cameras.MotOut = None,
    video_out: cameras.VideoOut = None,
    stay: Annotated[
        bool, typer.Option("--stay", help="When the video ends, go on with the rounds and the API.")
    ] = False,
    retention: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long the gallery keeps people. At first, 7d."),
    ] = None,
    timezone: options.Timezone = None,
    visit_gap: options.VisitGap = None,
    disk_budget: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The most that the state folder holds. Default: 10GB."),
    ] = None,
    share: Annotated[
        bool,
        typer.Option("--share", help="Exchange embeddings with other devices, to agree on ids."),
    ] = False,
    api: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve the HTTP API at this port, or at HOST:PORT."
        ),
    ] = None,
    api_token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Holds the API's token. Default: FEDPROMPT_API_TOKEN."),
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Prompts to serve without a fleet. Default: those last served."
        ),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Tuning steps a round. Default: the method's."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="For tuning, such as loss=ce_triplet."),
    ] = None,
    show_score: Annotated[
        bool, typer.Option("--score", help="Score the held-out --data whenever prompts go live.")
    ] = False,
    no_tune: Annotated[
        bool, typer.Option("--no-tune", help="Only check and serve the fleet's prompts.")
    ] = False,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Serve new prompts even if they score worse here.")
    ] = False,
    secure_only: Annotated[
        bool, typer.Option("--secure-only", help="Send no update unless the round is secure.")
    ] = False,
    holdout: options.Holdout = 0.5,
    split_seed: options.SplitSeed = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides batches and augmentation.")] = 0,
    fleet: options.Fleet = DEFAULT_FLEET,
    credentials: options.Credentials = None,
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    json_logs: options.JsonLogs = False,
) -> None:
    """Give the people in video their ids; join a fleet, tune prompts, and put each round live.

    \b
    Example: edge_runtime run --source door=rtsp://cam1/live --source yard=rtsp://cam2/live
    Example: edge_runtime run --config device.toml
    Example: edge_runtime run --mqtt mqtt://127.0.0.1 --id door --data crops
    """
    from fedprompt.edge_runtime.app import DeviceApp
    from fedprompt.edge_runtime.config import DeviceConfig

    start_logging(as_json=json_logs)
    device_config = DeviceConfig.load(config, options.given_flags(context))
    start_logging(as_json=device_config.json_logs)
    # torch's idle threads spin by default, which starves serving and any other device here.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    app = DeviceApp(device_config)
    if check:
        app.warn_of_unused()
        print("The settings are valid.")
        return
    with app:
        app.run()

"""`edge_runtime run`"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import cameras, options
from fedprompt.cli.app import start_logging
from fedprompt.cli.evaluate import describe_scores
from fedprompt.core.errors import FedPromptError, is_installed, require_extra
from fedprompt.core.mqtt.defaults import DEFAULT_PORT, LOOPBACK
from fedprompt.core.mqtt.topics import DEFAULT_FLEET

if TYPE_CHECKING:
    from fedprompt.edge_runtime import Device

log = logging.getLogger(__name__)

_LOCAL_BROKER = f"mqtt://{LOOPBACK}:{DEFAULT_PORT}"
_POLL_S = 0.5


def run(
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help=f"The broker. Default: {_LOCAL_BROKER}, or with --source, no fleet."
        ),
    ] = None,
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Labelled images to tune on. Default: --source's tracks."),
    ] = None,
    source: cameras.Sources = None,
    detector: cameras.Detector = None,
    person_class: cameras.PersonClass = None,
    detections: cameras.Detections = None,
    events: cameras.EventsOut = None,
    mot_out: cameras.MotOut = None,
    video_out: cameras.VideoOut = None,
    stay: Annotated[
        bool, typer.Option("--stay", help="When the video ends, go on with the rounds and the API.")
    ] = False,
    retention: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How long the gallery keeps people. At first, 7d."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="0..1", help="The least similarity of a match. At first, 0.6."),
    ] = None,
    share: Annotated[
        bool,
        typer.Option("--share", help="Exchange embeddings with other devices, to agree on ids."),
    ] = False,
    api: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve the HTTP API here.")
    ] = None,
    api_token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its token. Default: FEDPROMPT_API_TOKEN.")
    ] = None,
    prompts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Without a fleet. Default: those that it last served."),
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
    Example: edge_runtime run --mqtt mqtt://127.0.0.1 --id door --data crops
    """
    from fedprompt.core.bundle import Bundle
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.files import exclusive_folder
    from fedprompt.data.splits import Split
    from fedprompt.edge_runtime import Device, Embedder
    from fedprompt.edge_runtime.inference.tasks import (
        check_scorable,
        open_runner,
        read_data,
        score_held_out,
    )
    from fedprompt.edge_runtime.state_folder import GALLERY, SERVING

    start_logging(as_json=json_logs)
    # torch's idle threads spin by default, which starves serving and any other device here.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    tuning = parse_assignments(settings) | ({"steps": str(steps)} if steps else {})
    has_gallery = bool(source or api)
    mqtt = _LOCAL_BROKER if mqtt is None and (data or not has_gallery) else mqtt
    video = cameras.CameraOptions(
        source=source or [],
        detector=detector,
        person_class=person_class,
        detections=detections or [],
        mot_out=mot_out or [],
        video_out=video_out or [],
        events=events,
    )
    video.check()
    for given, needed, message in (
        (tuning, data or source, "--steps and --set need images. Give --data or --source."),
        (show_score, data, "--score needs labelled images. Give them with --data."),
        (tuning or share or credentials, mqtt, "This needs a fleet. Give its broker with --mqtt."),
        (retention or threshold or share, has_gallery, "There is no gallery. Give --source."),
        (stay, source, "--stay is for video. Give it with --source."),
        (api_token_file, api, "--api-token-file needs an API. Give its port with --api."),
        (prompts, mqtt is None, "A fleet brings its own prompts. Leave out --prompts."),
    ):
        if given and not needed:
            raise FedPromptError(message)
    name, folder = options.device_and_state(device_id, state)
    if api:
        require_extra("api", "--api")
        from fedprompt.edge_runtime.api.routes import create_api
        from fedprompt.edge_runtime.api.server import Endpoint

        endpoint = Endpoint.parse(api, api_token_file)
    opened = Bundle.open(bundle)
    if has_gallery and opened.spec.classes:
        raise FedPromptError(
            f"{bundle} classifies. To identify people, export one without classes."
        )
    dataset = read_data(opened, data, Split(holdout=holdout, seed=split_seed)) if data else None
    if dataset and show_score:
        check_scorable(dataset)

    with ExitStack() as stack:
        watched = cameras.Cameras(video, threads, stack) if source else None
        model, gallery, device = open_runner(opened, engine=engine, threads=threads), None, None
        held = stack.enter_context(ExitStack())
        held.enter_context(exclusive_folder(folder))  # before the gallery's settings change
        if mqtt is None:
            model.load_prompts(prompts or next(folder.glob(SERVING), None))
        if has_gallery:
            from fedprompt.edge_runtime import Gallery

            assert isinstance(model, Embedder)
            gallery = Gallery(model, folder / GALLERY, retention=retention, threshold=threshold)
        if mqtt is not None:
            held.close()  # the device takes it over
            device = Device(
                model,
                mqtt=mqtt,
                id=name,
                state=folder,
                data=dataset or (gallery if source else None),
                tune=not no_tune and bool(data or tuning or _has_torch(source)),
                tuning=tuning,
                check=not no_check,
                stay=bool(api or (watched and watched.are_live)),
                fleet=fleet,
                credentials=credentials,
                seed=seed,
                threads=threads,
            )
            stack.enter_context(device)
        errors: list[str] = []
        if gallery:
            stack.enter_context(gallery)  # only now, as it follows the prompts that are served
            if device and share:
                stack.enter_context(device.sharing(gallery))
            if api:
                assert isinstance(model, Embedder)
                problems = watched.problems if watched else list
                app = create_api(model, gallery, endpoint.token, lambda: errors + problems())
                log.info("API: %s", stack.enter_context(endpoint.serving(app)))
        if watched and gallery:
            watched.watch(gallery, lambda: _note_error(device, errors.append))
        if watched and not stay:
            if device and device.can_tune:
                log.info("The video has ended. To remain for the fleet's rounds, give --stay.")
        elif api:
            while True:
                _note_error(device, errors.append)
                time.sleep(_POLL_S)
        elif device:
            finished, scored = False, None
            while not finished:
                finished = device.wait(_POLL_S)
                if dataset and show_score and scored != (live := model.round):
                    log.info("Round %s: %s", live, describe_scores(score_held_out(model, dataset)))
                    scored = live
    if errors:
        raise FedPromptError(errors[0])


def _has_torch(source: list[str] | None) -> bool:
    if source and not is_installed("torch"):
        log.info("Without the 'tune' extra, this device only follows the fleet's prompts")
    return is_installed("torch")


def _note_error(device: Device | None, note: Callable[[str], None]) -> None:
    """Cameras and the API go on after the fleet's side has failed."""
    try:
        if device:
            device.wait(0)
    except FedPromptError as error:
        log.warning("%s Going on with the prompts that are live.", error)
        note(str(error))

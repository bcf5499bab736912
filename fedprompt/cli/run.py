"""`edge_runtime run`"""

import logging
import os
import socket
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.cli.evaluate import describe_scores
from fedprompt.core.errors import FedPromptError
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, checked_name

log = logging.getLogger(__name__)

_LOCAL_BROKER = str(Address())
_POLL_S = 0.5


def run(
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    mqtt: Annotated[str, typer.Option(metavar="URL", help="The broker.")] = _LOCAL_BROKER,
    device_id: Annotated[
        str | None,
        typer.Option("--id", metavar="NAME", help="Unique in the fleet. Default: the host's name."),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Holds latest.safetensors. Default: state/device-ID."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Images to tune on. Without them, only follow the prompts."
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
        bool, typer.Option("--score", help="Score the held-out data whenever prompts go live.")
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
    """Join a fleet: tune prompts on local images, and put each round's result live.

    Example: edge_runtime run --bundle bundle --mqtt mqtt://127.0.0.1 --id door --data crops
    """
    from fedprompt.core.bundle import Bundle
    from fedprompt.data.splits import Split
    from fedprompt.edge_runtime import Device
    from fedprompt.edge_runtime.tasks import check_scorable, open_runner, read_data, score_held_out

    start_logging(as_json=json_logs)
    # torch's idle threads spin by default, which starves serving and any other device here.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    tuning = options.parse_assignments(settings) | ({"steps": str(steps)} if steps else {})
    if data is None and (tuning or show_score):
        raise FedPromptError("--steps, --set and --score need images. Give them with --data.")
    name = checked_name(socket.gethostname() if device_id is None else device_id, "device id")
    opened = Bundle.open(bundle)
    dataset = read_data(opened, data, Split(holdout=holdout, seed=split_seed)) if data else None
    if dataset and show_score:
        check_scorable(dataset)
    model = open_runner(opened, engine=engine, threads=threads)
    device = Device(
        model,
        mqtt=mqtt,
        id=name,
        state=state or Path("state", f"device-{quote(name, safe='')}"),
        data=dataset,
        tuning=tuning,
        check=not no_check,
        fleet=fleet,
        credentials=credentials,
        seed=seed,
        threads=threads,
    )
    with device:
        finished, scored = False, None
        while not finished:
            finished = device.wait(_POLL_S)
            if dataset and show_score and scored != (live := model.round):
                log.info("Round %s: %s", live, describe_scores(score_held_out(model, dataset)))
                scored = live

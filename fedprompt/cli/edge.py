"""The `edge_runtime` program, and its command `run`."""

import os
import signal
from functools import partial
from pathlib import Path
from typing import Any

import typer

from fedprompt.cli import gallery, options
from fedprompt.cli.app import new_app, run_app, start_logging
from fedprompt.cli.flags import ConfigCommand
from fedprompt.cli.help_pages import Group
from fedprompt.cli.inference import classify, embed
from fedprompt.cli.report import report


class RunCommand(ConfigCommand):
    """Takes a device's settings as flags."""

    sections = {
        "The device": "config check id state",
        "Cameras": "source start stay camera-certificate no-verify",
        "Results": "events events-credentials video-out mot-out",
        "The console and the HTTP API": "api api-token-file tls-cert tls-key",
        "The gallery": "retention timezone visit-gap disk-budget",
        "Joining a fleet or a site": "mqtt site site-mqtt fleet credentials trusted-network",
        "The model": "bundle prompts engine threads",
        "The detector": "detector detector-format detector-score person-class detections",
        "Learning": "no-tune no-check secure-only steps set seed",
        "Learning from labelled images": "data score holdout split-seed",
    }

    def model(self) -> Any:
        from fedprompt.edge_runtime.config import DeviceConfig

        return DeviceConfig


def run(
    context: typer.Context, config: Path | None = options.CONFIG_FILE, check: bool = options.CHECK
) -> None:
    """Run a device, which gives the people on its cameras their ids.

    With --mqtt it joins a fleet, and learns. With --site it shares that site's people.

    Example: edge_runtime run --source door=rtsp://cam1/live --source yard=rtsp://cam2/live
    Example: edge_runtime run --config device.toml
    Example: edge_runtime run --mqtt mqtt://127.0.0.1 --id door --data crops
    """
    from fedprompt.edge_runtime.app import DeviceApp
    from fedprompt.edge_runtime.config import DeviceConfig

    read_config = partial(DeviceConfig.load, config, context.obj)
    device_config = read_config()
    start_logging(as_json=device_config.json_logs)
    # torch's idle threads spin by default, which starves serving and any other device here.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    app = DeviceApp(device_config)
    if check:
        app.warn_of_unused()
        print("The settings are valid.")
        return
    signal.signal(signal.SIGHUP, lambda *_: app.reload(read_config))
    with app:
        app.run()


class _Commands(Group):
    """The commands of `edge_runtime`, by who needs them."""

    sections = {"Running a site": "run report gallery", "Models": "embed", "Research": "classify"}


app = new_app(
    "The program of a device: it watches cameras, keeps a gallery of people, and learns.\n\n"
    "It needs a bundle, which `fedprompt export` makes.",
    _Commands,
)
app.command(cls=RunCommand)(run)
app.command()(report)
app.command()(embed)
app.command()(classify)
app.add_typer(gallery.app, name="gallery")


def main() -> None:
    run_app(app, "edge_runtime")


if __name__ == "__main__":
    main()

"""`fedprompt site`"""

import os
import signal
from pathlib import Path
from typing import Any

import typer

from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.cli.flags import ConfigCommand


class SiteCommand(ConfigCommand):
    """Takes a site's settings as flags."""

    sections = {
        "The site": "config check name state",
        "The broker": "mqtt fleet credentials trusted-network",
        "The console and the HTTP API": "api api-token-file tls-cert tls-key",
        "Results": "events events-credentials",
        "The gallery": "retention timezone visit-gap disk-budget",
    }

    def model(self) -> Any:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # or faiss's would spin between searches
        from fedprompt.site.config import SiteConfig

        return SiteConfig


def site(
    context: typer.Context, config: Path | None = options.CONFIG_FILE, check: bool = options.CHECK
) -> None:
    """Run a site, which gives several devices one set of people and one console.

    Example: fedprompt site --name shop --mqtt mqtt://127.0.0.1 --state state/shop --api 8000
    Example: fedprompt site --config site.toml
    """
    from fedprompt.site.app import SiteApp
    from fedprompt.site.config import SiteConfig

    site_config = SiteConfig.load(config, context.obj)
    start_logging(as_json=site_config.json_logs)
    app = SiteApp(site_config)
    if check:
        print("The settings are valid.")
        return
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it has no cameras to reload
    with app:
        app.run()

"""From an origin to its source."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.video.sources.connecting import has_srt
from fedprompt.edge_runtime.video.sources.credentials import Trust
from fedprompt.edge_runtime.video.sources.files import FileSource, check_file
from fedprompt.edge_runtime.video.sources.live import LiveSource
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.source import Source

_MAX_BACKOFF_S = 5.0
_CLOSING_S = 1.0  # after which a worker that waits for the network is left behind


@contextmanager
def open_source(origin: Origin, wake: threading.Event, supervisor: Supervisor) -> Iterator[Source]:
    """Open a source. A file that cannot be read fails at once, and anything else is retried.

    `wake` is set when a URL or a camera has a new frame, has lost its connection, or has ended.
    """
    if not origin.is_live:
        with closing(FileSource(origin)) as file:
            yield file
        return
    _check_protocol(origin)
    live = LiveSource(origin, wake)
    with supervisor.running(
        f"source {origin.name}",
        live.read,
        wake=live.interrupt,
        max_backoff_s=_MAX_BACKOFF_S,
        patience_s=_CLOSING_S,
    ):
        yield live


def check_source(origin: Origin) -> None:
    """Raise what opening it would, without touching the network or a camera."""
    if not origin.is_live:
        check_file(Path(origin.place))
    else:
        _check_protocol(origin)
        Trust(origin)


def _check_protocol(origin: Origin) -> None:
    if origin.scheme == "srt" and not has_srt():
        raise FedPromptError(
            f"The source {origin.name} is srt://, which this build of PyAV lacks. Relay it as "
            "RTSP, as MediaMTX can, or build PyAV against an FFmpeg that has libsrt."
        )

"""The layouts in force: those of the config, with what has been drawn since."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Record, Versioned, decode_record
from fedprompt.geometry.layout import Layout
from fedprompt.identity.actors import acting
from fedprompt.identity.results import ChangedError

log = logging.getLogger(__name__)

ZONES = "zones.json"

# It is told a camera, the names of its zones and of its lines, and the version of its layout.
Listener: TypeAlias = Callable[[str, list[str], list[str], str], None]


class _Drawing(Record):
    """A camera's drawn layout, and what its config had at the time."""

    layout: Layout
    configured: Layout


class _Drawings(Versioned):
    """The file, by camera."""

    cameras: dict[str, _Drawing]


def version_of(layout: Layout) -> str:
    """Digest its shapes, in whichever order they are."""
    content = json.dumps(layout.layout.model_dump(), sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


class Layouts:
    """Each camera's shapes. Safe from any thread.

    The later edit of each shape wins, whether that was made in the config or drawn.
    """

    def __init__(self, configured: Mapping[str, Layout], folder: Path) -> None:
        self.configured: dict[str, Layout] = {}
        self._path = folder / ZONES
        self._lock = threading.Lock()
        self._listener: Listener = lambda *_: None
        self._drawings = self._read()
        self._drawn: dict[str, Layout] = {}
        self._overruled: dict[str, list[str]] = {}
        self.configure(configured)

    def configure(self, configured: Mapping[str, Layout]) -> None:
        """Take the config's shapes, at a start or when it is read again."""
        with self._lock, acting("config"):
            self.configured = {camera: own.layout for camera, own in configured.items()}
            for camera in self._drawings.keys() & self.configured:
                self._take_up(camera)
            for camera in self.configured:
                self._report(camera)

    def of(self, camera: str) -> Layout:
        return self._drawn.get(camera) or self.configured[camera]

    def is_drawn(self, camera: str) -> bool:
        return camera in self._drawn

    def overruled(self, camera: str) -> list[str]:
        """Name the drawn shapes that a later edit of the config has replaced or removed."""
        return self._overruled.get(camera, [])

    def report_to(self, listener: Listener) -> None:
        """Tell it each camera's shapes, now and whenever they change."""
        with self._lock, acting("config"):
            self._listener = listener
            for camera in self.configured:
                self._report(camera)

    def draw(self, camera: str, layout: Layout, version: str | None = None) -> None:
        """Replace its shapes, once they are on disk. Those in force must have this `version`."""
        with self._lock:
            self._check(camera, version)
            drawing = _Drawing(layout=layout.layout, configured=self.configured[camera])
            self._write(self._drawings | {camera: drawing})
            self._take_up(camera)
            self._report(camera)

    def reset(self, camera: str, version: str | None = None) -> None:
        """Go back to the config's."""
        with self._lock:
            self._check(camera, version)
            self._write({name: own for name, own in self._drawings.items() if name != camera})
            self._drawn.pop(camera, None)
            self._overruled.pop(camera, None)
            self._report(camera)

    def _check(self, camera: str, version: str | None) -> None:
        if version is not None and version != version_of(self.of(camera)):
            raise ChangedError(
                f"The shapes of {camera} have changed since you looked, so nothing was saved. "
                "Check them, and try again."
            )

    def _take_up(self, camera: str) -> None:
        """Put its drawing in force, with each shape that the config has changed since."""
        drawing = self._drawings[camera]
        shapes = drawing.layout.model_dump()
        before, now = drawing.configured.model_dump(), self.configured[camera].model_dump()
        overruled = []
        for kind, drawn in shapes.items():
            for name in before[kind] | now[kind]:
                if (edited := now[kind].get(name)) == before[kind].get(name):
                    continue
                if drawn.pop(name, None) not in (None, edited, before[kind].get(name)):
                    overruled.append(name)
                if edited:
                    drawn[name] = edited
        try:
            self._drawn[camera] = Layout(**shapes)
        except FedPromptError:  # together, they are too many
            overruled = [name for kind in shapes for name in getattr(drawing.layout, kind)]
        self._overruled[camera] = overruled
        if overruled:
            log.warning("%s: the config replaces what was drawn of %s", camera, overruled)

    def _report(self, camera: str) -> None:
        layout = self.of(camera)
        try:
            self._listener(camera, list(layout.zones), list(layout.lines), version_of(layout))
        except FedPromptError as error:
            log.warning("%s The audit log may miss a change to the shapes of %s.", error, camera)

    def _read(self) -> dict[str, _Drawing]:
        try:
            if self._path.exists():
                return decode_record(_Drawings, read_bytes(self._path), "it").cameras
        except (FedPromptError, OSError) as error:
            log.warning("Going on with the config's zones, without %s: %s", self._path, error)
        return {}

    def _write(self, drawings: dict[str, _Drawing]) -> None:
        write_atomically(self._path, _Drawings(cameras=drawings).encode())
        self._drawings = drawings

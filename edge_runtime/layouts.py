"""The layouts in force: those of the config, unless others have been drawn since."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Record, Versioned, decode_record
from fedprompt.geometry.layout import Layout

log = logging.getLogger(__name__)

ZONES = "zones.json"


class _Drawing(Record):
    """A camera's drawn layout, and what its config had at the time."""

    layout: Layout
    configured: Layout


class _Drawings(Versioned):
    """The file, by camera."""

    cameras: dict[str, _Drawing]


class Layouts:
    """Each camera's shapes. The later edit wins, in the config or drawn. Safe from any thread."""

    def __init__(self, configured: Mapping[str, Layout], folder: Path) -> None:
        self.configured = {camera: own.layout for camera, own in configured.items()}
        self._path = folder / ZONES
        self._lock = threading.Lock()
        self._drawings = self._read()
        self._drawn: dict[str, Layout] = {}
        for camera, drawing in self._drawings.items():
            if drawing.configured == self.configured.get(camera):
                self._drawn[camera] = drawing.layout
            elif camera in self.configured:
                log.warning("%s: the config's zones have changed, and replace those drawn", camera)

    def of(self, camera: str) -> Layout:
        return self._drawn.get(camera) or self.configured[camera]

    def is_drawn(self, camera: str) -> bool:
        return camera in self._drawn

    def draw(self, camera: str, layout: Layout) -> None:
        """It takes effect only once it is on disk."""
        with self._lock:
            drawing = _Drawing(layout=layout.layout, configured=self.configured[camera])
            self._write(self._drawings | {camera: drawing})
            self._drawn[camera] = drawing.layout

    def reset(self, camera: str) -> None:
        """Go back to the config's."""
        with self._lock:
            self._write({name: own for name, own in self._drawings.items() if name != camera})
            self._drawn.pop(camera, None)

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

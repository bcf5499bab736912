"""What a device keeps for itself: its prior, its local tensors, and its last update."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes
from fedprompt.core.records import Versioned
from fedprompt.data.class_names import as_prior
from fedprompt.data.crops import Labelled
from fedprompt.edge_runtime.state_folder import LOCAL
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Update, UpdateHeader
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.methods.classifying.base import PRIOR

CARRIED = "carried/"  # a prefix among local tensors: what compression has yet to send

_SENT = "sent/"
_KEPT = "kept/"


class _Header(Versioned):
    """What is stored beside the local tensors."""

    kind: Literal["local"] = "local"
    fingerprint: str
    update: UpdateHeader | None
    settings: str


@dataclass(frozen=True)
class LocalState:
    """A device's local tensors and its last update. They share one file, so they never part."""

    tensors: Tensors = field(default_factory=dict)
    update: Update | None = None
    settings: str = ""  # the tuning settings that made them, as JSON

    @classmethod
    def load(cls, folder: Path, bundle: Bundle) -> "LocalState":
        path = folder / LOCAL
        if not path.exists():
            return cls()
        remedy = "Delete it to tune afresh, or give another --state."
        header, tensors = decode_tensors(_Header, read_bytes(path), path, remedy)
        if header.fingerprint != bundle.manifest.fingerprint:
            raise FedPromptError(f"{path} was made for another bundle. {remedy}")
        update = Update(header.update, under(_SENT, tensors)) if header.update else None
        return cls(under(_KEPT, tensors), update, header.settings)

    @staticmethod
    def fingerprint_in(path: Path) -> str:
        return decode_tensors(_Header, read_bytes(path), path)[0].fingerprint

    def under_settings(self, settings: str) -> "LocalState":
        """Nothing is sent that other settings made: privacy may have been switched on since."""
        if settings == self.settings:
            return self
        kept = {name: t for name, t in self.tensors.items() if not name.startswith(CARRIED)}
        return LocalState(kept, None, settings)

    def encode(self, bundle: Bundle) -> bytes:
        update = self.update
        header = _Header(
            fingerprint=bundle.manifest.fingerprint,
            update=update.header if update else None,
            settings=self.settings,
        )
        tensors = prefixed(_KEPT, self.tensors) | prefixed(_SENT, update.tensors if update else {})
        return encode_tensors(header, tensors)


def prior_of(bundle: Bundle, items: Sequence[Labelled]) -> Tensors:
    """The class prior that these images give, if the bundle has classes."""
    if not bundle.spec.classes:
        return {}
    return {PRIOR: as_prior(bundle.spec.classes, Counter(item.label for item in items), "The data")}

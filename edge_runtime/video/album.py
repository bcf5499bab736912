"""The crops that stand for a whole track."""

import numpy as np

from fedprompt.edge_runtime.gallery.crops import EmbeddedCrop
from fedprompt.identity.limits import CROPS_PER_SIGHTING


class Album:
    """Keeps a few, spread from the first to the newest, however long the track is."""

    def __init__(self) -> None:
        self.crops: list[EmbeddedCrop] = []
        self.has_changed = False  # since it was stored
        self.stored_at_age_s = 0.0
        self._seconds: list[float] = []

    def add(self, crop: EmbeddedCrop, seconds: float) -> None:
        self.crops.append(crop)
        self._seconds.append(seconds)
        if len(self.crops) > CROPS_PER_SIGHTING:
            gaps_without = np.subtract(self._seconds[2:], self._seconds[:-2])
            least_missed = 1 + int(gaps_without.argmin())
            del self.crops[least_missed], self._seconds[least_missed]
        self.has_changed = True

    def mark_stored(self, age_s: float) -> None:
        self.has_changed = False
        self.stored_at_age_s = age_s

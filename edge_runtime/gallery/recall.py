"""Finding, among sightings that still wait to be embedded again, the few that are needed now."""

from collections.abc import Sequence

import numpy as np

from fedprompt.edge_runtime.gallery.crops import version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.camera_means import CameraMeans
from fedprompt.identity.database import Database, pages
from fedprompt.identity.nearest import nearest_signs, signs_of
from fedprompt.identity.sightings import Stored

_COMPARED = 256  # in full, from the file


class OlderIndex:
    """The vectors of earlier prompts. It holds only their signs, a sixteenth of an index.

    It is asked with a vector from those same prompts, and only ever proposes candidates.
    """

    def __init__(self, database: Database, embedder: Embedder) -> None:
        self.embedder = embedder
        self.version = version_of(embedder)
        self._database = database
        rows = database.embedded(self.version)
        self._means = CameraMeans(database, self.version, rows)
        self._keys: list[int] = []
        self._signs = bytearray()
        for page in pages([key for key, *_ in rows]):
            self.add(list(database.vectors(page, self.version)))

    def add(self, rows: Sequence[tuple[Stored, np.ndarray]]) -> None:
        if rows:
            self._keys += [seen.key for seen, _ in rows]
            self._signs += signs_of(self._standardised(rows)).tobytes()

    def closest(self, vector: np.ndarray, camera: str | None, people: int) -> list[int]:
        """The keys of the closest sightings of so many people."""
        if not self._keys:
            return []
        vector = self._means.standardise(vector, camera)
        signs = np.frombuffer(self._signs, np.uint8).reshape(len(self._keys), -1)
        keys = [self._keys[row] for row in nearest_signs(vector, signs, _COMPARED)]
        del signs  # which would keep the buffer from growing
        if not (rows := list(self._database.vectors(keys, self.version))):
            return []
        closest: dict[int, int] = {}
        for row in np.argsort(-self._standardised(rows) @ vector):
            if (seen := rows[row][0]).device is None:  # the others have no crops here
                closest.setdefault(seen.person.number, seen.key)
        return list(closest.values())[:people]

    def _standardised(self, rows: Sequence[tuple[Stored, np.ndarray]]) -> np.ndarray:
        return np.stack([self._means.standardise(vector, seen.view) for seen, vector in rows])

"""Which prompts the gallery matches with, and moving it to others.

Vectors from different prompts cannot be compared. So the gallery stays on the old ones while a
device embeds the stored crops with the new, and then moves at once. A new bundle leaves no old
model to match with: its index fills as the crops are embedded, and whoever came meanwhile is
reviewed at the end.
"""

import logging
from collections.abc import Sequence

import numpy as np

from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import MatchWith, Reembedded

log = logging.getLogger(__name__)


class MatchingPrompts:
    """Keeps the file's record of its prompts, and their vectors."""

    def __init__(self, database: Database, index: CurrentIndex) -> None:
        self.may_lack_vectors = True  # until `finish` has found none missing
        self._database = database
        self._index = index

    def stored(self) -> MatchWith | None:
        settings = self._database.settings
        if (fingerprint := settings.get("fingerprint")) is None:
            return None
        content = settings.get("prompts")
        return MatchWith(
            fingerprint=str(fingerprint),
            prompts=str(settings.get("prompts_digest")),
            content=content if isinstance(content, bytes) else None,
        )

    def move_to(self, wanted: MatchWith, drawn: np.ndarray) -> None:
        """Match with these from now on. If that is cut short, the gallery is on the old ones."""
        database = self._database
        with database.lock:
            if (old := self.stored()) and old.fingerprint != wanted.fingerprint:
                log.info(
                    "Gallery: moving %d sightings to a new bundle", database.count("sightings")
                )
                while database.drop_vectors(but=[]):
                    pass
            with database.transaction(is_urgent=True):
                database.set("fingerprint", wanted.fingerprint)
                database.set("prompts", wanted.content)
                database.set("prompts_digest", wanted.prompts)
                if database.setting("behind_since") is None:
                    database.set("behind_since", database.clock.now())
            self.may_lack_vectors = True
            self._index.discard()
            self._index.prepare(drawn)

    def put_vectors(self, prompts: str, made: Sequence[Reembedded]) -> None:
        """Store vectors that were made again, unless their sightings have other crops by now."""
        database = self._database
        with database.lock:
            with database.transaction():
                for own in made:
                    for jpeg in own.broken:
                        database.delete_crop(own.key, jpeg)
                    if own.vector is not None and database.crops(own.key) == own.crops:
                        database.put_vector(own.key, prompts, own.vector)
            if (index := self._index.built) is not None and index.version == prompts:
                index.load([own.key for own in made])

    def finish(self, next_prompts: str) -> None:
        """Drop a page of unused vectors. After the last, review whoever came while some lacked."""
        database = self._database
        with database.lock:
            if database.drop_vectors(but=[self._index.version, next_prompts]):
                return
            if (since := database.setting("behind_since")) is not None:
                with database.transaction():
                    database.queue_seen_since(float(since))
                    database.set("behind_since", None)
            self.may_lack_vectors = False

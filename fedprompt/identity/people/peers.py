"""The sightings that devices share: which of this one's are told, and storing the others'."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedprompt.identity.limits import MAX_PEERS
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import is_forgotten
from fedprompt.identity.store.regrouping import move
from fedprompt.protocol.sharing import (
    MAX_SHARED,
    SIGHTINGS_PER_MESSAGE,
    SharedSighting,
    SharingMessage,
)

States = Mapping[int, tuple[str, float]]  # by key, what tells whether a sighting has changed


@dataclass(frozen=True)
class News:
    """One message's worth of what other devices have yet to hear."""

    held: States  # all that they should hold
    prompts: str  # that made the vectors
    sightings: list[SharedSighting]
    vectors: np.ndarray


def news_for_peers(database: Database, index: EmbeddingIndex, told: States) -> News:
    held = database.newest_with_states(MAX_SHARED)
    untold = [key for key in held if held[key] != told.get(key)]
    ready = database.having_vectors(untold, index.version)  # the others once they are embedded
    keys = [key for key in untold if key in ready][:SIGHTINGS_PER_MESSAGE]
    rows = list(database.vectors(keys, index.version))
    vectors = np.reshape([vector for _, vector in rows], (len(rows), index.drawn.shape[1]))
    return News(
        held, index.version, [_as_shared(seen, database.clock.now()) for seen, _ in rows], vectors
    )


def has_room_for(database: Database, device: str) -> bool:
    return bool(database.newest(device, 1)) or len(database.peers()) < MAX_PEERS


def store_shared(
    database: Database, index: EmbeddingIndex, device: str, message: SharingMessage
) -> None:
    """Store another device's sightings, and delete those that it no longer holds."""
    header = message.header
    keys = [sent.key for sent in header.sightings]
    theirs = set(database.newest(device, 2 * MAX_SHARED))
    of_others = database.sightings(keys).keys() - theirs  # not the sender's to change
    allowed = set(message.held) - of_others
    with database.transaction():
        database.delete(theirs.difference(message.held))
        for sent, vector in zip(header.sightings, message.vectors, strict=True):
            if sent.key not in allowed:
                continue
            if sent.age_s >= database.retention_s or is_forgotten(database, sent.fleet_id):
                database.delete([sent.key])
                continue
            _store(database, device, sent)
            database.put_vector(sent.key, header.prompts, vector)
            database.keep_vectors(sent.key, [header.prompts, index.version])
    if header.prompts == index.version:
        index.load(list(allowed.intersection(keys)))


def _store(database: Database, device: str, sent: SharedSighting) -> None:
    """Place it by this device's clock. Its person is whom its own device says."""
    person = database.get_or_create_person(sent.fleet_id)
    stored_at = database.clock.now() - sent.age_s
    if known := database.sightings([sent.key]).get(sent.key):
        database.set_end(known.key, known.start + sent.duration_s, stored_at)
        if known.person != person:
            move(database, [known], person)
            database.queue(known.person)
    else:
        start = time.time() - (sent.age_s if sent.began_s is None else sent.began_s)
        end = start + sent.duration_s
        database.add(SightingRecord(sent.key, person, device, sent.camera, stored_at, start, end))
    database.set_crops_seen(sent.key, sent.crops_seen)
    database.queue(person)


def _as_shared(seen: SightingRecord, now: float) -> SharedSighting:
    return SharedSighting(
        key=seen.key,
        fleet_id=seen.person.fleet_id,
        camera=seen.camera or "",
        age_s=max(0.0, now - seen.stored_at),
        began_s=time.time() - seen.start,
        duration_s=seen.seconds,
        crops_seen=seen.crops_seen,
    )

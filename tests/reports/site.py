"""A gallery's file, filled with sightings whose people and times are given."""

import time
from datetime import datetime

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.service import IdentityService
from fedprompt.identity.store import expiry
from fedprompt.identity.store.history import store_rules
from fedprompt.identity.store.passages import store_passages
from fedprompt.protocol.tracks import Passage, new_key

LONG_AGO = 1000.0  # when sightings that have expired were stored


def at(text):
    return datetime.fromisoformat(text).timestamp()


NINE = at("2025-03-03T09:00+01:00")  # a Monday, in Berlin


class Site:
    def __init__(self, folder, timezone="Europe/Berlin"):
        self.service = IdentityService(folder / "gallery.sqlite")
        self.database = self.service._database
        self.database.run("PRAGMA synchronous = OFF")
        store_rules(self.database, timezone, None)

    def number(self, who):
        return self.database.get_or_create_person(who).number

    def see(self, who, camera, start, seconds, *passages, device=None):
        """Each passage is (kind, name, seconds after the start, length)."""
        person = self.database.get_or_create_person(who)
        seen = SightingRecord(
            new_key(), person, device, camera, time.time(), start, start + seconds
        )
        self.database.add(seen)
        own = [
            Passage(kind, camera, name, start + after, start + after + length)
            for kind, name, after, length in passages
        ]
        store_passages(self.database, seen.key, own)

    def expire(self, until=float("inf")):
        """What had ended by then."""
        for table in ("sightings", "unmatched_passages"):
            query = f"UPDATE {table} SET stored_at = ? WHERE end_at <= ?"
            self.database.run(query, LONG_AGO, until)
        expiry.expire(self.database)

    def report(self, *period, **options):
        return self.service.report(*period, **options)

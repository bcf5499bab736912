"""How many people are at a site and in its zones now. It reads only the newest sightings' rows."""

import time

from fedprompt.analytics.occupancy import PRESENT_FOR_S, Occupancy
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database

_NEWEST = "SELECT key FROM sightings WHERE camera IS NOT NULL AND end_at BETWEEN ? AND ?"
_PEOPLE = (
    f"SELECT count(DISTINCT person) FROM sightings WHERE key {AMONG} "
    "AND (is_confirmed OR NOT is_scrap)"
)
_IN_ZONES = (
    "SELECT camera, name, count(DISTINCT person) FROM sightings CROSS JOIN passages "
    f"ON sighting = key WHERE key {AMONG} AND kind = 'stay' AND passages.end_at >= ? "
    "AND passages.end_at > passages.start_at GROUP BY camera, name"
)


def occupancy(database: Database) -> Occupancy:
    """Count those who were seen in the last minute. A device's clock may be as far ahead."""
    now = time.time()
    since = now - PRESENT_FOR_S
    with database.lock:
        keys = listed(database.column(_NEWEST, since, now + PRESENT_FOR_S))
        zones = database.run(_IN_ZONES, keys, since)
        return Occupancy(
            people=database.one(_PEOPLE, keys),
            zones={(camera, zone): count for camera, zone, count in zones},
        )

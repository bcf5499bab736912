"""The gallery's tables. A new file takes the same steps as one that is being upgraded."""

from pathlib import Path

APPLICATION_ID = int.from_bytes(b"FPGL", "big")

_VERSION_1 = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
CREATE TABLE people (
    number INTEGER PRIMARY KEY AUTOINCREMENT, fleet_id TEXT NOT NULL UNIQUE, name TEXT UNIQUE
);
CREATE TABLE sightings (
    key INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    device TEXT, camera TEXT, seen_at REAL NOT NULL
);
CREATE TABLE crops (sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE, jpeg BLOB);
CREATE TABLE vectors (
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    prompts TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (sighting, prompts)
);
CREATE TABLE together (
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    other INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE
);
CREATE TABLE forgotten (fleet_id TEXT PRIMARY KEY, at REAL NOT NULL, is_ours INTEGER NOT NULL);
CREATE INDEX by_person ON sightings (person);
CREATE INDEX by_time ON sightings (seen_at);
CREATE INDEX by_device ON sightings (device, seen_at);
CREATE INDEX crops_by_sighting ON crops (sighting);
CREATE INDEX together_by_sighting ON together (sighting);
CREATE INDEX together_by_other ON together (other);
PRAGMA application_id = {APPLICATION_ID}
"""

# A sighting that is not `is_kept` has lost its crops and vectors, and is only history.
# `together` has the pairs that a caller said are two people.
# An alias follows its `sighting`, should a merge be undone.
# A row of `apart` holds a sighting or a person. A doubt with a `part` is within one person.
# A passage is a stay in a zone, or a crossing of a line. An unmatched one's track had no person.
# The `tallied` tables name nobody.
_VERSION_2 = """
ALTER TABLE sightings RENAME COLUMN seen_at TO stored_at;
ALTER TABLE sightings ADD COLUMN start_at REAL NOT NULL DEFAULT 0;
ALTER TABLE sightings ADD COLUMN end_at REAL NOT NULL DEFAULT 0;
ALTER TABLE sightings ADD COLUMN recording INTEGER;
ALTER TABLE sightings ADD COLUMN is_confirmed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sightings ADD COLUMN moves INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sightings ADD COLUMN is_kept INTEGER NOT NULL DEFAULT 1;
UPDATE sightings SET start_at = stored_at, end_at = stored_at,
    is_confirmed = device IS NULL AND person IN (SELECT number FROM people WHERE name IS NOT NULL);
ALTER TABLE people ADD COLUMN is_staff INTEGER NOT NULL DEFAULT 0;
CREATE TABLE aliases (
    number INTEGER UNIQUE, fleet_id TEXT,
    person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    sighting INTEGER REFERENCES sightings ON DELETE SET NULL
);
CREATE TABLE pending (
    turn INTEGER PRIMARY KEY, person INTEGER NOT NULL UNIQUE REFERENCES people ON DELETE CASCADE
);
DROP INDEX by_person;
CREATE INDEX by_person ON sightings (person, is_kept, start_at, end_at, camera, device);
CREATE INDEX by_start ON sightings (start_at) WHERE is_kept;
CREATE INDEX kept_by_time ON sightings (stored_at) WHERE is_kept;
CREATE INDEX kept_by_device ON sightings (device, stored_at) WHERE is_kept;
CREATE INDEX by_camera ON sightings (camera, end_at);
CREATE INDEX aliases_by_person ON aliases (person);
CREATE INDEX aliases_by_sighting ON aliases (sighting);
CREATE INDEX aliases_by_fleet_id ON aliases (fleet_id);
CREATE TABLE apart (
    ruling INTEGER NOT NULL, side INTEGER NOT NULL,
    sighting INTEGER REFERENCES sightings ON DELETE CASCADE,
    person INTEGER REFERENCES people ON DELETE CASCADE
);
CREATE INDEX apart_by_ruling ON apart (ruling);
CREATE INDEX apart_by_sighting ON apart (sighting);
CREATE INDEX apart_by_person ON apart (person);
CREATE TABLE doubts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    other INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    part TEXT NOT NULL, gain REAL NOT NULL, UNIQUE (person, other, part)
);
CREATE INDEX doubts_by_other ON doubts (other);
CREATE INDEX doubts_by_gain ON doubts (gain);
CREATE TABLE unannounced (
    sighting INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE,
    number INTEGER NOT NULL, fleet_id TEXT NOT NULL
);
CREATE TABLE audit (
    number INTEGER PRIMARY KEY, is_search INTEGER NOT NULL, turn INTEGER NOT NULL,
    at REAL NOT NULL, action TEXT NOT NULL, via TEXT NOT NULL, actor TEXT,
    person INTEGER, other INTEGER, UNIQUE (is_search, turn)
);
ALTER TABLE sightings ADD COLUMN is_tallied INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sightings ADD COLUMN came_before INTEGER NOT NULL DEFAULT 0;
CREATE TABLE passages (
    sighting INTEGER NOT NULL REFERENCES sightings ON DELETE CASCADE,
    kind TEXT NOT NULL, name TEXT NOT NULL, start_at REAL NOT NULL, end_at REAL NOT NULL
);
CREATE INDEX passages_by_sighting ON passages (sighting);
CREATE TABLE unmatched_passages (
    kind TEXT NOT NULL, camera TEXT NOT NULL, name TEXT NOT NULL,
    start_at REAL NOT NULL, end_at REAL NOT NULL, stored_at REAL NOT NULL
);
CREATE TABLE tallied_counts (
    hour REAL, is_staff INTEGER, kind TEXT, camera TEXT, name TEXT, bin INTEGER,
    count INTEGER NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (hour, is_staff, kind, camera, name, bin)
) WITHOUT ROWID;
CREATE TABLE tallied_presence (
    hour REAL, is_staff INTEGER, is_arrival INTEGER, is_return INTEGER, next_hour REAL,
    count INTEGER NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (hour, is_staff, is_arrival, is_return, next_hour)
) WITHOUT ROWID;
CREATE TABLE tallied_peaks (
    hour REAL PRIMARY KEY, with_staff INTEGER NOT NULL, without_staff INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE outbox (
    turn INTEGER PRIMARY KEY, stored_at REAL NOT NULL,
    fleet_id TEXT, previous_fleet_id TEXT, body TEXT NOT NULL
);
CREATE INDEX outbox_by_time ON outbox (stored_at);
CREATE INDEX outbox_by_person ON outbox (fleet_id);
CREATE INDEX outbox_by_previous ON outbox (previous_fleet_id) WHERE previous_fleet_id IS NOT NULL;
CREATE TABLE delivered (receiver TEXT PRIMARY KEY, turn INTEGER NOT NULL);
INSERT OR IGNORE INTO settings SELECT 'reviewed_at_size', count(*) FROM sightings
"""

# A gallery that linked by a fixed threshold has its people reviewed like any other's.
# `crops_seen` counts the crops behind a sighting's vector. A scrap makes no visit by itself.
# A sighting with a `device` is a copy that release 0.2 heard from a peer. It is never counted.
# `erased`, `erasures` and `forgotten` hold only random keys and ids. erasing.py, outputs.py and
# footage.py explain their tables, spool.py those of a site's device, and members.py a site's.
# A naming is the probability that a sighting shows its named person. It lapses if that one moves.
_IS_JOINED = "WHEN EXISTS (SELECT 1 FROM settings WHERE name = 'site')"
_SPOOL = "DELETE FROM spool WHERE sighting = {0}; INSERT INTO spool (sighting) VALUES ({0});"
_UNTOLD = (
    "DELETE FROM untold WHERE sighting IN (SELECT key FROM sightings WHERE {0}); "
    "INSERT INTO untold (member, sighting) "
    "SELECT held_by, key FROM sightings WHERE {0} AND held_by IS NOT NULL;"
)
_VERSION_3 = f"""
ALTER TABLE sightings ADD COLUMN crops_seen INTEGER NOT NULL DEFAULT 4;
ALTER TABLE sightings ADD COLUMN is_scrap INTEGER NOT NULL DEFAULT 0;
ALTER TABLE audit ADD COLUMN camera TEXT;
ALTER TABLE sightings ADD COLUMN held_by INTEGER;
CREATE TABLE erasures (
    turn INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL,
    person INTEGER NOT NULL, fleet_id TEXT NOT NULL, former TEXT NOT NULL
);
CREATE TABLE erased (sighting INTEGER PRIMARY KEY, erasure INTEGER NOT NULL);
CREATE INDEX erased_by_erasure ON erased (erasure);
CREATE TABLE outputs (kind TEXT NOT NULL, place BLOB NOT NULL, UNIQUE (kind, place));
ALTER TABLE outbox ADD COLUMN sighting INTEGER;
DROP INDEX outbox_by_previous;
CREATE INDEX outbox_by_sighting ON outbox (sighting);
CREATE TABLE footage (
    number INTEGER PRIMARY KEY, done_s REAL NOT NULL, tallied_s REAL NOT NULL,
    stored_at REAL NOT NULL
);
CREATE TABLE filmed (
    sighting INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE,
    footage INTEGER NOT NULL, state INTEGER NOT NULL
);
CREATE INDEX filmed_by_footage ON filmed (footage, state);
ALTER TABLE unmatched_passages ADD COLUMN footage INTEGER;
CREATE TABLE namings (
    sighting INTEGER PRIMARY KEY REFERENCES sightings ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
    probability REAL NOT NULL, has_alerted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX namings_by_person ON namings (person);
ALTER TABLE sightings ADD COLUMN at_site INTEGER;
CREATE TABLE spool (turn INTEGER PRIMARY KEY AUTOINCREMENT, sighting INTEGER UNIQUE, parcel BLOB);
CREATE TRIGGER spool_sighting AFTER UPDATE OF start_at, end_at, is_scrap, is_kept ON sightings
    {_IS_JOINED} BEGIN {_SPOOL.format("new.key")} END;
CREATE TRIGGER spool_vector AFTER INSERT ON vectors
    {_IS_JOINED} BEGIN {_SPOOL.format("new.sighting")} END;
CREATE TRIGGER spool_passage AFTER INSERT ON passages
    {_IS_JOINED} BEGIN {_SPOOL.format("new.sighting")} END;
ALTER TABLE sightings ADD COLUMN similarity REAL;
CREATE TABLE members (
    number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, gallery TEXT NOT NULL,
    heard_through INTEGER NOT NULL, erased_through INTEGER NOT NULL, in_step_at REAL NOT NULL,
    heard_at REAL NOT NULL, status TEXT NOT NULL, UNIQUE (name, gallery)
);
CREATE TABLE untold (
    turn INTEGER PRIMARY KEY AUTOINCREMENT, member INTEGER NOT NULL, sighting INTEGER NOT NULL,
    UNIQUE (sighting, member)
);
CREATE INDEX untold_by_member ON untold (member);
CREATE TRIGGER tell_person AFTER UPDATE OF person, is_confirmed ON sightings
    WHEN new.held_by IS NOT NULL BEGIN {_UNTOLD.format("key = new.key")} END;
CREATE TRIGGER tell_name AFTER UPDATE OF name, is_staff ON people
    BEGIN {_UNTOLD.format("person = new.number")} END;
CREATE TRIGGER tell_naming AFTER INSERT ON namings
    BEGIN {_UNTOLD.format("key = new.sighting")} END;
CREATE TRIGGER tell_probability AFTER UPDATE OF probability ON namings
    BEGIN {_UNTOLD.format("key = new.sighting")} END;
INSERT OR IGNORE INTO pending (person) SELECT number FROM people WHERE name IS NOT NULL;
INSERT OR IGNORE INTO pending (person) SELECT number FROM people
    WHERE (SELECT value FROM settings WHERE name = 'threshold');
DELETE FROM settings WHERE name IN ('threshold', 'older_prompts', 'older_prompts_digest')
"""

STEPS = (_VERSION_1, _VERSION_2, _VERSION_3)


def has_gallery_header(path: Path) -> bool:
    """Not for a file that this process has locked: closing any descriptor of it drops the lock."""
    try:
        with path.open("rb") as file:
            return int.from_bytes(file.read(72)[68:], "big") == APPLICATION_ID
    except OSError:
        return False

"""Listing a gallery's people: filters, orders and pages, and the work that a page takes."""

import pytest

from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.results import Filter
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.directory import page_of
from fedprompt.protocol.tracks import new_key


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path / "gallery")
    with database.transaction():
        for name, visits in [
            ("Zoë\u00a0Li", [("door", 10), ("till", 50)]),
            (None, [("door", 20), ("door", 30), ("door", 40)]),
            ("ana 100%", [(None, 99)]),
            (None, [("till", 60)]),
        ]:
            person = database.rename(database.get_or_create_person(), name)
            for camera, start in visits:
                database.add(
                    SightingRecord(new_key(), person, None, camera, start, start, start + 5)
                )
        database.run("UPDATE people SET is_staff = 1 WHERE number = 2")
        database.run("UPDATE sightings SET is_kept = 0 WHERE person = 4")
    return database


def numbers(database, order="number", offset=0, **wanted):
    page = page_of(database, Filter(**wanted), order, limit=50, offset=offset)
    assert page.total == offset + len(page.people)
    return [own.number for own in page.people]


def test_filters_and_orders(database):
    for wanted, expected in [
        ({"order": "recent"}, [4, 1, 2, 3]),
        ({"order": "name"}, [3, 1, 2, 4]),
        ({"order": "sightings", "offset": 1}, [1, 3, 4]),
        ({"text": "ZOE L"}, [1]),
        ({"text": "%"}, [3]),
        ({"text": " 1 "}, [1, 3]),
        ({"text": "Person 2"}, [2]),
        ({"text": "#4"}, [4]),
        ({"text": "9" * 99}, []),
        ({"named": False, "staff": False}, [4]),
        ({"camera": "till"}, [1, 4]),
        ({"since": 45}, [1, 2, 4]),
        ({"camera": "door", "since": 16, "until": 55}, [2]),
    ]:
        assert numbers(database, **wanted) == expected, wanted


def test_a_page_of_10000_people_takes_few_statements(database):
    with database.transaction():
        database.run(
            "WITH n(i) AS (SELECT 5 UNION ALL SELECT i + 1 FROM n WHERE i < 10000) "
            "INSERT INTO people (number, fleet_id) SELECT i, i FROM n"
        )
        database.run(
            "INSERT INTO sightings (person, camera, stored_at, start_at, end_at) "
            "SELECT number, 'yard', 0, number, number + 100 FROM people WHERE number > 4"
        )
    statements = []
    database._sqlite.set_trace_callback(statements.append)
    page = page_of(database, Filter(camera="yard"), limit=5, offset=20)
    assert (page.total, [own.number for own in page.people]) == (9996, [*range(9980, 9975, -1)])
    assert len(statements) < 30
    statements.clear()
    page_of(database, Filter(camera="yard"), limit=5, offset=5000)  # for which everyone is sorted
    plans = [row[3] for own in statements[:2] for row in database.run(f"EXPLAIN QUERY PLAN {own}")]
    assert all("COVERING INDEX by_person" in plan for plan in plans if "sightings" in plan)

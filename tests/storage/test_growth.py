"""What a user does to a few people must cost no more in a large gallery. Work is counted."""

from collections import Counter

import pytest

from fedprompt.identity.results import Filter
from fedprompt.identity.service import IdentityService
from fedprompt.identity.store import directory
from tests.support.crowded import REGULARS, crowd

SIZES = 3000, 30_000
VISITOR = REGULARS + 1

ON_VISITORS = {
    "forgetting": lambda service: service.forget(VISITOR),
    "merging": lambda service: service.merge(VISITOR + 2, VISITOR + 3),
    "a person's page": lambda service: service.profile(VISITOR + 4, limit=200),
    "settling a doubt": lambda service: service.settle_doubt(REGULARS + 9, is_same=False),
    "the last visitor": lambda service: service.page_of_people(Filter(), limit=1, offset=1),
}


def crowded(path, sightings):
    """Give a gallery in which an event of each sighting waits for its receiver."""
    service = IdentityService(path)
    crowd(service._database, sightings)
    service._database.run(
        "INSERT INTO outbox (stored_at, fleet_id, sighting, body) "
        "SELECT stored_at, fleet_id, key, '{}' FROM sightings JOIN people ON number = person"
    )
    return service


@pytest.fixture(scope="module")
def galleries(tmp_path_factory):
    return [crowded(tmp_path_factory.mktemp("growth") / "gallery", size) for size in SIZES]


def work_of(action, service, monkeypatch):
    """Count the steps of SQLite's virtual machine, and the rows that Python is given."""
    work, database = Counter(), service._database
    run = database.run

    def counted(*statement):
        rows = run(*statement)
        work["rows"] += len(rows)
        return rows

    with monkeypatch.context() as patch:
        patch.setattr(database, "run", counted)
        database._sqlite.set_progress_handler(lambda: work.update(steps=10), 10)
        assert action(service)
        database._sqlite.set_progress_handler(None, 0)
    return work


@pytest.mark.parametrize("feature", ON_VISITORS)
def test_ten_times_the_gallery_is_no_more_work(feature, galleries, monkeypatch):
    small, large = (work_of(ON_VISITORS[feature], own, monkeypatch) for own in galleries)
    assert 0 < large["steps"] < 1.2 * small["steps"]
    assert large["rows"] < 1.2 * small["rows"]


def test_doubts_about_regulars_read_their_history_only_in_an_index(galleries, monkeypatch):
    def listing(service):
        doubts = service.most_doubtful(20)
        return len(doubts) == 20 and doubts[0].first.person.number <= REGULARS

    small, large = (work_of(listing, own, monkeypatch) for own in galleries)
    assert large["rows"] < 1.2 * small["rows"]
    assert large["steps"] - small["steps"] < 3 * (SIZES[1] - SIZES[0])


@pytest.mark.parametrize(("limit", "offset"), [(1, 0), (50, 70), (200, 500)])
@pytest.mark.parametrize("wanted", [Filter(), Filter(camera="cam1", named=False)])
def test_the_newest_people_are_those_that_sorting_everyone_gives(
    wanted, limit, offset, tmp_path, monkeypatch
):
    service = crowded(tmp_path / "gallery", SIZES[0])
    lingering = "UPDATE sightings SET end_at = end_at + 1e6 WHERE person = ? AND camera = 'cam3'"
    service._database.run(lingering, VISITOR)  # who came first, and is still there
    quick = service.page_of_people(wanted, limit=limit, offset=offset)
    monkeypatch.setattr(directory, "_MOST_TO_WALK_BACK", 0)
    assert quick == service.page_of_people(wanted, limit=limit, offset=offset)
    assert offset or quick.people[0].number == VISITOR

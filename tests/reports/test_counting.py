"""What a report counts, from sightings and from the tallies that they leave."""

import random
import time
from dataclasses import asdict
from datetime import datetime, timedelta

import pytest

from fedprompt import FedPromptError
from fedprompt.analytics.text import report_as_text
from fedprompt.identity.people import corrections, forgetting
from fedprompt.identity.store.passages import store_passages
from fedprompt.protocol.tracks import Passage
from tests.reports.site import NINE, Site, at

DAY = 86_400


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def shop(site):
    """Ana comes on Monday twice and on Tuesday, Ben on Monday, and Cem works there."""
    site.see("ana", "door", NINE, 10, ("in", "gate", 5, 0))
    site.see("ana", "till", NINE + 30, 70, ("stay", "queue", 10, 40))
    site.see("ana", "door", NINE + 110, 10, ("out", "gate", 5, 0))
    site.see("ana", "door", NINE + 7200, 20)
    site.see("ana", "door", NINE + DAY, 30)
    site.see("ben", "door", NINE + 60, 20, ("in", "gate", 5, 0))
    site.see("ben", "till", NINE + 120, 20, ("stay", "queue", 0, 20))
    site.see("cem", "till", NINE - 1800, 7200, ("stay", "queue", 0, 600))
    site.service.change(site.number("cem"), {"is_staff": True})
    return site


def totals(report):
    return report.people, report.visits, report.returning


def rows(table):
    return [tuple(asdict(row).values()) for row in table]


def test_every_figure_of_a_small_shop(shop):
    report = shop.report(staff=False)
    assert totals(report) == (2, 4, 1)
    assert (report.median_dwell_s, report.mean_dwell_s) == (55, 62.5)
    assert rows(report.days) == [
        ("2025-03-03", 2, 3, 1, 80, False),
        ("2025-03-04", 1, 1, 1, 30, False),
    ]
    assert rows(report.cameras) == [
        ("door", 4, 5, 20, 18, 90, 4, 3),
        ("till", 2, 2, 45, 45, 90, 0, 1),
    ]
    assert rows(report.zones) == [("till", 2, 2, 30, 30, 60, "queue")]
    assert rows(report.lines) == [("door", "gate", 2, 1)]
    assert rows(report.routes) == [("door", "till", 2, 30), ("till", "door", 1, 10)]
    assert len(report.hours) == 48
    assert rows(report.hours)[9] == ("2025-03-03T09:00:00+01:00", 2, 2, round(200 / 3600, 3), 2)


def test_staff_count_unless_they_are_left_out(shop):
    report = shop.report()
    assert totals(report) == (3, 5, 1)
    assert [(own.mean_occupancy, own.peak_occupancy) for own in report.hours[8:11]] == [
        *((0.5, 1), (1.056, 3), (0.5, 1))
    ]
    assert report.zones[0].stays == 3


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("2025-03-03", "2025-03-03", (3, 4, 1)),
        ("2025-03-04", None, (1, 1, 1)),
        (None, "2025-03-03 09:00", (1, 1, 0)),
        ("2025-03-03 09:30", "2025-03-03T09:00Z", (1, 0, 0)),  # Cem had come before it began
        ("2025-03-03T08:00:00 00:00", "2025/3/3 24:00", (3, 3, 1)),  # a + as a URL leaves it
        (str(int(NINE + DAY)), "now", (1, 1, 1)),
        ("7d", None, (0, 0, 0)),
        ("Yesterday", "", (0, 0, 0)),
    ],
)
def test_periods(shop, since, until, expected):
    assert totals(shop.report(since, until)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "03/04/2025"}, "Cannot read since '03/04/2025'.*2026-03-01"),
        ({"until": "2025-02-30"}, "Cannot read until"),
        ({"since": "2025-03-04", "until": "2025-03-02"}, "Swap them"),
        ({"timezone": "berlin"}, "Did you mean 'Europe/Berlin'"),
        ({"visit_gap": "10"}, "a unit"),
    ],
)
def test_what_cannot_be_read_is_named(site, options, message):
    with pytest.raises(FedPromptError, match=message):
        site.report(**options)


def test_the_visit_gap_divides_visits(shop):
    assert totals(shop.report(visit_gap="3h", staff=False)) == (2, 3, 1)
    assert totals(shop.report(visit_gap="30s", staff=False)) == (2, 5, 2)


def test_a_short_break_is_one_stay_but_no_time_in_the_zone(site):
    site.see("ana", "door", NINE, 10, ("stay", "mat", 2, 8))
    site.see("ana", "door", NINE + 14, 6, ("stay", "mat", 0, 3))
    report = site.report()
    assert (report.cameras[0].stays, report.cameras[0].median_dwell_s) == (1, 20)
    assert (report.zones[0].stays, report.zones[0].median_dwell_s) == (1, 11)


def test_enrolments_and_other_devices_are_no_visits(site):
    site.see("ana", None, NINE, 0)
    site.see("ben", "door", NINE, 10, device="annex")
    assert totals(site.report()) == (0, 0, 0)


def test_counts_follow_merges_and_erasures(shop):
    shop.see("dan", "door", NINE + 150, 10, ("out", "gate", 5, 0))
    assert totals(shop.report(staff=False)) == (3, 5, 1)
    corrections.merge(shop.database, shop.number("dan"), shop.number("ben"))
    assert totals(shop.report(staff=False)) == (2, 4, 1)
    assert rows(shop.report().lines) == [("door", "gate", 2, 2)]
    assert rows(shop.report().routes)[1][:3] == ("till", "door", 2)
    forgetting.forget(shop.database, shop.number("ana"))
    assert totals(shop.report(staff=False)) == (1, 1, 0)
    assert rows(shop.report().lines) == [("door", "gate", 1, 1)]


def test_a_track_without_a_person_counts_at_lines_only(site):
    store_passages(site.database, None, [Passage("in", "door", "gate", NINE + 900, NINE + 900)])
    assert rows(site.report("2025-03-03 09:10").lines) == [("door", "gate", 1, 0)]
    assert not site.report("2025-03-03 09:20").lines
    site.expire()
    assert rows(site.report().lines) == [("door", "gate", 1, 0)]
    assert not site.database.run("SELECT * FROM unmatched_passages")
    assert site.report().people == 0


@pytest.mark.parametrize("has_expired", [False, True])
@pytest.mark.parametrize(
    ("zone", "day", "starts"),
    [
        ("Europe/Berlin", "2025-03-30", ["00:00+01:00", "01:00+01:00", "03:00+02:00"]),
        (
            "Europe/Berlin",
            "2025-10-26",
            ["00:00+02:00", "01:00+02:00", "02:00+02:00", "02:00+01:00"],
        ),
        ("America/Santiago", "2025-09-07", ["01:00-03:00", "02:00-03:00"]),  # it has no midnight
        ("Asia/Kathmandu", "2025-06-01", ["00:00+05:45", "01:00+05:45"]),
        ("Australia/Lord_Howe", "2025-10-05", ["00:00+10:30", "01:00+10:30", "02:30+11:00"]),
    ],
)
def test_hours_are_those_of_the_sites_clocks(tmp_path, zone, day, starts, has_expired):
    site = Site(tmp_path, zone)
    moments = [at(f"{day}T{start}") for start in starts]
    site.see("eve", "door", moments[0] - 60, 30)
    for number, moment in enumerate(moments):
        site.see(f"person {number}", "door", moment + 60, 180)
    if has_expired:
        site.expire()
    report = site.report(day, day)
    assert report.people == len(starts)
    busy = [hour for hour in report.hours if hour.present]
    assert [hour.start[11:16] + hour.start[19:] for hour in busy] == starts
    assert {hour.visits for hour in busy} == {1}
    assert len(report.hours) == {"03-30": 23, "10-26": 25, "09-07": 23}.get(day[5:], 24)


def test_what_outlives_retention_has_no_identity(shop):
    shop.database.rename(shop.database.get_or_create_person("ana"), "Ana Álvarez")
    shop.expire()
    report = shop.report(staff=False)
    assert totals(report) == (2, 4, 1)
    assert report.tallied_until == "2025-03-04T10:00:00+01:00"
    for table in ("people", "sightings", "passages"):
        assert not shop.database.run(f"SELECT * FROM {table}")
    assert "Álvarez".encode() not in shop.database.path.read_bytes()


def test_a_period_takes_tallied_hours_whole_and_says_so(shop):
    shop.expire(NINE + 3600)
    report = shop.report("2025-03-03 09:20", "2025-03-03 11:20", staff=False)
    assert (report.since[11:16], report.until[11:16]) == ("09:00", "11:20")
    assert totals(report) == (2, 3, 1)


def crowd(site, rng):
    """Three days, with visits over midnight. Gives the spans of each person's visits."""
    visits = {}
    for who in map(str, range(25)):
        clock = NINE + rng.uniform(0, DAY)
        for _ in range(rng.randint(1, 4)):
            start = clock
            for _ in range(rng.randint(1, 4)):
                seconds = rng.choice([rng.uniform(5, 60), rng.uniform(60, 9000)])
                passages = [
                    ("stay", "mat", 1, seconds / 2),
                    (rng.choice(["in", "out"]), "gate", 2, 0),
                ]
                site.see(who, rng.choice("abc"), clock, seconds, *passages[: rng.randint(0, 2)])
                end = clock + seconds
                clock = end + rng.uniform(1, 500)
            visits.setdefault(who, []).append((start, end))
            clock = end + rng.uniform(700, DAY / 2)
        if rng.random() < 0.2:
            site.service.change(site.number(who), {"is_staff": True})
    return visits


@pytest.mark.parametrize("seed", range(3))
def test_any_period_agrees_with_plain_counting(site, seed):
    rng = random.Random(seed)
    visits = crowd(site, rng)
    for _ in range(10):
        since, until = sorted(int(NINE + rng.uniform(0, 2 * DAY)) for _ in range(2))
        report = site.report(str(since), str(until))
        within = [
            [(n, a) for n, (a, b) in enumerate(own) if a < until and b > since]
            for own in visits.values()
        ]
        assert report.people == sum(map(bool, within))
        assert report.visits == sum(start >= since for own in within for _, start in own)
        assert report.returning == sum(own[-1][0] > 0 for own in within if own)
        spans = [span for own in visits.values() for span in own]
        for hour in report.hours:
            first, last = max(at(hour.start), since), min(at(hour.start) + 3600, until)
            moments = [first, *(a for a, _ in spans if first <= a < last)]
            assert hour.peak_occupancy == max(sum(a <= t < b for a, b in spans) for t in moments)
            seconds = sum(max(min(b, last) - max(a, first), 0) for a, b in spans)
            assert hour.mean_occupancy == pytest.approx(seconds / (last - first), abs=1e-3)


def figures(report):
    """Each under its path."""
    whole = asdict(report) | {"tallied_until": None, "notes": ()}
    tables = {key: whole.pop(key) for key in list(whole) if isinstance(whole[key], list)}
    for table, own in tables.items():
        whole |= {f"{table} {n} {k}": v for n, row in enumerate(own) for k, v in row.items()}
    return whole


@pytest.mark.parametrize("seed", range(3))
def test_expiry_at_any_moment_changes_nothing_but_medians_a_little(site, seed):
    rng = random.Random(seed)
    crowd(site, rng)
    periods = [(None, None), ("2025-03-04", "2025-03-04"), ("2025-03-03 22:00", "2025-03-04 14:00")]

    def reports():
        return [
            figures(site.report(*own, staff=staff)) for own in periods for staff in (True, False)
        ]

    expected = reports()
    for moment in [*sorted(NINE + rng.uniform(0, 2 * DAY) for _ in range(5)), float("inf")]:
        site.expire(moment)
        for found, before in zip(reports(), expected, strict=True):
            assert found.keys() == before.keys()
            for key, value in before.items():
                slack = (
                    {"rel": 0.1}
                    if "median" in key and value
                    else {"abs": 0.11 if "_s" in key else 0.0011}
                )
                assert found[key] == pytest.approx(value, **slack), key
    assert not site.database.people()


def test_a_period_is_empty_only_if_nothing_at_all_was_counted(site):
    site.service.note_cameras(["door"])
    site.service.note_shapes("door", ["mat"], ["gate", "hatch"], "1")
    site.service.note_shapes("removed", [], ["old"], "1")
    site.see("ana", "door", at("2025-03-03T23:50+01:00"), 1200)
    store_passages(site.database, None, [Passage("in", "door", "gate", *[NINE + 2 * DAY] * 2)])
    past_midnight, only_a_line, nothing = (
        site.report(day, day) for day in ("2025-03-04", "2025-03-05", "2025-03-06")
    )
    assert [own.is_empty for own in (past_midnight, only_a_line, nothing)] == [False, False, True]
    assert not only_a_line.notes and "Nobody was seen" in nothing.notes[0]
    assert rows(only_a_line.lines) == [("door", "gate", 1, 0), ("door", "hatch", 0, 0)]
    assert [(own.zone, own.visits) for own in nothing.zones] == [("mat", 0)]


def test_a_day_that_is_cut_says_so_and_whole_days_can_be_asked_for(shop):
    assert [day.is_partial for day in shop.report("2025-03-03 09:30").days] == [True, False]
    shop.see("ana", "door", time.time() - 1, 1)
    week = shop.report("today-6d")
    today = datetime.fromisoformat(shop.report("today").since)
    assert week.since.startswith(f"{today - timedelta(6):%Y-%m-%d}T00:00:00")
    assert week.days[-1].is_partial


def test_a_route_between_overlapping_views_is_printed_with_no_time(site):
    site.see("ana", "door", NINE, 30)
    site.see("ana", "till", NINE + 10, 30)
    assert report_as_text(site.report()).split()[-4:] == ["door", "till", "1", "overlap"]

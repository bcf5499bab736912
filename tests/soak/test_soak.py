"""A device, an aggregator and Mosquitto through simulated days of synthetic traffic and faults.

`make soak` sets SOAK_DAYS to 30. SOAK_SEED chooses the schedule.
"""

import os
import random
import time
from contextlib import ExitStack, closing
from statistics import median

import pytest

from tests.soak.installation import Installation, Usage
from tests.soak.simulated_time import SimulatedTime
from tests.soak.soak import HOUR_S, KILLS, OTHER_FAULTS, Soak
from tests.soak.surroundings import Surroundings
from tests.support.small_disk import NoSmallDiskError, SmallDisk

pytestmark = pytest.mark.real

DAYS = int(os.environ.get("SOAK_DAYS", "0"))
SEED = int(os.environ.get("SOAK_SEED", "0"))

WEEK = 7
LAST_DAYS = 4
SHORT = [["swap", "restart_on_full_disk"], ["clock_forward", "kill"], ["stall", "broker_outage"]]
# By how much the median of the last days may exceed that of the days after the first week.
ALLOWED = Usage(memory_mb=10, files=2, threads=2, disk_kb=400)


def schedule_of(days):
    """A kill would hide a leak, so kills are in the first week and the last days."""
    rng = random.Random(SEED)
    schedule = [[] for _ in range(days)]
    for start in range(0, days, len(OTHER_FAULTS)):
        shuffled = rng.sample(OTHER_FAULTS, len(OTHER_FAULTS))
        for faults, fault in zip(schedule[start:], shuffled, strict=False):
            faults.append(fault)
    for span in (range(WEEK - 1), range(days - LAST_DAYS, days)):
        for day, kill in zip(rng.sample(span, len(KILLS)), KILLS, strict=True):
            schedule[day].append(kill)
    return schedule


@pytest.fixture
def soak(bundle, mosquitto, programs, tmp_path):
    hours = 84 if DAYS else 36  # half a day from any check
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(SmallDisk(tmp_path / "disk", 32))
        except NoSmallDiskError as error:
            (pytest.fail if DAYS else pytest.skip)(str(error))
        around = stack.enter_context(Surroundings())
        clocks = SimulatedTime(tmp_path / "clocks")
        site = Installation(
            tmp_path, bundle, disk, mosquitto, programs, around, clocks, f"{hours}h"
        )
        stack.enter_context(closing(site.api))
        stack.callback(site.kill_device)
        site.start_aggregator()
        site.start_device()
        soak = Soak(site, around, mosquitto, disk, clocks, hours * HOUR_S, SEED)
        soak.await_calm()
        yield soak


def check_the_end(soak):
    assert soak.check_retention() and soak.forgotten and soak.staff
    assert "Traceback" not in soak.site.log + soak.site.aggregator.output


def test_three_days(soak):
    for faults in SHORT:
        soak.day(faults, visits=1)
    check_the_end(soak)


@pytest.mark.skipif(not DAYS, reason="run it with `make soak`")
def test_a_month(soak):
    assert DAYS >= 3 * WEEK, "SOAK_DAYS must be 21 or more, to see what is flat."
    began, usages = time.monotonic(), []
    for day, faults in enumerate(schedule_of(DAYS), 1):
        soak.day(faults, visits=2)
        usages.append(soak.site.usage())
        held = "; ".join(
            f"{name} {own.memory_mb:.0f} MB, {own.files} files, {own.threads} threads, "
            f"{own.disk_kb:.0f} kB"
            for name, own in usages[-1].items()
        )
        print(f"\n{time.monotonic() - began:4.0f} s, day {day}, {' '.join(faults)}: {held}", end="")
    check_the_end(soak)
    print(
        f"\n{len(soak.accepted)} events, {len(soak.stored)} sightings, {len(soak.merged)} merges, "
        f"{len(soak.staff)} names and {len(soak.forgotten)} erasures were checked"
    )
    unkilled = usages[WEEK:-LAST_DAYS]
    for name in usages[0]:
        for field, allowed in ALLOWED._asdict().items():
            values = [getattr(usage[name], field) for usage in unkilled]
            assert median(values[-5:]) <= median(values[:5]) + allowed, (name, field, values)

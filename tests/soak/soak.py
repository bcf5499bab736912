"""Days in the life of an installation: visitors, an operator, faults, and what must hold."""

import random
import time

from tests.soak.surroundings import CAMERAS, STALLS, jpeg_of
from tests.support.scenes import PEOPLE

HOUR_S = 3600
DAY_S = 86_400

KILLS = ("kill", "kill_aggregator", "restart_on_full_disk", "boot_in_1970")
OTHER_FAULTS = ("full_disk", "clock_forward", "clock_back", "stall", "broker_outage", "swap")

_VISITORS = range(30)
_ENROLLED = range(30, 40)
_ENROLLED_AT_ONCE = 3


class Soak:
    """It keeps its own record of all that the device acknowledged."""

    def __init__(self, site, surroundings, broker, disk, clocks, retention_s, seed):
        self.site = site
        self.surroundings = surroundings
        self.broker = broker
        self.disk = disk
        self.clocks = clocks
        self.retention_s = retention_s
        self.random = random.Random(seed)
        self.accepted = {}  # events' ids, with the true time
        self.stored = {}  # sightings' keys, with the true time
        self.enrolled = {}  # names by number
        self.staff = {}  # names, with the true time
        self.merged = []  # two numbers, and the true time
        self.forgotten = {}  # names by number
        self.names_given = 0

    def day(self, faults, visits):
        for _ in range(visits):
            self.visit()
        self.enrol()
        self.correct()
        for fault in faults:
            getattr(self, fault)()
            self.await_calm()
        while len(self.enrolled) > _ENROLLED_AT_ONCE:
            self.forget()
        self.check_nothing_is_lost()
        self.clocks.skip(DAY_S)
        self.check_retention()
        self.await_calm()

    # What people do.

    def visit(self, cameras=CAMERAS):
        """Some come to each camera, stay until they have ids, and leave."""
        site, count = self.site, self._new_events()
        crowd = self._show_crowd(cameras)
        site.until(lambda: count("identified") >= crowd)
        self._clear()
        site.until(lambda: count("left") >= count("identified"))
        self._take_note()

    def enrol(self):
        name = self._new_name()
        picture = jpeg_of(PEOPLE[_ENROLLED[self.names_given // 2 % len(_ENROLLED)]])
        answer = self.site.api.post("/v1/people", params={"name": name}, content=picture)
        self.enrolled[answer.raise_for_status().json()["number"]] = name

    def correct(self):
        """Two of today's people who were never together are merged, named, and marked as staff."""
        today = ", ".join(str(key) for key, at in self.stored.items() if self._age_s(at) < HOUR_S)
        rows = self.site.query(
            "SELECT DISTINCT person FROM sightings JOIN people ON person = number "
            f"WHERE key IN ({today}) AND name IS NULL ORDER BY 1"
        )
        numbers, name = [number for (number,) in rows], self._new_name()
        self.random.shuffle(numbers)
        if not numbers:
            return
        for other in numbers[1:]:
            answer = self.site.api.post(f"/v1/people/{other}/merge", json={"into": numbers[0]})
            assert answer.status_code < 500, answer.text
            if answer.is_success:
                self.merged.append((other, numbers[0], self.clocks.true()))
                break
        if self._person(numbers[0])["name"] is None:
            changes = {"name": name, "is_staff": True}
            self.site.api.patch(f"/v1/people/{numbers[0]}", json=changes).raise_for_status()
            self.staff[name] = self.clocks.true()

    def forget(self):
        self._await_delivery()  # or it would rightly take their events from the outbox
        number = next(iter(self.enrolled))
        theirs = f"SELECT key FROM sightings WHERE person = {number}"
        for (key,) in self.site.query(theirs):
            self.stored.pop(key, None)
        self.merged = [one for one in self.merged if self._leads_to(one[1]) not in (None, number)]
        self.site.api.delete(f"/v1/people/{number}").raise_for_status()
        self.forgotten[number] = self.enrolled.pop(number)

    # The faults. Each is over when it returns.

    def kill(self):
        """With events waiting in the outbox, and people in view."""
        self.surroundings.takes_events = False
        self.visit()
        self._show_crowd(CAMERAS)
        time.sleep(self.random.uniform(0, 1))
        self._restart()
        self.surroundings.takes_events = True

    def kill_aggregator(self):
        self.site.kill_aggregator()
        self.site.start_aggregator()
        self.site.aggregator.wait_for("Connected to the broker")

    def full_disk(self, restarts=False):
        self.enrol()
        self._await_delivery()
        self.disk.fill()
        if restarts:
            self._restart()
        count = self._new_events()
        crowd = self._show_crowd(CAMERAS)
        self.site.until(lambda: sum(len(own["tracks"]) for own in self._cameras()) == crowd)
        time.sleep(1)  # for their ids, which only known people get
        self._await_problem("free space")
        self._clear()
        self.site.until(lambda: count("left") >= crowd)  # or the next crowd may continue a track
        self.forget()
        self.disk.free()
        self.await_calm()
        self.visit()

    def restart_on_full_disk(self):
        self.full_disk(restarts=True)

    def boot_in_1970(self):
        self.site.kill_device()
        self.clocks.reboot(off_s=HOUR_S)
        self.site.start_device()
        self._await_problem("1970")
        self.visit()
        self.clocks.set_clock()
        self.site.until(lambda: not self.site.query("SELECT 1 FROM sightings WHERE end_at < 1e9"))
        self.clocks.skip(HOUR_S / 4)

    def clock_forward(self):
        self._step_clock(self.random.uniform(10, 4000) * DAY_S, "set forward")

    def clock_back(self):
        self._step_clock(-self.random.uniform(0.1, 400) * DAY_S, "set back")

    def stall(self):
        stalled, other = self.random.sample(CAMERAS, 2)
        self.surroundings.stalled.add(stalled)
        self.visit([other])
        self._await_problem(f"source {stalled}")
        self.surroundings.stalled.clear()

    def broker_outage(self):
        self.broker.stop()
        self.surroundings.takes_events = False
        self.visit()
        self.surroundings.takes_events = True
        self.broker.start()

    def swap(self):
        reached = self.site.close_a_round(self.random.uniform(-0.1, 0.1))
        self.site.until(lambda: self.site.health()["round"] == reached)

    # What must hold.

    def await_calm(self):
        site = self.site
        site.until(lambda: (health := site.health())["healthy"] and not health["gallery_is_behind"])
        site.until(self._cameras_are_empty)

    def check_nothing_is_lost(self):
        site = self.site
        self._await_delivery()
        keys = {key for (key,) in site.query("SELECT key FROM sightings")}
        assert {key for key, at in self.stored.items() if self._is_young(at)} <= keys
        names = {person["number"]: person["name"] for person in site.api.get("/v1/people").json()}
        assert self.enrolled.items() <= names.items()
        staff = {name for (name,) in site.query("SELECT name FROM people WHERE is_staff")}
        assert {name for name, at in self.staff.items() if self._is_young(at)} <= staff
        for first, second, at in self.merged:
            if self._is_young(at):
                assert self._leads_to(first) == self._leads_to(second) is not None
        state = site.bytes_of_state()
        for number, name in self.forgotten.items():
            assert self._leads_to(number) is None and name.encode() not in state
        assert site.query("PRAGMA integrity_check") == [("ok",)]

    def check_retention(self):
        site = self.site
        keys = {key for key, at in self.stored.items() if self._age_s(at) > self.retention_s}
        ids = {key for key, at in self.accepted.items() if self._age_s(at) > self.retention_s}
        site.until(
            lambda: keys.isdisjoint(key for (key,) in site.query("SELECT key FROM sightings"))
        )
        site.until(lambda: ids.isdisjoint(event["id"] for event in site.events_on_file()))
        return len(keys)

    def _new_events(self):
        """A function that counts those of one kind from now on."""
        before = {event["id"] for event in self.site.events_on_file()}

        def count(kind):
            news = [event for event in self.site.events_on_file() if event["id"] not in before]
            return sum(event["event"] == kind for event in news)

        return count

    def _take_note(self):
        now = self.clocks.true()
        for event in self.site.events_on_file():
            self.accepted.setdefault(event["id"], now)
        for (key,) in self.site.query("SELECT key FROM sightings WHERE camera IS NOT NULL"):
            self.stored.setdefault(key, now)

    def _await_delivery(self):
        self._take_note()
        self.site.until(lambda: self.accepted.keys() <= self.surroundings.events.keys())

    def _await_problem(self, words):
        self.site.until(lambda: words in " ".join(self.site.health()["problems"]))

    def _cameras_are_empty(self):
        return all(camera["connected"] and not camera["tracks"] for camera in self._cameras())

    def _cameras(self):
        return self.site.api.get("/v1/cameras").json()

    def _step_clock(self, step_s, words):
        self.clocks.set_clock(self.clocks.wall() + step_s)
        self._await_problem(words)
        self.visit()
        self.clocks.set_clock()

    def _restart(self):
        self.site.kill_device()
        self._clear()
        self.site.start_device()
        self.site.until(self._cameras_are_empty)

    def _show_crowd(self, cameras):
        looks = self.random.sample(_VISITORS, STALLS * len(cameras))
        for turn, camera in enumerate(cameras):
            self.surroundings.show(camera, looks[turn :: len(cameras)])
        return len(looks)

    def _clear(self):
        for camera in CAMERAS:
            self.surroundings.show(camera, [])

    def _person(self, number):
        answer = self.site.api.get(f"/v1/people/{number}")
        return None if answer.status_code == 404 else answer.raise_for_status().json()

    def _leads_to(self, number):
        person = self._person(number)
        return person and person["number"]

    def _new_name(self):
        self.names_given += 1
        return f"Drawn figure {self.names_given:04}"

    def _age_s(self, at):
        return self.clocks.true() - at

    def _is_young(self, at):
        return self._age_s(at) < self.retention_s - HOUR_S

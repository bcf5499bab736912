"""Forgetting reaches every file that a gallery's people were written to, and nobody else."""

import json
import os
import re
from contextlib import closing
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fedprompt import FedPromptError
from fedprompt.cli import gallery as commands
from fedprompt.core.rotation import Rotation
from fedprompt.identity.store import expiry
from fedprompt.identity.store.connection import Connection
from fedprompt.identity.store.database import Database
from fedprompt.protocol.event_records import sent_record_of
from fedprompt.protocol.events import Identified, Track
from fedprompt.site.delivery.json_lines import JsonLinesSink
from tests.identity.conftest import Site
from tests.support.insides import database_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def identified(key, person):
    track = Track(number=1, key=key, frame=1, seconds=0, since=0, box=(0, 0, 1, 1), person=person)
    return Identified(camera="door", time=0, track=track)


def killed_at(statement, action):
    """Run it in another process, which dies at that statement of SQL, if it comes so far."""
    if not (child := os.fork()):
        statements, run = count(), Connection.run
        Connection.run = lambda *args: os._exit(0) if next(statements) == statement else run(*args)
        try:
            action()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


class Device:
    """A gallery with an events file, an outbox and a backup, and what each sighting should hold."""

    def __init__(self, embedder, folder):
        self.folder = folder
        self.site = Site(embedder, folder / "state/gallery.sqlite")
        self.backup = folder / "backups/people.sqlite"
        self.events = folder / "events.jsonl"
        self.crops = {}  # by sighting, of those that are not forgotten
        self.forgotten = []  # crops and names
        self._serial = count()
        self.start()

    def start(self):
        self.site.restart()
        self.service = self.site.gallery.service
        self.service.note_output("events", str(self.events))
        self.sink = JsonLinesSink(self.events, "door", self.service.is_forgotten)
        self.outbox = self.service.outbox(["hook"])

    def track(self, look, _):
        serial = next(self._serial)
        key = self.site.see(look % 4, f"camera {serial}", 100 * serial).key
        (self.crops[key],) = self.service.crops(key)
        self.tell_of(key)

    def tell_of(self, key):
        event = identified(key, database_of(self.site.gallery).sightings([key])[key].person)
        self.sink.write(event)
        record = sent_record_of(event, "door") | {"track": key}
        self.outbox.add(json.dumps(record), record["fleet_id"], key)
        self.outbox.store()

    def name(self, who, _):
        self.site.gallery.rename(self.person(who).number, f"Name-{next(self._serial)}-")
        self.tell_of(self.keys_of(self.person(who))[0])

    def merge(self, who, into):
        self.site.gallery.merge(self.person(who).number, self.person(into).number)

    def split(self, who, _):
        self.site.gallery.split(self.person(who).number, self.keys_of(self.person(who))[:1])

    def review(self, *_):
        self.site.gallery.settle()

    def rotate(self, *_):
        Rotation(self.events, self.service).set_aside()

    def back_up(self, *_):
        commands.backup(self.backup, None, self.site.path.parent)

    def kill_a_backup(self, statement, _):
        killed_at(3 * statement, self.back_up)
        self.start()

    def kill_a_restore(self, statement, _):
        """It is of a copy made just now, so nobody may be missing if it gets through."""
        self.back_up()
        killed_at(5 * statement, lambda: commands.restore(self.backup, None, self.site.path.parent))
        self.start()

    def kill_an_erasure(self, who, statement):
        """Whoever was not told that it is done asks again."""
        person = self.person(who)
        keys = self.keys_of(person)
        state = self.site.path.parent
        killed_at(statement, lambda: commands.forget(person.number, None, None, state, False))
        self.start()
        if self.service.person(person.number):
            self.service.forget(person.number)
        self.note_forgotten(person, keys)

    def forget(self, who, _):
        person = self.person(who)
        keys = self.keys_of(person)
        self.service.forget(person.number)
        self.note_forgotten(person, keys)

    def note_forgotten(self, person, keys):
        self.forgotten += [self.crops.pop(key) for key in keys]
        self.forgotten += [person.name.encode()] if person.name else []
        self.check()

    def person(self, who):
        if not (people := self.site.gallery.people()):
            raise FedPromptError("Nobody is there.")
        return people[who % len(people)]

    def keys_of(self, person):
        return [seen.key for seen in self.service.profile(person.number).sightings]

    def check(self):
        for file in (path for path in self.folder.rglob("*") if path.is_file()):
            content = file.read_bytes()
            assert not any(trace in content for trace in self.forgotten), file
        database = database_of(self.site.gallery)
        assert {seen.key for seen in database.where("TRUE")} == self.crops.keys()
        assert all(self.service.crops(key) == [crop] for key, crop in self.crops.items())
        waiting = {json.loads(body)["track"] for body in database.column("SELECT body FROM outbox")}
        assert waiting == self.crops.keys()
        lines = [line for part in self.folder.glob("events*") for line in part.open()]
        names = {json.loads(line)["name"] for line in lines}
        assert {person.name for person in self.site.gallery.people() if person.name} <= names


STEPS = ["track"] * 4 + ["name", "name", "merge", "split", "review", "rotate", "back_up"]
STEPS += ["kill_a_backup", "kill_a_restore", "kill_an_erasure", "forget", "forget"]


@settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 70), st.integers(0, 70)),
        min_size=12,
        max_size=24,
    )
)
def test_after_any_story_nothing_is_left_of_the_forgotten_and_all_of_the_others(
    new_site, embedder, tmp_path_factory, steps
):
    device = Device(embedder, tmp_path_factory.mktemp("story"))
    for step, *numbers in [*(("track", look, 0) for look in (0, 0, 1, 2)), *steps]:
        try:
            getattr(device, step)(*numbers)
        except FedPromptError as error:
            assert step in ("name", "merge", "split") or "Nobody is there" in str(error)
    device.check()


@pytest.fixture
def device(new_site, embedder, tmp_path):
    device = Device(embedder, tmp_path)
    for look in (0, 0, 1):
        device.track(look, None)
    device.name(0, None)
    return device


def test_the_answer_lists_what_was_erased_and_what_is_beyond_reach(device, command):
    state = f"--state {device.site.path.parent}"
    command(f"edge_runtime gallery backup here.sqlite {state}")
    command(f"edge_runtime gallery backup moved.sqlite {state}")
    (device.folder / "moved.sqlite").rename(device.folder / "elsewhere")
    command(f"edge_runtime gallery show 1 --crops saved {state}")
    command(f"edge_runtime gallery show 2 --crops saved {state}")
    device.service.note_output("receiver", "https://hook:443")
    answer = command(f"edge_runtime gallery forget 1 {state}")
    erased, beyond = answer.split("Beyond reach:")
    for words in ("2 sightings", "3 events", "1 line of", "2 saved crops", "here.sqlite"):
        assert words in erased
    assert "moved.sqlite" in beyond and "https://hook" in beyond and "saved" not in beyond
    assert len(list((device.folder / "saved").iterdir())) == 1


def test_saved_crops_are_erased_after_their_sightings_have_expired_too(device, command):
    state = f"--state {device.site.path.parent}"
    command(f"edge_runtime gallery show 2 --crops saved {state}")
    of_another = list((device.folder / "saved").iterdir())
    command(f"edge_runtime gallery show 1 --crops saved {state}")
    device.track(0, None)
    database = database_of(device.site.gallery)
    database.run("UPDATE sightings SET stored_at = 0 WHERE camera != 'camera 4'")
    erased, beyond = command(f"edge_runtime gallery forget 1 {state}").split("Beyond reach:")
    assert "1 sighting," in erased and "2 saved crops" in erased
    assert list((device.folder / "saved").iterdir()) == of_another
    assert "1 saved crop of expired sightings" in beyond


def test_a_restore_erases_by_sighting_whoever_had_it_in_the_backup(device):
    device.back_up()
    kept = device.backup.rename(device.folder.parent / f"{device.folder.name}.sqlite")
    device.split(0, None)
    device.forget(0, None)
    commands.restore(kept, None, device.site.path.parent)
    device.start()
    device.check()


def test_a_backup_never_replaces_another_gallery(device, new_site):
    other = new_site("other/gallery.sqlite")
    other.see(5, "door", 0)
    before = other.path.read_bytes()
    with pytest.raises(FedPromptError, match="is another gallery"):
        commands.backup(other.path, None, device.site.path.parent)
    assert other.path.read_bytes() == before


def test_another_gallerys_backup_in_the_same_place_is_left_alone(device, new_site):
    device.back_up()
    other = new_site("other/gallery.sqlite")
    other.gallery.rename(other.see(5, "door", 0).person.number, device.person(0).name)
    commands.backup(device.backup, None, other.path.parent)
    device.service.forget(1)
    with closing(Database(device.backup)) as backup:
        assert backup.with_names()


@pytest.mark.parametrize("name", ["A", 'Zoë "Z" \\', "Анна"])
def test_an_event_that_is_on_its_way_loses_the_name_too(device, name):
    person = device.site.gallery.rename(2, name)
    late = identified(device.keys_of(person)[0], person)
    device.sink.write(late)
    answers = iter([False, True])  # it is forgotten between the look and the write
    JsonLinesSink(device.events, "door", lambda _: next(answers)).write(late)
    assert {json.loads(line)["name"] for line in device.events.open()} == {None, "Name-3-"}
    device.service.forget(2)
    device.sink.write(late)
    assert json.loads(device.events.read_text().splitlines()[-1])["name"] is None


def test_over_the_limits_the_oldest_become_history_and_named_people_stay(site, monkeypatch):
    monkeypatch.setattr(expiry, "MAX_SIGHTINGS", 4)
    seen = [site.see(look, "door", 0) for look in range(8)]
    site.gallery.rename(seen[0].person.number, "Ana")
    site.gallery.service.expire()
    with_crops = [row for row, own in enumerate(seen) if site.gallery.crops(own)]
    assert with_crops == [0, 5, 6, 7] and len(site.gallery.people()) == 8
    assert site.gallery.problem is None

    monkeypatch.setattr(expiry, "MAX_HISTORY", 5)
    site.gallery.service.expire()
    assert site.gallery.people()[0].name == "Ana" and len(site.gallery.people()) == 6
    assert site.gallery.service.report().people == 8
    assert re.search("5 sightings at most.*--retention", site.gallery.problem)

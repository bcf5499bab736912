"""Restores, joins and full disks, one exchange at a time, with no broker and made-up vectors."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.core import uptime
from fedprompt.core.vectors import unit
from fedprompt.identity.service import LASTING, IdentityService, back_up, restore
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.sync import MAX_TRACKS, Batch, DeviceStatus, Report
from fedprompt.protocol.tracks import BARE, Embedding, MatchWith, Passage, TrackUpdate, new_key
from fedprompt.site.devices import Devices

WIDTH = 64
DAY_S = 86_400
LOOKS = unit(np.random.default_rng(0).standard_normal((100, WIDTH))).astype(np.float32)
STATUS = DeviceStatus(version="", engine="", fingerprint="f", serves=BARE, matching=BARE)


def opened(path):
    service = IdentityService(path)
    service._database.run("PRAGMA synchronous = OFF")
    service.match_with(MatchWith(fingerprint="f", prompts=BARE, content=None), LOOKS[-6:])
    return service


def track(look, end=None, **more):
    end = end or time.time()
    fields = {"key": new_key(), "embedding": Embedding(LOOKS[look], BARE, 8)} | more
    return TrackUpdate(camera="cam", start=end - 3, end=end, crops=(b"crop %d." % look,), **fields)


def crossing(at):
    return [Passage("in", "cam", "gate", at, at)]


def counts_of(service):
    report = service.report()
    return report.people, sum(line.crossed_in for line in report.lines)


class Pair:
    """A site and one device, either of which can be opened anew from another file."""

    def __init__(self, folder):
        self.folder = folder
        self.open_site("site")
        self.open_device("device")

    def open_site(self, name):
        self.site = opened(self.folder / name / "gallery")
        self.host = self.site.host("shop")
        self.devices = Devices(self.site, self.host, lambda: WIDTH)
        self.host.live_states = self.devices.states
        self.host.on_retired = self.devices.forget_retired
        self._last = None

    def open_device(self, name):
        self.path = self.folder / name / "gallery"
        self.device = opened(self.path)
        self._last = None

    def join(self, exchanges=6):
        self.device.join("shop")
        self.replica = self.device.replica(lambda _: None)
        self.sync(exchanges)

    def sync(self, exchanges=4):
        for _ in range(exchanges):
            last, self._last = self._last, None
            batch = self.replica.next_batch(0) if last and last.has_taken else Batch.unsent()
            site, heard_through = self.replica.acknowledged
            report = Report(
                gallery=self.replica.gallery,
                instance="i",
                status=STATUS,
                site=site,
                heard_through=heard_through,
                batch=batch,
                told_through=last.told_through if last else 0,
                erased_through=self.replica.erased_through,
            )
            self._last = self.devices.sync("door", report)
            self.replica.hear(self._last, batch)

    def see(self, *looks):
        for look in looks:
            self.replica.store(track(look))
            self.sync(2)

    def copy_of(self, name):
        """Make a backup that no erasure reaches, and restore it to a new folder."""
        back_up(self.folder / name / "gallery", self.folder / "backup")
        (self.folder / "copy").mkdir()
        restore(self.folder / "backup", self.folder / "copy/gallery")


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


@pytest.fixture
def skip_days(monkeypatch):
    def skip(days):
        before, wall = uptime.uptime_s, time.time
        monkeypatch.setattr(uptime, "uptime_s", lambda: before() + days * DAY_S)
        monkeypatch.setattr(time, "time", lambda: wall() + days * DAY_S)

    return skip


def test_a_device_that_is_restored_to_a_new_card_erases_again_and_loses_no_crossing(pair):
    pair.join()
    pair.see(0)
    pair.site.change(1, {"name": "Anastasia"})
    pair.sync()
    pair.copy_of("device")
    pair.site.forget(1)
    pair.see(*range(1, 8))
    pair.open_device("copy")
    assert b"Anastasia" in pair.path.read_bytes()
    pair.join()
    assert not any(trace in pair.path.read_bytes() for trace in (b"Anastasia", b"crop 0."))
    pair.device.store_passages(None, crossing(time.time()))
    pair.sync()
    assert counts_of(pair.site) == (7, 1)


def test_forgetting_someone_who_is_half_brought_reaches_the_rest(pair):
    seen = [pair.device.identify(track(look, 1e9 + look)) for look in range(MAX_TRACKS + 2)]
    pair.device.enrol("Ana", Embedding(LOOKS[0], BARE), [b"her picture"], seen[0].person.number)
    pair.join(3)
    assert pair.replica.waiting()
    pair.site.forget(pair.site.named("Ana").number)
    pair._last = None  # as after a break, so that the erasure comes before the next batch
    pair.sync()
    assert b"her picture" not in pair.path.read_bytes()
    assert len(pair.site.people()) == MAX_TRACKS + 1


def test_a_site_that_cannot_store_a_known_persons_track_does_not_acknowledge_it(pair):
    pair.join()
    pair.see(0)
    database = pair.site._database
    database.run(f"PRAGMA max_page_count = {database.one('PRAGMA page_count')}")
    with pytest.raises(FedPromptError):
        for turn in range(1, 100):
            pair.replica.store(track(0, time.time() - 10 * turn))
            pair.sync(2)
    database.run("PRAGMA max_page_count = 1000000")
    pair.sync()
    assert database.count("sightings") == pair.device._database.count("sightings") == turn + 1


def test_a_restored_site_gets_later_names_and_staff_marks_back(pair):
    pair.join()
    pair.see(0)
    pair.copy_of("site")
    pair.site.change(1, {"name": "Ana", "is_staff": True})
    pair.see(1)
    pair.open_site("copy")
    pair.sync(6)
    assert pair.site.profile(pair.site.named("Ana").number).is_staff


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_report_names_a_device_whose_tracks_it_may_lack(pair, monkeypatch, has_ended):
    def missing(until=None):
        return [note for note in pair.site.report(until=until).notes if "device door" in note]

    camera = CameraHealth(name="cam", connected=True, fps=1, dropped=0, ended=has_ended)
    monkeypatch.setitem(globals(), "STATUS", replace(STATUS, cameras=[camera]))
    pair.join()
    pair.see(0)
    assert not missing()
    pair.devices.everyone()[0].heard_at = -math.inf
    assert bool(missing()) != has_ended and not missing(until="1h")
    pair.site = opened(pair.folder / "site/gallery")  # as a command finds a site that is stopped
    assert bool(missing()) != has_ended
    pair.site.retire("door")
    assert not missing()


def test_a_retired_device_that_comes_back_still_erases(pair):
    pair.join()
    pair.see(0)
    pair.site.change(1, {"name": "Anastasia"})
    pair.sync()
    pair.devices.everyone()[0].heard_at = -math.inf
    pair.site.retire("door")
    pair.site.forget(1)
    pair.sync(6)
    assert b"Anastasia" not in pair.path.read_bytes() and pair.site.people() == []
    assert len(pair.device.unannounced_erasures("lines")) == 1


def test_counts_made_alone_between_two_joins_are_brought_once(pair, skip_days):
    def count_one(look):
        seen = pair.device.identify(track(look))
        pair.device.store_passages(seen.key, crossing(time.time()))
        skip_days(8)
        pair.device.expire()

    count_one(0)
    pair.device.gallery_id()
    pair.copy_of("device")
    pair.join()
    pair.open_device("copy")
    skip_days(1)
    count_one(1)
    pair.join()
    assert counts_of(pair.site) == (2, 2)


def test_a_late_track_keeps_its_age_and_gets_its_true_time(pair, skip_days):
    pair.join()
    seen_at = time.time()
    pair.replica.store(late := track(0, seen_at - 3 * DAY_S))  # by a clock that has since been set
    skip_days(6)
    pair.sync()
    assert pair.site.profile(1).last_seen == pytest.approx(seen_at, abs=30)
    skip_days(2)
    pair.site.expire()
    assert pair.site.person_of(late.key) is None


def test_a_resumed_recording_that_has_half_expired_keeps_its_counts_when_run_again(pair, skip_days):
    def run(looks, until_s):
        from_s = pair.device.begin_footage(7, from_start=False)
        for look in (look for look in looks if 1000 * look >= from_s):
            pair.device.identify(track(look, at := 1e9 + 1000 * look, key=1 + look, footage=7))
            pair.device.store_passages(1 + look, crossing(at))
        pair.device.note_progress(7, until_s, [])

    run(range(2), 1500)
    skip_days(5)
    run(range(6), math.inf)
    skip_days(3)
    pair.device.expire()
    run(range(6), math.inf)
    assert counts_of(pair.device) == (6, 6)


def test_a_backup_loses_someone_whom_it_has_under_an_id_that_has_expired(pair, skip_days):
    service, backup = pair.device, pair.folder / "backup"
    service.change(service.identify(track(0)).person.number, {"name": "Ana"})
    service.note_output("backup", str(backup))
    back_up(pair.path, backup)
    skip_days(8)
    service.expire()
    service.change(number := service.identify(track(1)).person.number, {"name": "Ana"})
    service.forget(number)
    assert b"crop 0." not in backup.read_bytes()


def test_the_event_of_an_erasure_waits_for_its_receiver_however_long(pair, skip_days):
    outbox = pair.device.outbox(["hook"])
    outbox.add("seen", None, None)
    outbox.add("forgotten", None, LASTING)
    outbox.store()
    skip_days(30)
    pair.device.expire()
    assert outbox.next_for("hook").body == "forgotten"

"""Output files through full disks, kills, restarts and weeks."""

import json
import os
import resource
import shutil
import time
from contextlib import contextmanager

import av
import numpy as np
import pytest

from fedprompt.core import uptime
from fedprompt.core.rotation import DAY_S, Rotation
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.events import annotated_video
from fedprompt.edge_runtime.events.file_outputs import FileOutputs
from fedprompt.edge_runtime.events.sink import SupervisedSink
from fedprompt.protocol.events import Connected, FrameTracked, Identified, Track
from fedprompt.protocol.tracks import Person
from fedprompt.site.delivery import line_file
from fedprompt.site.delivery.json_lines import JsonLinesSink
from fedprompt.site.delivery.line_file import LineFile
from tests.support.insides import database_of
from tests.support.stages import frame_of
from tests.support.waiting import wait_until

CONTAINERS = ["out.mp4", "out.mkv", "out.mov"]


@pytest.fixture
def files(gallery):
    return FileOutputs(gallery.service)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@contextmanager
def room_for(size):
    """The kernel cuts a write short at this size of file, and refuses the next, as a disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def show(sink, numbers, people=1):
    """Frames of noise, at 10 a second."""
    for number in numbers:
        pixels = np.random.default_rng(number).integers(256, size=(64, 96, 3), dtype=np.uint8)
        frame = frame_of(pixels, number)
        own = {"frame": number, "seconds": frame.seconds, "since": 0, "box": (1, 1, 20, 40)}
        tracks = [Track(number=n, person=Person(n + 1, "ab", None), **own) for n in range(people)]
        for track in tracks:
            sink.write(Identified(camera="a", time=frame.time, track=track))
        sink.write(FrameTracked(camera="a", time=frame.time, picture=frame, tracks=tuple(tracks)))


def frames_in(path):
    with av.open(str(path)) as video:
        return sum(1 for _ in video.decode(video=0))


def supervised(sink):
    worker = Supervisor().worker(sink.name)
    return SupervisedSink(sink, worker), worker


@pytest.mark.parametrize("kind", ["events", "MOT rows"])
def test_lines_wait_out_a_full_disk_and_none_is_torn(files, out, kind):
    path = out / "lines"
    own = JsonLinesSink(path) if kind == "events" else files.mot_sink(path, lambda: True)
    sink, worker = supervised(own)
    with room_for(50_001):
        show(sink, range(1, 101), people=30)
        assert f"Cannot write {path}" in worker.problem
        assert path.read_bytes().endswith(b"\n")
    show(sink, [101], people=0)
    assert not worker.problem
    sink.close()
    lines = path.read_text().splitlines()
    frames = [json.loads(own)["frame"] if kind == "events" else own.split(",")[0] for own in lines]
    assert list(map(int, frames)) == sorted([*range(1, 101)] * 30)


def test_what_waits_in_memory_is_bounded(out, monkeypatch, caplog):
    monkeypatch.setattr(line_file, "MAX_HELD_BYTES", 4)
    (out / "lines").mkdir()
    file = LineFile(out / "lines")
    for line in "abcde":
        with pytest.raises(Exception, match="Cannot write"):
            file.append(f"{line}\n")
    (out / "lines").rmdir()
    file.close()
    assert file.path.read_text() == "a\nb\n" and "lacks 3 lines" in caplog.text


def test_a_pipe_stays_open_between_lines(out):
    os.mkfifo(out / "pipe")
    reader = os.open(out / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    file = LineFile(out / "pipe")
    file.append("a\n")
    assert os.read(reader, 9) == b"a\n"
    with pytest.raises(BlockingIOError):  # and not the end of the file
        os.read(reader, 9)
    file.close()
    os.close(reader)


@pytest.mark.parametrize(
    ("left", "kept"), [('{"format_ver', []), ("\0\0", []), ("{}", ["{}"]), ("a note", ["a note"])]
)
def test_a_start_cuts_off_half_an_event_and_nothing_else(out, left, kept):
    (out / "events").write_text("{}\n" + left)
    JsonLinesSink(out / "events").write(Connected(camera="a", time=0, frame=1))
    *before, last = (out / "events").read_text().splitlines()
    assert before == ["{}", *kept] and json.loads(last)["event"] == "connected"


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_video_plays_as_a_kill_would_leave_it(files, out, name):
    sink = files.video_sink(out / name, lambda: False)
    for last in range(9, 46, 9):
        show(sink, range(last - 8, last + 1))
        assert frames_in(shutil.copy(out / name, out / f"killed-{name}")) >= last - 7
    sink.close()
    assert frames_in(out / name) == 45


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_video_outlives_a_full_disk_and_every_part_plays(files, out, name, monkeypatch):
    monkeypatch.setattr(annotated_video, "RETRY_S", 3600)
    sink, worker = supervised(own := files.video_sink(out / name, lambda: True))
    with room_for(50_000):
        show(sink, range(1, 61))
    assert f"Cannot write {out / name}" in worker.problem
    own._retry_at = 0
    show(sink, range(61, 81))
    assert not worker.problem
    sink.close()
    (earlier,) = set(out.iterdir()) - {out / name}
    assert frames_in(earlier) >= 5 and frames_in(out / name) == 20


def test_a_start_replaces_only_the_outputs_of_a_recording(gallery, out):
    for is_live in (False, False, True, True):
        files = FileOutputs(gallery.service)
        for make, name in ((files.video_sink, "a.mp4"), (files.mot_sink, "a.txt")):
            sink = make(out / name, lambda is_live=is_live: is_live)
            show(sink, range(1, 9))
            sink.close()
    assert [frames_in(path) for path in out.glob("*.mp4")] == [8] * 3
    assert [len(path.read_text().splitlines()) for path in out.glob("*.txt")] == [8] * 3


def test_parts_expire_by_the_gallerys_clock_and_other_files_stay(gallery, out, monkeypatch):
    def days_kept():
        return sorted(int(day) for path in out.glob("a*.txt") for day in path.read_text().split())

    (out / "a.mine.txt").touch()
    os.utime(out / "a.mine.txt", (0, 0))
    rotation, file = Rotation(out / "a.txt", gallery.service), LineFile(out / "a.txt")
    database_of(gallery).clock.check()
    began = uptime.uptime_s()
    for day in range(10):
        monkeypatch.setattr(uptime, "uptime_s", lambda day=day: began + day * DAY_S)
        rotation.tidy()
        file.append(f"{day}\n")
    assert days_kept() == [3, 4, 5, 6, 7, 8, 9] and file.path.read_text() == "9\n"
    monkeypatch.setattr(time, "time", lambda: 4e9)
    rotation.tidy()
    assert len(days_kept()) == 7 and (out / "a.mine.txt").exists()


def test_a_video_is_rotated_and_expires_while_its_camera_is_down(gallery, files, out):
    database_of(gallery).set("retention_s", 2)
    sink = files.video_sink(out / "a.mp4", lambda: True)
    show(sink, range(1, 9))
    with files.rotated(Supervisor()):
        wait_until(lambda: not any(path.stat().st_size for path in out.glob("a.mp4")))
        wait_until(lambda: len(list(out.iterdir())) == 1)
    show(sink, range(9, 13))
    sink.close()
    assert frames_in(out / "a.mp4") == 4

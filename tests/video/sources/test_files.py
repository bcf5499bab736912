"""Recordings and numbered pictures on a disk."""

import os
import threading
import time
from datetime import datetime, timezone

import av
import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources import decoding
from fedprompt.edge_runtime.video.sources.opening import check_source
from fedprompt.edge_runtime.video.sources.origin import Origin
from tests.support.clips import clip, frames_of, jpeg, position_of

MORNING = datetime(2025, 3, 1, 8, tzinfo=timezone.utc)
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def check(place):
    check_source(Origin(name="door", place=str(place)))


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"b_frames": 2}),
        ("a.mp4", FRAGMENTED),
        ("a.mkv", {"b_frames": 2}),
        ("a.ts", {"b_frames": 2}),
        ("a.flv", {}),
        ("a.avi", {"codec": "mjpeg"}),
    ],
)
def test_gaps_in_a_recording_are_kept(name, more, tmp_path, caplog):
    ticks = [*range(10), *range(3000, 3010)]
    frames = frames_of(clip(tmp_path / name, ticks, **more))
    assert [frame.seconds for frame in frames] == pytest.approx([tick / 10 for tick in ticks])
    assert [frame.number for frame in frames] == list(range(1, 21))
    assert not warnings_in(caplog)


@pytest.mark.parametrize("name", ["a.avi", "a.h264", "a: 100%d é.mkv"])
def test_frames_come_in_order_and_evenly_with_b_frames(name, tmp_path, caplog):
    frames = frames_of(clip(tmp_path / name, b_frames=2))
    assert [position_of(frame) for frame in frames] == list(range(30))
    assert [frame.seconds for frame in frames] == pytest.approx([n / 10 for n in range(30)])
    assert "64x48 h264, decoded in software" in caplog.text
    assert not warnings_in(caplog)


def test_time_goes_on_through_recordings_that_were_joined(tmp_path):
    path = clip(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes() * 2)
    assert [f.seconds for f in frames_of(path)] == pytest.approx([n / 10 for n in range(60)])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_start_is_read_from_the_file_unless_it_is_given(name, tmp_path):
    path = clip(tmp_path / name, tags={"creation_time": "2025-03-01T08:00:00Z"})
    assert frames_of(path)[10].time == MORNING.timestamp() + 1
    given = MORNING.replace(hour=9)
    assert frames_of(path, start=given)[10].time == given.timestamp() + 1


@pytest.mark.parametrize("created", ["1970-01-02T00:00:00Z", "2999-01-01T00:00:00Z", None])
def test_without_a_credible_start_a_recording_begins_now(created, tmp_path):
    path = clip(tmp_path / "a.mkv", tags={"creation_time": created} if created else {})
    before = time.time()
    assert before <= frames_of(path)[0].time <= time.time()


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", FRAGMENTED),
        ("a.mkv", {}),
        ("a.mkv", {"live": "1"}),
        ("a.ts", {}),
        ("a.flv", {}),
        ("a.avi", {}),
    ],
)
def test_a_truncated_file_is_read_as_far_as_it_goes(name, more, tmp_path, caplog):
    path = clip(tmp_path / name, range(50), **more)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    frames = frames_of(path)
    assert 20 <= len(frames) <= 30
    assert [position_of(frame) for frame in frames[:20]] == list(range(20))
    (warning,) = warnings_in(caplog)
    assert f"{path} is truncated" in warning and f"{len(frames)} frames" in warning


def test_a_file_is_read_past_damage(tmp_path, caplog):
    path = clip(tmp_path / "a.mp4", range(50))
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = b"\xff" * 3000
    path.write_bytes(data)
    last = frames_of(path)[-1]
    assert (position_of(last), last.seconds) == (49, pytest.approx(4.9))
    assert f"is damaged: {50 - last.number} of its frames" in warnings_in(caplog)[0]


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("a.mp4", lambda data: data[: len(data) // 2], "truncated, or still being written"),
        ("a.mp4", lambda data: b"", "Cannot open"),
        ("a.txt", lambda data: b"1,-1,20,8,32,64,0.9\n" * 200, "a.txt"),
        ("a.srt", lambda data: b"1\n00:00:01,000 --> 00:00:02,000\nHello\n", "holds no video"),
        ("%06d.jpg", lambda data: b"", "%06d.jpg"),
        ("a" * 300 + ".mp4", None, "Cannot open"),
        ("", None, "Cannot open"),
    ],
)
@pytest.mark.parametrize("attempt", [check, frames_of])
def test_what_is_no_video_fails_at_once(name, spoil, words, attempt, tmp_path):
    if spoil:
        (tmp_path / name).write_bytes(spoil(clip(tmp_path / "whole.mp4", range(3)).read_bytes()))
    with pytest.raises(FedPromptError, match=words):
        attempt(tmp_path / name)


def test_a_check_says_nothing_of_a_good_file(tmp_path, caplog):
    check(clip(tmp_path / "a.mp4"))
    assert not caplog.records


def test_a_check_leaves_a_pipe_whole(tmp_path):
    data = clip(tmp_path / "a.ts").read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    check(pipe)
    assert [position_of(frame) for frame in frames_of(pipe)] == list(range(30))


def write_pictures(folder, numbers):
    for position, number in enumerate(numbers):
        (folder / f"{number:06}.jpg").write_bytes(jpeg(position))
    return folder / "%06d.jpg"


@pytest.mark.parametrize("first", [0, 1, 500])
def test_pictures_may_start_at_any_number(first, tmp_path, caplog):
    frames = frames_of(write_pictures(tmp_path, range(first, first + 5)))
    assert [(f.number, position_of(f)) for f in frames] == [(n + 1, n) for n in range(5)]
    assert not warnings_in(caplog)


@pytest.mark.parametrize("missing", [3, 4, 9])
def test_a_missing_picture_is_named(missing, tmp_path, caplog):
    frames = frames_of(write_pictures(tmp_path, sorted({*range(1, 12)} - {missing})))
    assert len(frames) == missing - 1
    assert f"picture {missing} is missing" in warnings_in(caplog)[0]


def test_a_broken_picture_shifts_no_other(tmp_path, caplog):
    place = write_pictures(tmp_path, range(1, 6))
    (tmp_path / "000003.jpg").write_bytes(b"not a picture")
    assert [frame.number for frame in frames_of(place)] == [1, 2, 4, 5]
    assert "is damaged" in warnings_in(caplog)[0]


def test_a_decoder_that_the_machine_lacks_gives_way_to_software(tmp_path, caplog):
    lacking = "videotoolbox" if os.name == "nt" else "d3d11va"
    assert len(frames_of(clip(tmp_path / "a.mp4"), decoder=lacking)) == 30
    assert f"cannot decode with {lacking}" in warnings_in(caplog)[0]


def test_when_hardware_fails_midway_no_frame_is_lost_or_repeated(tmp_path, caplog, monkeypatch):
    decode = decoding.Decoder._decode

    def failing(decoder, packet):
        if decoder._hardware and decoder.reached_s > 1.5:
            raise decoding.HardwareError("a stand-in")
        return decode(decoder, packet)

    monkeypatch.setattr(decoding, "_can_decode", lambda kind: True)
    monkeypatch.setattr(decoding, "HWAccel", lambda *_, **__: None)
    monkeypatch.setattr(decoding.Decoder, "_decode", failing)
    frames = frames_of(clip(tmp_path / "a.mp4"), decoder="cuda")
    assert [(f.number, position_of(f)) for f in frames] == [(n + 1, n) for n in range(30)]
    assert warnings_in(caplog) == ["door: decoding with cuda fails (a stand-in). Using software."]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_the_sample_that_tries_a_device_can_be_decoded(codec):
    decoder = av.CodecContext.create(codec, "r")
    assert sum(len(decoder.decode(packet)) for packet in [*decoding._sample(codec), None]) == 1

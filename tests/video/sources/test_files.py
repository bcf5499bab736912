"""Recordings and numbered pictures on a disk."""

import os
import struct
import threading
import time
from datetime import datetime, timezone
from types import SimpleNamespace

import av
import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources import decoding, recording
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


def restamped(path, seconds_of):
    """Give each frame of an MPEG-TS file the time that its position maps to, in 33 bits."""
    data = bytearray(path.read_bytes())
    packets = (at for at in range(0, len(data), 188) if data[at + 1] & 0x40)
    payloads = (at + 4 + (data[at + 4] + 1) * bool(data[at + 3] & 0x20) for at in packets)
    headers = [at for at in payloads if data[at : at + 4] == b"\0\0\1\xe0"]
    for position, at in enumerate(headers):
        ticks = round(90_000 * seconds_of(position)) % 2**33
        parts = 0x21 | ticks >> 29 & 14, ticks >> 14 & 0xFFFE | 1, ticks << 1 & 0xFFFE | 1
        data[at + 9 : at + 14] = struct.pack(">BHH", *parts)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    "wild",
    [
        {12: 18_000},
        {12: 55},
        {12: 18_000, 13: 7, 14: 9_000},
        {position: 18_000 + position / 10 for position in range(5, 20)},
        dict.fromkeys(range(12, 17), 0),
        {0: 0},
        {29: 18_000},
    ],
)
def test_wild_timestamps_move_no_frame(wild, tmp_path, caplog):
    path = restamped(
        clip(tmp_path / "a.ts"), lambda position: wild.get(position, 50 + position / 10)
    )
    frames = frames_of(path)
    assert [position_of(frame) for frame in frames] == list(range(30))
    assert [frame.seconds for frame in frames] == pytest.approx([n / 10 for n in range(30)])
    (warning,) = warnings_in(caplog)
    assert f"{len(wild)} of its timestamps were wild" in warning


@pytest.mark.parametrize("ticks", [range(0, 500, 50), [*range(9), 400, *range(900, 909)]])
def test_lone_frames_keep_their_times_if_those_are_in_order(ticks, tmp_path):
    frames = frames_of(clip(tmp_path / "a.mkv", ticks))
    assert [frame.seconds for frame in frames] == pytest.approx([tick / 10 for tick in ticks])


def test_a_clock_that_wraps_is_no_fault(tmp_path, caplog):
    path = restamped(clip(tmp_path / "a.ts"), lambda position: position / 10 - 1.5)
    assert [f.seconds for f in frames_of(path)] == pytest.approx([n / 10 for n in range(30)])
    assert not warnings_in(caplog)


@pytest.mark.parametrize("name", ["a.mjpeg", "%06d.jpg"])
def test_a_rate_that_is_assumed_is_warned_of_and_can_be_given(name, tmp_path, caplog):
    write_pictures(tmp_path, range(1, 31))
    clip(tmp_path / "a.mjpeg", codec="mjpeg")
    assert frames_of(tmp_path / name, frame_rate=10)[20].seconds == pytest.approx(2)
    assert not warnings_in(caplog)
    assert frames_of(tmp_path / name)[25].seconds == pytest.approx(1)
    (warning,) = warnings_in(caplog)
    assert "25 a second is assumed" in warning and "frame-rate under [cameras.door]" in warning


def test_a_recorders_dav_file_begins_when_it_says_by_the_local_clock(tmp_path, caplog):
    with av.open(str(clip(tmp_path / "a.h264"))) as bare, (tmp_path / "a.dav").open("wb") as out:
        for number, packet in enumerate(packet for packet in bare.demux() if packet.size):
            date = 25 << 26 | 3 << 22 | 1 << 17 | 8 << 12 | 30 << 6 | number // 10
            stream = bytes([0x80, 0, 64 // 8, 48 // 8, 0x81, 0, 8, 10])  # size, H.264 and rate
            length = 24 + len(stream) + packet.size + 8
            kind = 0xFD if packet.is_keyframe else 0xFC
            header = struct.pack(
                "<4sB3xIIIHBx", b"DHAV", kind, number, length, date, 100 * number, 8
            )
            out.write(header + stream + bytes(packet) + struct.pack("<4sI", b"dhav", length))
    filmed = datetime.fromisoformat("2025-03-01T08:30:02").timestamp()
    assert frames_of(tmp_path / "a.dav")[20].time == pytest.approx(filmed)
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


def test_in_real_time_frames_wait_for_their_time_but_not_through_a_long_gap(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=2e9, time=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(recording, "time", clock)
    ticks = [*range(11), *range(6000, 6011)]
    path = clip(tmp_path / "a.mkv", ticks, tags={"creation_time": "2025-03-01T08:00:00Z"})
    frames_of(path)
    frames_of(path, real_time=True, start=MORNING)  # which it has to catch up with
    assert clock.now == 2e9
    assert frames_of(path, real_time=True)[10].time == 2e9 + 1
    assert clock.now - 2e9 == pytest.approx(2, abs=0.01)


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
    frames = frames_of(write_pictures(tmp_path, range(first, first + 5)), frame_rate=25)
    assert [(f.number, position_of(f)) for f in frames] == [(n + 1, n) for n in range(5)]
    assert not warnings_in(caplog)


@pytest.mark.parametrize("missing", [3, 4, 9])
def test_a_missing_picture_is_named_and_costs_no_other(missing, tmp_path, caplog):
    frames = frames_of(write_pictures(tmp_path, sorted({*range(1, 12)} - {missing})), frame_rate=25)
    assert [frame.number for frame in frames] == sorted({*range(1, 12)} - {missing})
    assert [position_of(frame) for frame in frames] == list(range(10))
    assert frames[-1].seconds == pytest.approx(10 / 25)
    assert f"picture {missing} is missing" in warnings_in(caplog)[0]


def test_a_broken_picture_shifts_no_other(tmp_path, caplog):
    place = write_pictures(tmp_path, range(1, 6))
    (tmp_path / "000003.jpg").write_bytes(b"not a picture")
    assert [frame.number for frame in frames_of(place, frame_rate=25)] == [1, 2, 4, 5]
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

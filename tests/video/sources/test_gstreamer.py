"""Streams that GStreamer decodes. Its software elements stand in for a Jetson's."""

from itertools import pairwise
from pathlib import Path

import av
import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources import gstreamer
from fedprompt.edge_runtime.video.sources.origin import Origin
from tests.support.clips import RATE, clip, grey_picture, position_of, watching
from tests.support.rtsp import RtspServer
from tests.support.waiting import wait_until

needs_gstreamer = pytest.mark.skipif(not gstreamer.is_installed(), reason="needs GStreamer")


def children():
    listed = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/children"))
    return [Path("/proc", pid, "comm").read_text().strip() for pid in listed.split()]


@needs_gstreamer
def test_a_camera_is_decoded_in_a_process_that_ends_with_its_source(tmp_path, caplog):
    with RtspServer(tmp_path, clip(tmp_path / "a.mp4", range(60))) as server:
        with watching(server.url, decoder="gstreamer") as watched:
            frames = watched.take(12)[4:]
            assert gstreamer.PROGRAM in children()
        assert gstreamer.PROGRAM not in children()
    for before, after in pairwise(frames):
        steps = (position_of(after) - position_of(before)) % 60
        assert after.seconds - before.seconds == pytest.approx(steps / RATE)
    assert "64x48 h264, decoded in GStreamer" in caplog.text and "WARNING" not in caplog.text


@needs_gstreamer
@pytest.mark.parametrize(("codec", "name", "width"), [("h264", "a.flv", 70), ("hevc", "a.ts", 64)])
def test_pictures_come_back_whole_and_with_their_own_timestamps(codec, name, width, tmp_path):
    with av.open(str(tmp_path / name), "w") as out:
        settings = {"bf": "2", "crf": "10", "threads": "1"}
        settings |= {"x265-params": "log-level=none"} if codec == "hevc" else {}
        stream = out.add_stream(codec, RATE, settings, width=width, height=48)
        for position in range(25):
            out.mux(stream.encode(grey_picture(position)))
        out.mux(stream.encode())
    with av.open(str(tmp_path / name)) as video:
        expected = {own.pts: position_of(Frame(own, 1, 0)) for own in video.decode(video=0)}
    with av.open(str(tmp_path / name)) as video:
        decoder = gstreamer.GStreamerDecoder(video.streams.video[0], "gstreamer")
        pictures = [own for packet in video.demux() for own in decoder.decode(packet)]
        wait_until(lambda: pictures.extend(decoder.decode(av.Packet())) or len(pictures) > 5)
        decoder.close()
    for picture in pictures:
        assert abs(picture.width - width) < 8
        assert position_of(Frame(picture, 1, 0)) == expected[picture.pts]


@pytest.mark.parametrize("is_installed", [pytest.param(True, marks=needs_gstreamer), False])
def test_without_a_jetsons_elements_a_camera_goes_on_in_software(
    is_installed, tmp_path, caplog, monkeypatch
):
    monkeypatch.setitem(gstreamer.ELEMENTS, "nvv4l2", "nosuchdecoder")
    monkeypatch.setattr(gstreamer, "is_installed", lambda: is_installed)
    with (
        RtspServer(tmp_path, clip(tmp_path / "a.mp4")) as server,
        watching(server.url, decoder="nvv4l2") as watched,
    ):
        watched.take(2)
    cause = 'no element "nosuchdecoder"' if is_installed else "is not installed"
    assert cause in caplog.text and "decoded in software" in caplog.text


def test_a_file_cannot_be_given_to_gstreamer():
    with pytest.raises(FedPromptError, match="only for streams"):
        Origin(name="door", place="a.mp4", decoder="nvv4l2")

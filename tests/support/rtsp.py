"""A MediaMTX of the test's own on loopback, which is fed a video over and over at its own speed."""

import itertools
import json
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

import av
import pytest

from fedprompt.broker.transport.embedded import free_port
from tests.support.brokers import is_listening
from tests.support.waiting import wait_until

_AS_A_CAMERA = {"preset": "ultrafast", "tune": "zerolatency", "g": "10", "crf": "20"}


def as_camera_video(video, path):
    """Write a video again as a camera would send it: H.264, with a key frame in every ten."""
    with av.open(str(video)) as source, av.open(str(path), "w") as out:
        own = source.streams.video[0]
        size = {"width": own.codec_context.width, "height": own.codec_context.height}
        stream = out.add_stream("h264", own.average_rate, _AS_A_CAMERA, **size)
        for position, picture in enumerate(source.decode(own)):
            picture.pts = position
            picture.time_base = 1 / own.average_rate
            picture.pict_type = av.video.frame.PictureType.NONE
            out.mux(stream.encode(picture))
        out.mux(stream.encode())
    return path


class RtspServer:
    """Publishes one video's packets on each of `paths`. `settings` are those of mediamtx.yml.

    A video that is not H.264 is encoded once, beforehand. It must have no B-frames.
    """

    def __init__(self, folder, video, paths=("live",), **settings):
        self._program = shutil.which("mediamtx")
        if self._program is None:
            pytest.skip("needs MediaMTX, which conda-forge has")
        self.port = free_port()
        self.urls = [f"rtsp://127.0.0.1:{self.port}/{path}" for path in paths]
        self.url = self.urls[0]
        self.began = None  # frame n, counted from 0 through all turns, is sent n / rate after it
        self._folder = folder
        with av.open(str(video)) as source:
            is_h264 = source.streams.video[0].codec_context.name == "h264"
        self._video = video if is_h264 else as_camera_video(video, folder / "published.mp4")
        defaults = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "paths": {path: {} for path in paths},
        }
        settings = defaults | settings
        self._transport = settings["rtspTransports"][-1]
        (folder / "mediamtx.yml").write_text(json.dumps(settings))

    def __enter__(self):
        with (self._folder / "mediamtx.log").open("w") as log:
            self._process = subprocess.Popen([self._program], cwd=self._folder, stdout=log)
        wait_until(lambda: is_listening("127.0.0.1", self.port) or self._process.poll())
        assert self._process.poll() is None, self.log
        self.began = None
        self._closing = threading.Event()
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()
        wait_until(lambda: self.began, lambda: self.log)
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._process.kill()
        self._process.wait()
        self._feeder.join()

    @property
    def log(self):
        return (self._folder / "mediamtx.log").read_text()

    def _feed(self):
        """Until the server is closed."""
        with suppress(av.FFmpegError), ExitStack() as stack:
            source = stack.enter_context(av.open(str(self._video)))
            own = source.streams.video[0]
            period = 1 / own.average_rate
            packets = [(bytes(p), p.is_keyframe) for p in source.demux(own) if p.size]
            streams = []
            for url in self.urls:
                options = {"rtsp_transport": self._transport}
                out = stack.enter_context(av.open(url, "w", "rtsp", options))
                streams.append(out.add_stream_from_template(own))
                out.start_encoding()
            self.began = time.time()
            for position, (data, is_keyframe) in enumerate(itertools.cycle(packets)):
                if self._closing.wait(max(0, self.began + position * period - time.time())):
                    return
                for stream in streams:
                    packet = av.Packet(data)
                    packet.pts = packet.dts = position
                    packet.time_base = period
                    packet.is_keyframe = is_keyframe
                    packet.stream = stream
                    stream.container.mux(packet)

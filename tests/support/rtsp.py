"""A MediaMTX of the test's own on loopback, which is fed a video over and over at its own speed."""

import shutil
import subprocess
import threading
import time
from contextlib import suppress

import av
import pytest

from fedprompt.broker.transport.embedded import free_port
from tests.support.brokers import is_listening
from tests.support.waiting import wait_until

_OFF = ("rtmp", "hls", "webrtc", "srt")


class RtspServer:
    def __init__(self, folder, video):
        self._program = shutil.which("mediamtx")
        if self._program is None:
            pytest.skip("needs MediaMTX, which conda-forge has")
        self._port, self._video, self._folder = free_port(), video, folder
        self.url = f"rtsp://127.0.0.1:{self._port}/live"
        (folder / "mediamtx.yml").write_text(
            f"rtspAddress: 127.0.0.1:{self._port}\nrtspTransports: [tcp]\n"
            + "".join(f"{protocol}: no\n" for protocol in _OFF)
            + "paths:\n  live:\n"
        )

    def __enter__(self):
        self._process = subprocess.Popen(
            [self._program], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(lambda: is_listening("127.0.0.1", self._port))
        self._feeder = threading.Thread(target=self._feed)
        self._feeder.start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._feeder.join()

    def _feed(self):
        """Until the server is gone."""
        with (
            suppress(av.FFmpegError),
            av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as out,
        ):
            stream, count, began = None, 0, time.monotonic()
            while True:
                with av.open(str(self._video)) as video:
                    rate = video.streams.video[0].average_rate
                    for frame in video.decode(video=0):
                        if stream is None:
                            quick = {
                                "preset": "ultrafast",
                                "tune": "zerolatency",
                                "g": "10",
                                "crf": "16",
                            }
                            stream = out.add_stream(
                                "h264", rate, quick, width=frame.width, height=frame.height
                            )
                        time.sleep(max(0, began + count / rate - time.monotonic()))
                        fresh = av.VideoFrame.from_image(frame.to_image())
                        fresh.pts, count = count, count + 1
                        out.mux(stream.encode(fresh))

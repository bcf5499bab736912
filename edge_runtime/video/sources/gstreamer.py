"""Decoding a stream with GStreamer, which is the way to a Jetson's hardware decoder.

The connection stays PyAV's, with its logins and certificates. Only the compressed video goes to a
`gst-launch-1.0` process, through a pipe, and raw pictures come back through another. Those carry
no timestamps, so each takes the earliest that is left of the packets that went in.
"""

import heapq
import os
import select
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import av
from av.bitstream import BitStreamFilterContext

from fedprompt.edge_runtime.video.sources.failures import HardwareError, NoVideoError

PROGRAM = "gst-launch-1.0"
ELEMENTS = {  # by the camera's `decoder`
    "nvv4l2": "nvv4l2decoder ! nvvidconv",
    "gstreamer": "decodebin ! videoconvert ! videoscale",
}
PARSERS = {"h264": "h264parse", "hevc": "h265parse"}

# y4menc writes a buffer as it lies. GStreamer pads rows of other widths, and decoders pad any.
_UNPADDED = "video/x-raw,format=I420,width=[8,16384,8] ! identity drop-allocation=true"
_TIMEOUT_S = 10.0  # for it to take a packet
_MOST_HELD = 32  # pictures that a decoder may hold back. It has dropped any more.
_MOST_WITHOUT_PICTURE = 300  # packets, from a key frame on


def is_installed() -> bool:
    return shutil.which(PROGRAM) is not None


class GStreamerDecoder:
    """Decodes one connection's H.264 or H.265, until it is closed."""

    def __init__(self, stream: av.VideoStream, kind: str) -> None:
        codec = stream.codec_context.name
        self._stream = stream
        self._to_bare = BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
        self._stamps: list[int] = []  # a heap
        self._pictures = deque[av.VideoFrame](maxlen=_MOST_HELD)
        self._packets = 0  # since the last picture
        self._has_begun = self._has_worked = False
        with ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            readable, writable = os.pipe()  # not its stdout, on which NVIDIA's elements print
            stack.callback(os.close, readable)
            pipeline = (
                f"fdsrc ! {PARSERS[codec]} ! {ELEMENTS[kind]} ! {_UNPADDED} ! "
                f"y4menc ! fdsink fd={writable} sync=false"
            )
            with os.fdopen(writable, "wb"):
                self._process = subprocess.Popen(
                    [PROGRAM, "--quiet", *pipeline.split()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=self._errors,
                    bufsize=0,
                    pass_fds=[writable],
                    start_new_session=True,  # so that Ctrl-C is no failure of it
                )
            stack.enter_context(self._process)
            assert self._process.stdin
            self._input = self._process.stdin.fileno()
            os.set_blocking(self._input, False)
            self._reader = threading.Thread(target=self._read, args=[readable], daemon=True)
            self._reader.start()
            stack.callback(self._reader.join)
            stack.callback(self._process.kill)
            self.close = stack.pop_all().close

    def decode(self, packet: av.Packet) -> Iterator[av.VideoFrame]:
        """Hand over a packet, and give the pictures that have come back so far."""
        if packet.size and (self._has_begun or packet.is_keyframe):
            self._send(packet)
        while self._pictures:
            self._has_worked = True
            self._packets = 0
            picture = self._pictures.popleft()
            picture.pts = heapq.heappop(self._stamps) if self._stamps else None
            picture.colorspace = self._stream.codec_context.colorspace
            picture.color_range = self._stream.codec_context.color_range
            yield picture
        if not self._reader.is_alive() or self._packets > _MOST_WITHOUT_PICTURE:
            raise self._failure()

    def _send(self, packet: av.Packet) -> None:
        headers = self._stream.codec_context.extradata or b""
        if not self._has_begun and headers.startswith(b"\0"):  # RTSP may give them only apart
            self._write(headers)
        self._has_begun = True
        self._packets += 1
        if packet.pts is not None:
            push = heapq.heappushpop if len(self._stamps) >= _MOST_HELD else heapq.heappush
            push(self._stamps, packet.pts)
        for bare in self._to_bare.filter(packet):
            self._write(bytes(bare))

    def _write(self, data: bytes) -> None:
        poll = select.poll()
        poll.register(self._input, select.POLLOUT)
        while data:
            if not poll.poll(1000 * _TIMEOUT_S):
                raise self._failure()
            try:
                data = data[os.write(self._input, data) :]
            except BrokenPipeError:
                raise self._failure() from None

    def _read(self, pipe: int) -> None:
        """It ends with the process, or when the pictures change their size."""
        options = {"probesize": "32", "analyzeduration": "0"}
        with (
            suppress(av.FFmpegError),
            av.open(f"pipe:{pipe}", format="yuv4mpegpipe", container_options=options) as raw,
        ):
            for picture in raw.decode(video=0):
                self._pictures.append(picture)

    def _failure(self) -> Exception:
        """One that has worked is worth another connection."""
        self._errors.seek(0)
        said = self._errors.read(1000).decode(errors="replace").strip().partition("\n")[0]
        cause = said or "GStreamer gives no pictures"
        return NoVideoError(cause) if self._has_worked else HardwareError(cause)

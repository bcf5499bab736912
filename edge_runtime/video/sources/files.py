"""A video file, numbered pictures or a pipe as a source."""

import itertools
import logging
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.orientation import Orientation, orientation_of
from fedprompt.edge_runtime.video.sources.decoding import (
    USUAL_RATE,
    Decoder,
    Hardware,
    open_container,
)
from fedprompt.edge_runtime.video.sources.failures import HardwareError, NoVideoError
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.recording import Recording

log = logging.getLogger(__name__)

_REMEDY = "Give a video file, pictures as img1/%06d.jpg, a URL, or a camera's number."


class FileSource:
    """Every frame, as fast as they are taken. Opening it proves that the first can be decoded."""

    is_live = False
    is_connected = True

    def __init__(self, origin: Origin) -> None:
        self.name = origin.name
        self.rate = USUAL_RATE
        self.has_ended = False
        self._path = Path(origin.place)
        self._hardware = Hardware(origin)
        self._recording = Recording(origin)
        self._frames = self._all_frames()
        self._first: Frame | None = next(self._frames)

    def next_frame(self) -> Frame | None:
        frame = self._first or next(self._frames, None)
        self._first = None
        self.has_ended = frame is None
        return frame

    def close(self) -> None:
        self._frames.close()

    def _all_frames(self) -> Generator[Frame, None, None]:
        if self._hardware.kind and _suits_hardware(self._path):
            try:
                yield from self._read(self._hardware.kind)
                return
            except HardwareError as error:
                self._hardware.give_up(error)
        yield from self._read(None)

    def _read(self, hardware: str | None) -> Iterator[Frame]:
        """FFmpeg stops at a missing picture, so each run of numbers is opened in its turn."""
        numbers = _picture_numbers(self._path)
        gaps = [pair for pair in itertools.pairwise(numbers) if pair[1] > pair[0] + 1]
        for first in [None, *(after for _, after in gaps)]:
            with _decoding(self._path, hardware, first) as decoder:
                self.rate = self._recording.rate(decoder)
                yield from self._recording.frames(
                    decoder, skipped=first - numbers[0] if first else 0
                )
                if not self._recording.count:
                    raise _undecodable(self._path)
                if gaps:
                    decoder.read_error = None  # which FFmpeg may give for the missing one
                self._recording.report_losses(decoder)
        if gaps:
            log.warning(
                "%s: picture %d is missing, and %d in all. The others keep their places in time.",
                self._path,
                gaps[0][0] + 1,
                numbers[-1] - numbers[0] + 1 - len(numbers),
            )


def check_file(path: Path) -> None:
    if not _is_read_once(path):
        _first_picture(path)


def _suits_hardware(path: Path) -> bool:
    """Not numbered pictures, nor a turned video: PyAV loses the turn on the way from a device."""
    is_video_file = os.path.isfile(path)  # noqa: PTH113 (Path's may raise)
    return is_video_file and orientation_of(_first_picture(path)) == Orientation()


def _first_picture(path: Path) -> av.VideoFrame:
    with _decoding(path, None) as decoder:
        for picture in decoder.recorded_pictures():
            return picture
    raise _undecodable(path)


@contextmanager
def _decoding(path: Path, hardware: str | None, first: int | None = None) -> Iterator[Decoder]:
    """Open a video, or numbered pictures from the `first`, or else from their lowest number."""
    numbers = [first] if first else _picture_numbers(path)
    options = {"start_number": str(numbers[0])} if numbers else {}
    try:
        container = open_container(f"file:{path}", hardware, container_options=options)
    except av.FFmpegError as error:
        if isinstance(error, av.InvalidDataError | av.EOFError) and _is_mp4(path):
            raise FedPromptError(
                f"Cannot open {path}: it is truncated, or still being written, and has no index. "
                "Copy it again once it is closed, or record as MKV or fragmented MP4."
            ) from error
        raise FedPromptError(f"Cannot open {path}: {error.strerror}. {_REMEDY}") from error
    with container:
        try:
            decoder = Decoder(container, hardware)
        except NoVideoError as error:
            raise FedPromptError(f"{path} holds no video ({error.cause}). {_REMEDY}") from error
        yield decoder


def _picture_numbers(path: Path) -> list[int]:
    """Those that a name such as %06d.jpg stands for, in order."""
    parts = re.fullmatch(r"([^%]*)%(\d*)d([^%]*)", path.name)
    if parts is None:
        return []
    before, width, after = parts.groups()
    pattern = re.compile(f"{re.escape(before)}([0-9]+){re.escape(after)}")
    found = filter(None, (pattern.fullmatch(other.name) for other in path.parent.glob("*")))
    return sorted(int(m[1]) for m in found if m[1] == str(int(m[1])).zfill(int(width or 0)))


def _is_read_once(path: Path) -> bool:
    """A pipe, of which a check would use up the start."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def _is_mp4(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8).endswith(b"ftyp")


def _undecodable(path: Path) -> FedPromptError:
    return FedPromptError(f"No frame of {path} can be decoded. Check the path, or convert it.")

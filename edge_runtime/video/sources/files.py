"""A video file, or numbered pictures, as a source."""

from collections.abc import Generator, Iterator
from pathlib import Path

import av

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.decoding import Decoder, open_container
from fedprompt.edge_runtime.video.sources.failures import NoVideoError
from fedprompt.edge_runtime.video.sources.hardware import Hardware, HardwareError
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.recording import Recording

_REMEDY = "Give a video file, pictures as img1/%06d.jpg, a URL, or a camera's number."


class FileSource:
    """Every frame, as fast as they are taken. Opening it proves that the first can be decoded."""

    is_live = False
    is_connected = True

    def __init__(self, origin: Origin) -> None:
        self.name = origin.name
        self.rate = 0.0
        self.has_ended = False
        self._path = origin.place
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
        try:
            yield from self._read()
        except HardwareError:
            yield from self._read()

    def _read(self) -> Iterator[Frame]:
        with self._open() as container:
            try:
                decoder = Decoder(container, self.name, self._hardware)
            except NoVideoError as error:
                raise FedPromptError(
                    f"{self._path} holds no video ({error.cause}). {_REMEDY}"
                ) from error
            self.rate = decoder.rate
            yield from self._recording.frames(decoder)
            if not self._recording.count:
                raise FedPromptError(
                    f"No frame of {self._path} can be decoded. Check the path, or convert it."
                )
            self._recording.report_losses(decoder)

    def _open(self) -> av.container.InputContainer:
        try:
            return open_container(f"file:{self._path}", self._hardware)
        except av.FFmpegError as error:
            if isinstance(error, av.InvalidDataError | av.EOFError) and _is_mp4(self._path):
                raise FedPromptError(
                    f"Cannot open {self._path}: it is truncated, or still being written, and has "
                    "no index. Copy it again once it is closed, or record as MKV or fragmented MP4."
                ) from error
            raise FedPromptError(
                f"Cannot open {self._path}: {error.strerror}. {_REMEDY}"
            ) from error


def _is_mp4(path: str) -> bool:
    with Path(path).open("rb") as file:
        return file.read(8).endswith(b"ftyp")

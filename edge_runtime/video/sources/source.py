"""What the pipeline sees of a file, a stream or a camera."""

from typing import Protocol

from fedprompt.edge_runtime.video.frames import Frame


class Source(Protocol):
    """Frames in order. A recording gives every one, and a live source drops those not taken."""

    @property
    def name(self) -> str: ...

    @property
    def rate(self) -> float:
        """Frames a second, as declared. Only the frames' own `seconds` are to be relied on."""

    @property
    def is_live(self) -> bool:
        """It turns False when a URL proves to be a recording, before its first frame."""

    @property
    def has_ended(self) -> bool:
        """Whether a recording has given all of its frames."""

    @property
    def is_connected(self) -> bool:
        """False while a live source has no video, once its last frames are taken."""

    def next_frame(self) -> Frame | None:
        """Take a frame. None at the end, and while a URL or a camera has nothing new."""

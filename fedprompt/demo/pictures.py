"""A picture and a film of a scene's cameras, side by side, with the ids that they were given."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, HEIGHT, WIDTH
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.edge_runtime.events.annotated_video import draw_person
from fedprompt.edge_runtime.events.video_part import VideoPart

_COLUMNS = 2


class Replay:
    """Reads the folder of a scene that has been run. Frames count from 1, as in its files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cameras = read_cameras([folder])
        self._font = ImageFont.load_default(14)

    def write_video(self, path: Path, seconds: float) -> None:
        """Write its first seconds."""
        with ExitStack() as stack:
            video = None
            for frame, pictures in self._decoded(round(seconds * FRAMES_PER_S)):
                wall = self._wall(frame, pictures)
                video = video or stack.enter_context(closing(VideoPart(path, wall.size, 0)))
                video.add(wall, (frame - 1) / FRAMES_PER_S)

    def busiest_moment(self) -> Image.Image:
        """Draw the frame with most true boxes, whether or not their ids came out right."""
        boxes = Counter[int]()
        for truth, _ in self._cameras.values():
            boxes.update({frame: len(own) for frame, own in truth.items()})
        ((busiest, _),) = boxes.most_common(1)
        return self._wall(*next(own for own in self._decoded(busiest) if own[0] == busiest))

    def _decoded(self, last: int) -> Iterator[tuple[int, list[av.VideoFrame]]]:
        with ExitStack() as stack:
            videos = [
                stack.enter_context(av.open(f"file:{self._folder / name}.mp4")).decode(video=0)
                for name in self._cameras
            ]
            for frame, *pictures in zip(range(1, last + 1), *videos, strict=False):
                yield frame, pictures

    def _wall(self, frame: int, pictures: list[av.VideoFrame]) -> Image.Image:
        rows = -(-len(pictures) // _COLUMNS)
        wall = Image.new("RGB", (_COLUMNS * WIDTH, rows * HEIGHT))
        for index, (name, (_, found)) in enumerate(self._cameras.items()):
            image = pictures[index].to_image()
            for number, box in found.get(frame, {}).items():
                draw_person(image, box, number if number >= 0 else None)
            draw, title = ImageDraw.Draw(image), f"{name} (synthetic)"
            draw.rectangle((0, 0, draw.textlength(title, self._font) + 12, 22), "black")
            draw.text((6, 2), title, "white", self._font)
            wall.paste(image, (index % _COLUMNS * WIDTH, index // _COLUMNS * HEIGHT))
        return wall

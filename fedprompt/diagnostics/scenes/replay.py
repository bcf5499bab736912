"""A scene's videos, shown with the ids that a device settled on."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.progress import with_progress
from fedprompt.data.crops import Crop
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, HEIGHT, WIDTH
from fedprompt.diagnostics.scenes.folder import Scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.plan import Pass
from fedprompt.edge_runtime.events.annotated_video import draw_person
from fedprompt.edge_runtime.events.video_part import VideoPart

_SCALE = 0.75
_SIZE = round(_SCALE * WIDTH), round(_SCALE * HEIGHT)


class Replay:
    """Reads the folder of a scene that has been run. Frames count from 1, as in its files."""

    def __init__(self, scene: Scene, folder: Path, titles: Mapping[str, str]) -> None:
        self._scene = scene
        self._folder = folder
        self._titles = titles
        cameras = read_cameras([folder])
        self._truth = {camera: truth for camera, (truth, _) in cameras.items()}
        self._found = {camera: found for camera, (_, found) in cameras.items()}

    def write_video(self, path: Path, seconds: float) -> None:
        """Its first seconds, with the cameras side by side."""
        cameras = self._scene.cameras
        frames = range(1, min(self._scene.frames, round(seconds * FRAMES_PER_S)) + 1)
        decoded = zip(*map(self._decoded, cameras), strict=True)
        with closing(VideoPart(path, (len(cameras) * _SIZE[0], _SIZE[1]), 0)) as video:
            for frame, pictures in zip(
                with_progress(frames, "Frames written"), decoded, strict=False
            ):
                views = map(self._annotated, cameras, itertools.repeat(frame), pictures)
                row = np.hstack([np.asarray(view) for view in views])
                video.add(Image.fromarray(row), (frame - 1) / FRAMES_PER_S)

    def one_visit(self) -> list[Image.Image]:
        """Whoever is first of those who pass most cameras, on each, however their ids came out."""
        passes = self._scene.passes
        ((person, _),) = Counter(own.person for own in passes).most_common(1)
        pictures = []
        for own in (own for own in passes if own.person == person):
            frame = _middle(own)
            picture = next(itertools.islice(self._decoded(own.camera), frame - 1, None))
            pictures.append(self._annotated(own.camera, frame, picture))
        return pictures

    def crops(self, folder: Path) -> list[Crop]:
        """Write one of each pass, from its true box, unless it is hidden halfway."""
        folder.mkdir()
        ids = self._scene.ids
        crops: list[Crop] = []
        for camera in self._scene.cameras:
            passes = [own for own in self._scene.passes if own.camera == camera]
            for frame, picture in enumerate(self._decoded(camera), 1):
                boxes = self._truth[camera].get(frame, {})
                for own in passes:
                    if _middle(own) == frame and (box := boxes.get(ids[own.person])):
                        crops.append(Crop(folder / f"{len(crops)}.png", own.person, camera))
                        picture.to_image().crop(box).save(crops[-1].path)
        return crops

    def _decoded(self, camera: str) -> Iterator[av.VideoFrame]:
        with av.open(f"file:{self._folder / camera}.mp4") as video:
            yield from video.decode(video=0)

    def _annotated(self, camera: str, frame: int, picture: av.VideoFrame) -> Image.Image:
        image = picture.to_image(width=_SIZE[0], height=_SIZE[1])
        for number, box in self._found[camera].get(frame, {}).items():
            draw_person(image, [_SCALE * side for side in box], number if number >= 0 else None)
        draw = ImageDraw.Draw(image)
        font = ImageFont.load_default(13)
        draw.rectangle((0, 0, draw.textlength(self._titles[camera], font) + 12, 20), "black")
        draw.text((6, 2), self._titles[camera], "white", font)
        return image


def _middle(own: Pass) -> int:
    return round((own.start + own.end) / 2 * FRAMES_PER_S) + 1

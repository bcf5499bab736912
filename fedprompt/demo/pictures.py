"""What the demo shows: a scene's videos with a device's settled ids, and their score by round."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import av
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.progress import with_progress
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, HEIGHT, WIDTH
from fedprompt.diagnostics.scenes.folder import Scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.scores import Scores
from fedprompt.edge_runtime.events.annotated_video import draw_person
from fedprompt.edge_runtime.events.video_part import VideoPart

_SCALE = 0.75
_SIZE = round(_SCALE * WIDTH), round(_SCALE * HEIGHT)
_DPI = 100
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
_GAP = 4  # pixels
_LABELLED_POINTS = 5  # at most, or their labels would overlap


class Replay:
    """Reads the folder of a scene that has been run. Frames count from 1, as in its files."""

    def __init__(self, scene: Scene, folder: Path, titles: Mapping[str, str]) -> None:
        self._scene = scene
        self._folder = folder
        self._titles = titles
        self._found = {camera: found for camera, (_, found) in read_cameras([folder]).items()}

    def write_video(self, path: Path, seconds: float) -> None:
        """Write its first seconds, with the cameras side by side."""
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
        """Give a frame of each pass of the first person with most passes, right or wrong."""
        passes = self._scene.passes
        ((person, _),) = Counter(own.person for own in passes).most_common(1)
        pictures = []
        for own in (own for own in passes if own.person == person):
            frame = round((own.start + own.end) / 2 * FRAMES_PER_S) + 1
            picture = next(itertools.islice(self._decoded(own.camera), frame - 1, None))
            pictures.append(self._annotated(own.camera, frame, picture))
        return pictures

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


def draw_scores(
    frames: Sequence[Image.Image], by_round: Sequence[Scores], kind: str
) -> Image.Image:
    """Tile the frames two to a row, and then a plot of the scores. `kind` describes the people."""
    width, height = frames[0].size
    pixels, size = FigureCanvasAgg(plot_scores(by_round, kind, width, height)).print_to_buffer()
    tiles = [*frames, Image.frombytes("RGBA", size, pixels)]
    rows = (len(tiles) + 1) // 2
    picture = Image.new("RGB", (2 * width + _GAP, rows * (height + _GAP) - _GAP), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, 2)
        picture.paste(tile, (column * (width + _GAP), row * (height + _GAP)))
    return picture


def plot_scores(by_round: Sequence[Scores], kind: str, width: int, height: int) -> Figure:
    figure = Figure((width / _DPI, height / _DPI), _DPI, layout="constrained")
    axes = figure.subplots()
    values = [scores.idf1 for scores in by_round]
    axes.plot(values, marker="o")
    for number in np.unique(np.linspace(0, len(values) - 1, _LABELLED_POINTS).round().astype(int)):
        label = f"{values[number]:.1f}\n{by_round[number].people} ids"
        place = number, values[number]
        axes.annotate(
            label, place, (0, 7), textcoords="offset points", ha="center", size=9, bbox=_BACKING
        )
    axes.set_title(f"Ids of {by_round[0].true_people} new people ({kind})", size=11)
    axes.set(xlabel="rounds of learning, with no labels", ylabel="IDF1, %")
    axes.set_ylim(max(min(values) - 10, 0), max(values) + 12)
    axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if tick <= 100])
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    return figure

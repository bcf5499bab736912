"""A synthetic shop: drawn people pass three cameras that differ in light, colour and sharpness."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crop
from fedprompt.data.figures import Figure, random_figure
from fedprompt.data.figures.body import View, paint_figure
from fedprompt.diagnostics.scenes.filming import HEIGHT, WIDTH, Room
from fedprompt.diagnostics.scenes.folder import Scene
from fedprompt.diagnostics.scenes.plan import plan_scene

ROOM_WIDTH = 800
ROOM_HEIGHT = 450

_WALL_BOTTOM = 190  # in a room as it is drawn
_FLOOR_TOP = 175  # in the video
_CUT_OUT_HEIGHT = 150
_POSES = 4  # of a person, on each camera
_ARRIVAL_GAP_S = 2.5


@dataclass(frozen=True, kw_only=True)
class Camera:
    """How one camera sees the shop."""

    description: str
    gains: tuple[float, float, float]  # of red, green and blue
    haze: float  # the level of black, from 0 to 1
    saturation: float
    blur: float  # in pixels
    turn: float  # of someone who walks to the right, in radians; 0 faces the camera

    def record(self, image: Image.Image) -> Image.Image:
        pixels = np.array(image, np.float32) / 255
        grey = pixels[..., :3].mean(2, keepdims=True)
        colours = grey + (pixels[..., :3] - grey) * self.saturation
        pixels[..., :3] = self.haze + colours * self.gains
        recorded = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))
        return recorded.filter(ImageFilter.GaussianBlur(self.blur))


CAMERAS = {
    "cam1": Camera(
        description="blue, hazy", gains=(0.5, 0.8, 1.2), haze=0.28, saturation=1, blur=0.4, turn=0.9
    ),
    "cam2": Camera(
        description="warm, blurred",
        gains=(1.5, 0.85, 0.25),
        haze=0.03,
        saturation=1,
        blur=2,
        turn=1.3,
    ),
    "cam3": Camera(
        description="dim, green",
        gains=(0.22, 0.45, 0.3),
        haze=0.02,
        saturation=0.6,
        blur=1.2,
        turn=2.3,
    ),
}


def shop_day(folder: Path, *, day: int, people: int, seed: int) -> Scene:
    """Each day has other people. Their cut-outs go in `folder`, and are needed for filming."""
    crops: list[Crop] = []
    folder.mkdir(parents=True)
    for number in with_progress(range(people), f"People drawn for day {day}"):
        rng = seeded_rng(seed, "shopper", day, number)
        crops += _draw_person(random_figure(rng), f"day{day}-{number}", folder, rng)
    rooms = {
        name: Room(camera.record(draw_room(position).resize((WIDTH, HEIGHT))), _FLOOR_TOP)
        for position, (name, camera) in enumerate(CAMERAS.items())
    }
    passes = plan_scene(crops, seed=seed, arrival_gap_s=_ARRIVAL_GAP_S, return_share=0)
    return Scene(passes=passes, seed=seed, origin="drawn figures (synthetic)", rooms=rooms)


def draw_room(position: int) -> Image.Image:
    """Shelves behind a tiled floor. The first room has the door."""
    rng = np.random.default_rng(position)
    image = Image.new("RGB", (ROOM_WIDTH, ROOM_HEIGHT), (226, 222, 213))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, _WALL_BOTTOM, ROOM_WIDTH, ROOM_HEIGHT), (176, 172, 166))
    middle = ROOM_WIDTH / 2
    for tile in range(-9, 10):
        joint = middle + 70 * tile, _WALL_BOTTOM, middle + 150 * tile, ROOM_HEIGHT
        draw.line(joint, (162, 158, 152))
    for left in (30, 290, 550):
        if (position, left) == (0, 290):
            draw.rectangle((left, 20, left + 220, _WALL_BOTTOM), (188, 214, 232), (84, 92, 104), 6)
            draw.line((left + 110, 20, left + 110, _WALL_BOTTOM), (84, 92, 104), 6)
            continue
        draw.rectangle((left, 40, left + 220, _WALL_BOTTOM + 8), (146, 122, 96))
        for top, x in ((top, x) for top in (48, 98, 148) for x in range(left + 8, left + 200, 23)):
            colour = tuple(rng.integers(130, 225, 3).tolist())
            draw.rectangle((x, top + int(rng.integers(14)), x + 18, top + 40), colour)
    return image


def _draw_person(
    figure: Figure, person: str, folder: Path, rng: np.random.Generator
) -> Iterator[Crop]:
    for name, camera in CAMERAS.items():
        turn = rng.normal(camera.turn, 0.2)
        for pose in range(_POSES):
            path = folder / f"{person}-{name}-{pose}.png"
            camera.record(_cut_out(figure, turn, rng)).save(path, compress_level=1)
            yield Crop(path, person, name)


def _cut_out(figure: Figure, turn: float, rng: np.random.Generator) -> Image.Image:
    height = _CUT_OUT_HEIGHT
    canvas = np.full((height, height // 2, 3), math.nan, np.float32)
    view = View(
        centre=height / 4, feet=0.97 * height, height=0.95 * height, turn=turn, tilt=0.15, light=0.3
    )
    paint_figure(canvas, figure, view, rng)
    is_painted = ~np.isnan(canvas[..., 0])
    canvas[~is_painted] = canvas[is_painted].mean(0)  # or blurring would give it a dark rim
    return Image.fromarray(np.dstack([canvas.clip(0, 255), 255 * is_painted]).astype(np.uint8))

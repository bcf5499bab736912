"""The shop's walls and fittings, its cameras, and the lines and zones that they count by."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedprompt.data.figures.wardrobe import random_colour
from fedprompt.demo.shop.rendering import Camera, Colour, Solid, Span
from fedprompt.diagnostics.scenes.filming import HEIGHT, WIDTH

CAMERAS = {
    # Against the daylight, so it is cool and hazy.
    "entrance": Camera(
        place=(4.2, 3.4, 2.7),
        aim=(2.7, 9),
        focal_length=400,
        horizon=30,
        blur=0.4,
        gains=(0.95, 1.0, 1.06),
        haze=0.07,
        gamma=1.1,
    ),
    "fruit": Camera(
        place=(5.0, 7.4, 2.7),
        aim=(0.9, 3.2),
        focal_length=430,
        horizon=25,
        blur=0.3,
        gains=(1.06, 1.06, 1.0),
        haze=0,
        gamma=0.95,
    ),
    # An older one, which is dim and soft.
    "aisle": Camera(
        place=(12.4, 2.2, 2.6),
        aim=(0, 1.4),
        focal_length=500,
        horizon=35,
        blur=0.8,
        gains=(0.88, 0.92, 0.9),
        haze=0.02,
        gamma=1.15,
    ),
    # Under warm lamps.
    "till": Camera(
        place=(4.6, 3.9, 2.7),
        aim=(8.7, 7.6),
        focal_length=430,
        horizon=30,
        blur=0.5,
        gains=(1.06, 0.99, 0.88),
        haze=0.02,
        gamma=1,
    ),
}
_SHAPES = {  # on the floor
    "entrance": {"lines": {"door": [(0.8, 8.0), (4.3, 8.0)]}},
    "fruit": {"zones": {"fruit": [(1.2, 2.6), (2.6, 2.6), (2.6, 5.6), (1.2, 5.6)]}},
    "aisle": {"zones": {"shelves": [(4.4, 0.7), (9.0, 0.7), (9.0, 3.0), (4.4, 3.0)]}},
    "till": {"zones": {"queue": [(7.0, 6.1), (10.6, 6.1), (10.6, 7.1), (7.0, 7.1)]}},
}

_WALL, _GREEN, _WHITE = (255, 252, 244), (38, 96, 78), (244, 244, 240)
_WOOD, _STEEL, _DARK = (190, 146, 98), (176, 182, 188), (44, 48, 54)
_FRUIT = [(214, 44, 38), (250, 150, 24), (130, 186, 52), (246, 214, 60), (112, 48, 104)]
_PACKETS = {"bright": 5, "red": 2, "pastel": 2, "white": 1, "earth": 1}
_SHELF_GAP = 0.36


def layout_of(camera: str) -> dict[str, dict[str, list[list[float]]]]:
    """Give a camera's lines and zones, as its table in a config file has them."""

    def in_picture(corners: Sequence[tuple[float, float]]) -> list[list[float]]:
        pixels = CAMERAS[camera].project(np.pad(corners, ((0, 0), (0, 1))))[:, :2]
        return (pixels / (WIDTH, HEIGHT)).clip(0, 1).round(3).tolist()

    return {
        kind: {name: in_picture(corners) for name, corners in shapes.items()}
        for kind, shapes in _SHAPES[camera].items()
    }


def furnish() -> list[Solid]:
    rng = np.random.default_rng(0)
    return [
        *_walls(rng),
        *_shop_front(rng),
        *_fruit_stand(rng),
        *_till(),
        *_shelves((3.2, 11.2), (0, 0.5), 5, rng),
        *_shelves((5.2, 9.2), (3.2, 3.6), 3, rng, is_facing_south=True),
        *_shelves((5.2, 9.2), (3.6, 4.0), 3, rng),
        *_shelves((7.0, 11.8), (9.0, 9.4), 5, rng, is_facing_south=True),
        *_shelves((0.2, 3.2), (0, 0.5), 5, rng),
        Solid((0, 0.01), (2.6, 5.6), (1.75, 2.25), _sign("FRUIT & VEG", 6)),
        Solid((0, 0.01), (0.7, 2.2), (1.5, 2.2), _sign("2 for 1", 2.1, (196, 52, 44))),
        Solid((8.2, 10.8), (9.39, 9.4), (2.2, 2.65), _sign("PAY HERE", 5.8)),
        Solid((12.49, 12.5), (5.2, 8.2), (2.15, 2.6), _sign("COLD DRINKS", 6.6, (40, 92, 150))),
        Solid((0, 0.01), (6.6, 8.8), (1.55, 2.15), _sign("Fresh daily", 3.6, (204, 132, 36))),
        *(solid for y in np.arange(4.2, 8.2) for solid in _fridge(y, rng)),
        *_plant(0.5, 8.8, rng),
        *_plant(4.4, 8.9, rng),
    ]


def _walls(rng: np.random.Generator) -> Iterator[Solid]:
    tiles = np.add((208, 202, 190), rng.normal(0, 3.5, (19, 25, 1)))
    floor = tiles.repeat(40, 0).repeat(40, 1)
    floor[::40] *= 0.86
    floor[:, ::40] *= 0.86
    yield Solid((0, 12.5), (0, 9.5), (-1, 0), Image.fromarray(floor.astype(np.uint8)))
    wall = Image.new("RGB", (1, 40), _WALL)
    wall.paste(_GREEN, (0, 31, 1, 40))
    for x, y in [
        ((-0.2, 0), (0, 9.4)),
        ((12.5, 12.7), (0, 9.4)),
        ((0, 12.5), (-0.2, 0)),
        ((0, 1.4), (9.4, 9.5)),
        ((6.8, 12.5), (9.4, 9.5)),
    ]:
        yield Solid(x, y, (0, 4), wall)


def _shop_front(rng: np.random.Generator) -> Iterator[Solid]:
    """An open door and windows, and the street beyond them."""
    yield Solid((1.4, 6.8), (9.4, 9.5), (2.3, 4), _WALL)
    yield Solid((1.4, 6.8), (9.36, 9.5), (2.22, 2.32), _DARK)
    yield Solid((3.4, 6.8), (9.36, 9.5), (0, 0.6), _GREEN)
    for x in (1.4, 3.4, 5.1, 6.8):
        yield Solid((x - 0.04, x + 0.04), (9.34, 9.5), (0.01, 2.3), _DARK)
    yield Solid((1.7, 3.1), (9.39, 9.4), (2.38, 2.72), _sign("WELCOME", 4.1))
    yield Solid((3.9, 4.6), (9.4, 9.42), (1.5, 1.8), _sign("OPEN", 2.3, (196, 52, 44)))
    yield Solid((1.5, 3.3), (8.4, 9.4), (0, 0.01), (84, 80, 78))
    yield Solid((-30, 40), (9.5, 12.5), (-1, -0.01), (232, 230, 224), glows=True)
    yield Solid((-30, 40), (12.5, 18), (-1, -0.1), (176, 180, 188), glows=True)
    for x in range(-30, 40, 4):
        house = Image.new("RGB", (9, 9), tuple(rng.integers(205, 245, 3).tolist()))
        for left in (1, 5):
            house.paste((160, 184, 204), (left, 4, left + 3, 8))
        yield Solid((x, x + 4), (18, 19), (-1, 5), house, glows=True)


def _shelves(
    x: Span, y: Span, levels: int, rng: np.random.Generator, *, is_facing_south: bool = False
) -> Iterator[Solid]:
    top = 0.2 + levels * _SHELF_GAP
    back = (y[1] - 0.03, y[1]) if is_facing_south else (y[0], y[0] + 0.03)
    yield Solid(x, back, (0, top), (128, 112, 96))
    yield Solid(x, y, (0, 0.15), _DARK)
    for upright in np.linspace(*x, round(x[1] - x[0]) // 2 + 1):
        yield Solid((upright - 0.02, upright + 0.02), y, (0.01, top), _WOOD)
    for z in 0.2 + _SHELF_GAP * np.arange(levels):
        yield Solid(x, y, (z - 0.05, z), _WHITE)
        left = x[0] + 0.05
        while left < x[1] - 0.25:  # a few of one product, side by side
            width, height = rng.uniform(0.08, 0.2), rng.uniform(0.15, 0.29)
            packet = Image.new("RGB", (5, 7), random_colour(_PACKETS, rng))
            packet.paste(random_colour({"white": 2, "pastel": 1}, rng), (1, 2, 4, 4))
            for _ in range(min(int(rng.integers(2, 6)), int((x[1] - left) / (width + 0.02)))):
                yield Solid(
                    (left, left + width), (y[0] + 0.04, y[1] - 0.04), (z, z + height), packet
                )
                left += width + 0.02
            left += 0.03


def _fruit_stand(rng: np.random.Generator) -> Iterator[Solid]:
    for tier, (x, z) in enumerate([(0, 1.05), (0.55, 0.72)]):
        yield Solid((x, x + 0.55), (2.4, 6.0), (0, z - 0.16), _GREEN)
        for crate, y in enumerate(np.arange(2.4, 5.9, 0.6)):
            yield Solid((x + 0.01, x + 0.57), (y + 0.02, y + 0.58), (z - 0.16, z), _WOOD)
            colour = _FRUIT[(2 * tier + crate) % len(_FRUIT)]
            for row, column in np.ndindex(4, 4):
                centre = np.array([x + 0.1 + 0.12 * row, y + 0.12 + 0.12 * column, z + 0.03])
                yield _ball(rng.normal(centre, 0.012), 0.065, colour, rng)


def _fridge(y: float, rng: np.random.Generator) -> Iterator[Solid]:
    door = Image.new("RGB", (48, 100), (214, 230, 240))
    for top in range(0, 100, 20):
        door.paste(_STEEL, (0, top + 18, 48, top + 20))
        for left in range(0, 48, 6):
            if left % 24 == 0:
                drink = random_colour(_PACKETS, rng)
            door.paste(drink, (left + 1, top + 7, left + 5, top + 18))
            door.paste(drink, (left + 2, top + 3, left + 4, top + 7))
    yield Solid((11.9, 12.5), (y, y + 1), (0, 2.05), _DARK)
    yield Solid((11.89, 11.9), (y + 0.05, y + 0.95), (0.25, 1.95), door, glows=True)


def _till() -> Iterator[Solid]:
    yield Solid((7.0, 9.6), (7.3, 7.9), (0, 0.86), _GREEN)
    yield Solid((6.95, 9.65), (7.25, 7.95), (0.86, 0.92), _WOOD)
    yield Solid((8.2, 9.55), (7.38, 7.82), (0.92, 0.93), _DARK)  # the belt
    yield Solid((7.15, 7.55), (7.5, 7.9), (0.92, 1.02), _STEEL)
    yield Solid((7.33, 7.38), (7.66, 7.71), (1.02, 1.15), _DARK)
    yield Solid((7.17, 7.53), (7.62, 7.66), (1.12, 1.38), _DARK)
    yield Solid((7.19, 7.51), (7.61, 7.62), (1.14, 1.36), (130, 200, 236), glows=True)
    for x, colour in zip((8.5, 8.8, 9.2), _FRUIT, strict=False):
        yield Solid((x, x + 0.14), (7.5, 7.68), (0.93, 1.1), colour)


def _plant(x: float, y: float, rng: np.random.Generator) -> Iterator[Solid]:
    yield Solid((x - 0.16, x + 0.16), (y - 0.16, y + 0.16), (0, 0.45), (176, 100, 70))
    for _ in range(50):
        yield _ball(rng.normal((x, y, 0.85), (0.1, 0.1, 0.18)), 0.09, (66, 132, 62), rng)


def _ball(centre: np.ndarray, radius: float, colour: Colour, rng: np.random.Generator) -> Solid:
    x, y, z = ((middle - radius, middle + radius) for middle in centre)
    shade = rng.uniform(0.8, 1.05)
    return Solid(x, y, z, tuple(round(shade * part) for part in colour), is_round=True)


def _sign(words: str, aspect: float, colour: Colour = _GREEN) -> Image.Image:
    sign = Image.new("RGB", (round(64 * aspect), 64), colour)
    font = ImageFont.load_default(38)
    ImageDraw.Draw(sign).text((sign.width / 2, 32), words, _WHITE, font, "mm", stroke_width=1)
    return sign

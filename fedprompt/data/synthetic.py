"""Simply drawn pedestrians, for checks and tests. Scores on them say nothing of real people."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fedprompt.core.seeding import seeded_rng

Colour: TypeAlias = tuple[int, ...]

_WIDTH, _HEIGHT = 64, 128
_OVERSAMPLING = 2
_SKIN = ((241, 200, 170), (214, 165, 125), (160, 110, 75), (100, 68, 48))
_HAIR = ((25, 20, 20), (80, 50, 30), (200, 170, 100), (150, 150, 150))


@dataclass(frozen=True, kw_only=True)
class _Person:
    skin: Colour
    hair: Colour
    top: Colour
    trousers: Colour
    stripes: Colour | None
    bag: Colour | None
    shorts: bool
    half_width: float


@dataclass(frozen=True, kw_only=True)
class _Camera:
    wall: Colour
    floor: Colour
    gain: np.ndarray  # per channel: its light and white balance
    blur: float


def draw_site(
    folder: Path, *, people: int, cameras: int = 2, shots: int = 2, seed: int = 0
) -> None:
    """Write PERSON/CAMERA/FILE. The folder's name decides who and where."""
    rng = seeded_rng(seed, "synthetic", folder.name)
    views = {f"cam{number + 1}": _random_camera(rng) for number in range(cameras)}
    for number in range(people):
        person = _random_person(rng)
        for name, camera in views.items():
            target = folder / f"person-{number:03}" / name
            target.mkdir(parents=True, exist_ok=True)
            for shot in range(shots):
                _photograph(person, camera, rng).save(target / f"{shot}.png")


def draw_strangers(count: int) -> list[Image.Image]:
    """Different people, in front of one camera. Always the same."""
    rng = seeded_rng("strangers")
    camera = _random_camera(rng)
    return [_photograph(_random_person(rng), camera, rng) for _ in range(count)]


def _colour(rng: np.random.Generator, low: int = 15, high: int = 240) -> Colour:
    return tuple(rng.integers(low, high, size=3).tolist())


def _random_person(rng: np.random.Generator) -> _Person:
    return _Person(
        skin=_SKIN[rng.integers(len(_SKIN))],
        hair=_HAIR[rng.integers(len(_HAIR))],
        top=_colour(rng),
        trousers=_colour(rng, high=170),
        stripes=_colour(rng) if rng.random() < 0.3 else None,
        bag=_colour(rng) if rng.random() < 0.4 else None,
        shorts=rng.random() < 0.25,
        half_width=rng.uniform(9, 13),
    )


def _random_camera(rng: np.random.Generator) -> _Camera:
    return _Camera(
        wall=_colour(rng, 80, 210),
        floor=_colour(rng, 70, 150),
        gain=rng.uniform(0.8, 1.1) * rng.uniform(0.9, 1.1, size=3),
        blur=rng.uniform(0.3, 0.9),
    )


def _photograph(person: _Person, camera: _Camera, rng: np.random.Generator) -> Image.Image:
    canvas = Image.new("RGB", (_OVERSAMPLING * _WIDTH, _OVERSAMPLING * _HEIGHT), camera.wall)
    draw = ImageDraw.Draw(canvas)
    draw.rectangle((0, canvas.height * rng.uniform(0.5, 0.8), *canvas.size), camera.floor)
    for _ in range(3):
        left, top = rng.uniform(-0.1, 0.9) * canvas.width, rng.uniform(0, 0.5) * canvas.height
        box = (left, top, left + rng.uniform(10, 50), top + rng.uniform(20, 100))
        draw.rectangle(box, _colour(rng, 60, 220))
    _draw_person(draw, person, rng)
    image = canvas.reduce(_OVERSAMPLING).filter(ImageFilter.GaussianBlur(camera.blur))
    pixels = np.asarray(image) * camera.gain + rng.normal(0, 3, (_HEIGHT, _WIDTH, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _draw_person(draw: ImageDraw.ImageDraw, person: _Person, rng: np.random.Generator) -> None:
    scale = _OVERSAMPLING * rng.uniform(0.88, 1.0)
    centre, head = _OVERSAMPLING * rng.uniform(27, 37), _OVERSAMPLING * rng.uniform(2, 10)
    half, stride = person.half_width * rng.uniform(0.8, 1.0), rng.uniform(0, 9)

    def at(*points: tuple[float, float]) -> list[tuple[float, float]]:
        return [(centre + scale * x, head + scale * y) for x, y in points]

    for side in (-1, 1):
        hip = (side * half / 2, 60)
        knee = (side * (5 + stride / 2), 86)
        foot = (side * (5 + stride), 112)
        shin = person.skin if person.shorts else person.trousers
        draw.line(at(knee, foot), shin, round(7 * scale))
        draw.line(at(hip, knee), person.trousers, round(10 * scale))
        draw.ellipse(at((foot[0] - 5, 110), (foot[0] + 5, 116)), person.hair)
        hand = (side * (half + rng.uniform(1, 7)), 58)
        draw.line(at((side * half, 23), hand), person.top, round(6 * scale))
        draw.ellipse(at((hand[0] - 3, 56), (hand[0] + 3, 63)), person.skin)
    draw.rounded_rectangle(at((-half, 19), (half, 63)), 4 * scale, person.top)
    if person.stripes:
        for y in range(27, 60, 9):
            draw.rectangle(at((-half, y), (half, y + 3)), person.stripes)
    if person.bag:
        x = rng.choice((-1, 1)) * half
        draw.rectangle(at((x - 5, 44), (x + 5, 62)), person.bag)
    draw.ellipse(at((-7, 2), (7, 20)), person.skin)
    draw.chord(at((-7.5, 0), (7.5, 18)), 180, 360, person.hair)

"""One camera's shapes, checked as a user wrote or drew them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Field

from fedprompt.core.config_files import Config, inside
from fedprompt.core.errors import FedPromptError
from fedprompt.geometry.shapes import Point, Shape, area, crosses_itself
from fedprompt.protocol.mqtt.topics import checked_name

MAX_SHAPES = 32  # of each kind, on one camera
MAX_POINTS = 64

_LEAST_AREA = 1e-7  # less than a pixel


def _named(role: str, checked: Callable[[Shape], Shape], table: Any) -> dict[str, Shape]:
    if not isinstance(table, Mapping):
        raise FedPromptError(f"Give each {role} a name and its points, as NAME = [[X, Y], ...].")
    if len(table) > MAX_SHAPES:
        raise FedPromptError(f"There are {len(table)} {role}s. Keep {MAX_SHAPES} at most.")
    shapes = {}
    for typed, points in table.items():
        name = checked_name(str(typed), f"{role} name")
        if name in shapes:
            raise FedPromptError(f"Two {role}s are named {name!r}. Give each its own name.")
        with inside(f"The {role} {name!r}"):
            shapes[name] = checked(_points(points))
    return shapes


def _points(points: Any) -> Shape:
    if not isinstance(points, list | tuple) or not all(map(_is_pair, points)):
        raise FedPromptError("Write its points as pairs of numbers: [[0.1, 0.5], [0.9, 0.5], ...].")
    if len(points) > MAX_POINTS:
        raise FedPromptError(f"It has {len(points)} points. Keep {MAX_POINTS} at most.")
    for point in points:
        if not all(0 <= value <= 1 for value in point):
            raise FedPromptError(
                f"The point {str(list(point))[:60]} is outside the picture, which goes from 0 "
                "to 1. Divide pixels by the picture's width and height."
            )
    return tuple((float(x), float(y)) for x, y in points)


def _is_pair(point: Any) -> bool:
    is_two = isinstance(point, list | tuple) and len(point) == 2
    return is_two and all(isinstance(v, int | float) and not isinstance(v, bool) for v in point)


def _polygon(points: Shape) -> Shape:
    if len(set(points)) < 3:
        raise FedPromptError("It has fewer than 3 corners. Give every corner, in order round it.")
    if crosses_itself(points):
        raise FedPromptError("Its edges cross each other. Give the corners in order round it.")
    if area(points) < _LEAST_AREA:
        raise FedPromptError("Its corners are all in one line. Move one of them.")
    return points


def _line(points: Shape) -> Shape:
    if len(points) != 2 or points[0] == points[1]:
        raise FedPromptError("A line has two ends. Give exactly two different points.")
    return points


_Zones: TypeAlias = Annotated[dict[str, Shape], BeforeValidator(partial(_named, "zone", _polygon))]
_Lines: TypeAlias = Annotated[
    dict[str, tuple[Point, Point]], BeforeValidator(partial(_named, "line", _line))
]
_Ignored: TypeAlias = Annotated[
    dict[str, Shape], BeforeValidator(partial(_named, "ignored region", _polygon))
]


class Layout(Config):
    """Shapes by name. A point is x and y, from 0 at the left and top to 1 at the other edges."""

    zones: _Zones = Field(default_factory=dict)
    """Polygons on the floor, as `zones.NAME = [[X, Y], ...]`."""
    lines: _Lines = Field(default_factory=dict)
    """Counting lines, as `lines.NAME = [[X, Y], [X, Y]]`. `in` is to the right, going from the
    first point to the second."""
    ignore: _Ignored = Field(default_factory=dict)
    """Polygons, written as zones are. A box that is more than half inside one is dropped."""

    @property
    def layout(self) -> "Layout":
        """Without the other fields of a class that derives from this."""
        return Layout(zones=self.zones, lines=self.lines, ignore=self.ignore)

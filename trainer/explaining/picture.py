"""One row of heat maps for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedprompt.core.files import atomic_file

_PANEL_INCHES = 1.3


@dataclass(frozen=True, kw_only=True)
class Panel:
    title: str
    heat: np.ndarray
    floor: float | None = None  # the value drawn darkest; by default its least


def draw(rows: Sequence[tuple[np.ndarray, Sequence[Panel]]], out: Path) -> None:
    """Each row is an image's pixels, and the panels to lay over it."""
    (height, width), columns = rows[0][0].shape[:2], 1 + len(rows[0][1])
    inches = (_PANEL_INCHES * columns, (_PANEL_INCHES * height / width + 0.4) * len(rows))
    figure = Figure(inches, layout="constrained")
    for axes, (pixels, panels) in zip(
        figure.subplots(len(rows), columns, squeeze=False), rows, strict=True
    ):
        extent = (0, width, height, 0)
        for place in axes:
            place.imshow(pixels, extent=extent)
            place.set_axis_off()
        for place, panel in zip(axes[1:], panels, strict=True):
            top = max(float(panel.heat.max()), 1e-9)  # so that a map of zeros is drawn dark
            place.imshow(
                panel.heat, "inferno", vmin=panel.floor, vmax=top, alpha=0.7, extent=extent
            )
            place.set_title(panel.title, fontsize=8)
    with atomic_file(out) as stream:
        figure.savefig(stream, format="png", dpi=110)

"""A picture of frames with their ids, beside the score of those ids by round."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from fedprompt.diagnostics.scenes.scores import Scores

_DPI = 100
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
_GAP = 4  # pixels
_LABELLED_POINTS = 5  # at most, or their labels would overlap


def draw_scores(frames: Sequence[Image.Image], by_round: Sequence[Scores]) -> Image.Image:
    """Two tiles a row, of which the plot is the last."""
    width, height = frames[0].size
    tiles = [*frames, _as_image(plot_scores(by_round, width, height))]
    rows = (len(tiles) + 1) // 2
    picture = Image.new("RGB", (2 * width + _GAP, rows * (height + _GAP) - _GAP), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, 2)
        picture.paste(tile, (column * (width + _GAP), row * (height + _GAP)))
    return picture


def plot_scores(by_round: Sequence[Scores], width: int, height: int) -> Figure:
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
    axes.set_title(f"Ids of {by_round[0].true_people} new people (synthetic)", size=11)
    axes.set(xlabel="rounds of learning, with no labels", ylabel="IDF1, %")
    axes.set_ylim(max(min(values) - 10, 0), max(values) + 12)
    axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if tick <= 100])
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    return figure


def _as_image(figure: Figure) -> Image.Image:
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels)

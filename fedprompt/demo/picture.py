"""A picture of queries with their top matches, before and after tuning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.metrics import rank_gallery
from fedprompt.data.crops import Crop, Trial
from fedprompt.edge_runtime.inference.scoring import EmbeddedCrops

_MATCHES = 5
_CROP = (48, 96)
_GAP, _MARGIN, _FRAME, _HEADER = 10, 20, 3, 84
_INK, _HIT, _MISS = "#222222", "#009e73", "#d55e00"  # told apart with any colour vision


@dataclass(frozen=True)
class Search:
    query: Crop
    results: Sequence[Sequence[tuple[Crop, bool]]]  # for each set of prompts: matches, and if right


def sample_searches(trial: Trial, versions: Sequence[EmbeddedCrops], count: int) -> list[Search]:
    """Evenly spaced queries, chosen without looking at how well they do."""
    queries = versions[0].select(trial.query)[0]
    searches = []
    for index in np.unique(np.linspace(0, len(queries) - 1, count).astype(int)):
        query = queries[index]
        searches.append(Search(query, [_top(query, trial, version) for version in versions]))
    return searches


def draw_matches(
    title: str, columns: Sequence[str], sites: Mapping[str, list[Search]]
) -> Image.Image:
    step_x, step_y = _CROP[0] + _GAP, _CROP[1] + _GAP
    lefts = [
        _MARGIN + step_x + _MARGIN + column * (_MATCHES * step_x + _MARGIN)
        for column in range(len(columns) + 1)
    ]
    height = _HEADER + sum(_MARGIN + len(rows) * step_y for rows in sites.values()) + _GAP
    picture = Image.new("RGB", (lefts[-1] - _GAP, height), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    draw.text((_MARGIN, 10), title, _INK, ImageFont.load_default(18))
    legend = "Green: the same person, of whom there may be few crops. Orange cross: someone else."
    draw.text((_MARGIN, 35), legend, _INK, font)
    for left, label in zip([_MARGIN, *lefts], ["Query", *columns], strict=False):
        draw.text((left, _HEADER - 22), label, _INK, font)
    top = _HEADER
    for site, searches in sites.items():
        draw.text((_MARGIN, top), site, "#666666", font)
        top += _MARGIN
        for search in searches:
            picture.paste(search.query.open().resize(_CROP), (_MARGIN, top))
            for left, matches in zip(lefts, search.results, strict=False):
                for rank, (crop, is_hit) in enumerate(matches):
                    picture.paste(_framed(crop, is_hit), (left + rank * step_x, top))
            top += step_y
    return picture


def _top(query: Crop, trial: Trial, version: EmbeddedCrops) -> list[tuple[Crop, bool]]:
    one, (crops, gallery) = version.select([query])[1], version.select(trial.gallery)
    ranking = rank_gallery(gallery.vectors @ one.vectors[0], one.people[0], one.cameras[0], gallery)
    best = zip(ranking.order[:_MATCHES], ranking.hits, strict=False)
    return [(crops[row], bool(is_hit)) for row, is_hit in best]


def _framed(crop: Crop, is_hit: bool) -> Image.Image:
    tile = crop.open().resize(_CROP)
    draw = ImageDraw.Draw(tile)
    draw.rectangle((0, 0, tile.width - 1, tile.height - 1), None, _HIT if is_hit else _MISS, _FRAME)
    if not is_hit:
        draw.rectangle((0, 0, 14, 14), _MISS)
        draw.line((3, 3, 11, 11), "white", 2)
        draw.line((3, 11, 11, 3), "white", 2)
    return tile

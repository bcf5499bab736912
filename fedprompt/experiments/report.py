"""An experiment's results: as a table, CSV, JSON and curves."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from fedprompt.core.files import atomic_file, write_atomically
from fedprompt.core.records import Record, Versioned
from fedprompt.core.tables import as_csv
from fedprompt.experiments.fleet import OF_SITE, mean_scores
from fedprompt.experiments.trial import Point

_MARKERS = "os^Dv<>"


class TrialResult(Record):
    run: str
    left_out: str | None
    seed: int
    curve: list[Point]


class Spread(Record):
    mean: float
    std: float | None  # over the seeds, if there are several


class Summary(Record):
    """A run at one round. Left-out domains are averaged first, then seeds."""

    round: int
    megabytes_sent: float
    scores: dict[str, Spread]


class Results(Versioned):
    experiment: dict[str, Any]
    summary: dict[str, list[Summary]]  # by run, then by round
    trials: list[TrialResult]


def mean_of_lone_devices(curves: Sequence[list[Point]]) -> list[Point]:
    """Over each site's devices first, so that sites count as they do for a fleet."""
    means = []
    for points in zip(*curves, strict=True):
        sites = defaultdict(list)
        for point in points:
            sites[tuple(point.scores)].append(point.scores)  # one of the names is its site's
        scores = mean_scores([mean_scores(own) for own in sites.values()])
        means.append(Point(round=points[0].round, bytes_sent=0, scores=scores))
    return means


def summarise(trials: Sequence[TrialResult]) -> dict[str, list[Summary]]:
    points: dict[tuple[str, int], dict[int, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for point in trial.curve:
            points[trial.run, point.round][trial.seed].append(point)
    summary = defaultdict(list)
    for (run, number), by_seed in points.items():
        every = [point for folds in by_seed.values() for point in folds]
        seeds = [mean_scores([point.scores for point in folds]) for folds in by_seed.values()]
        scores = {}
        for key in mean_scores(seeds):
            values = [own[key] for own in seeds]
            scores[key] = Spread(mean=fmean(values), std=stdev(values) if len(values) > 1 else None)
        megabytes = fmean(point.bytes_sent for point in every) / 1e6
        summary[run].append(Summary(round=number, megabytes_sent=megabytes, scores=scores))
    return dict(summary)


def table(results: Results) -> str:
    """The last round of each run, never its best one."""
    of_sites = [key for key in _score_names(results) if OF_SITE in key]
    overall = [key for key in _score_names(results) if OF_SITE not in key]
    rows, site_rows = [["run", *overall, "rounds", "MB sent"]], [["run", *of_sites]]
    for run, (*_, last) in results.summary.items():
        cells = (_cell(last.scores[key]) for key in overall)
        rows.append([run, *cells, str(last.round), f"{last.megabytes_sent:.2f}"])
        site_rows.append([run, *(_cell(last.scores[key]) for key in of_sites)])
    return _aligned(rows) + (f"\n\n{_aligned(site_rows)}" if len(of_sites) > 1 else "")


def _cell(score: Spread) -> str:
    return f"{score.mean:.1f}" + ("" if score.std is None else f" ± {score.std:.1f}")


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )


def write_report(results: Results, out: Path) -> None:
    keys = _score_names(results)
    rows: list[list[object]] = [
        [
            "run",
            *(f"{key}{part}" for key in keys for part in ("", "_std")),
            "rounds",
            "megabytes_sent",
        ]
    ]
    for run, (*_, last) in results.summary.items():
        values = (value for key in keys for value in (last.scores[key].mean, last.scores[key].std))
        cells = [None if value is None else round(value, 2) for value in values]
        rows.append([run, *cells, last.round, round(last.megabytes_sent, 3)])
    write_atomically(out / "results.csv", as_csv(rows), is_public=True)
    write_atomically(
        out / "results.json", results.model_dump_json(indent=1).encode(), is_public=True
    )
    with atomic_file(out / "curves.png", is_public=True) as stream:
        _curves(results, keys[0]).savefig(stream, format="png", dpi=120)


def _score_names(results: Results) -> list[str]:
    return list(next(iter(results.summary.values()))[-1].scores)


def _curves(results: Results, key: str) -> Figure:
    figure = Figure((11, 4.2), layout="constrained")
    by_round, by_bytes = figure.subplots(1, 2, sharey=True)
    handles = []
    for index, curve in enumerate(results.summary.values()):
        means = [point.scores[key].mean for point in curve]
        spreads = [point.scores[key].std or 0 for point in curve]
        for axes, xs in (
            (by_round, [point.round for point in curve]),
            (by_bytes, [point.megabytes_sent for point in curve]),
        ):
            colour, marker = f"C{index % 10}", _MARKERS[index % len(_MARKERS)]
            handle = (
                axes.errorbar(xs, means, spreads, color=colour, marker=marker, markersize=4)
                if curve[-1].round
                else axes.axhline(means[0], color=colour, linestyle="--")
            )
        handles.append(handle)
    by_round.set(xlabel="round", ylabel=f"{key.replace('_', ' ')}, %")
    by_round.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not any(curve[-1].megabytes_sent for curve in results.summary.values()):
        by_bytes.set_xlim(1, 10)  # a log axis needs some positive range
    by_bytes.set(xlabel="MB sent by all devices", xscale="log")
    by_bytes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    by_bytes.xaxis.set_major_formatter("{x:g}")
    by_bytes.tick_params(axis="x", which="minor", labelbottom=False)
    for axes in (by_round, by_bytes):
        axes.grid(alpha=0.3)
    legend = figure.legend(handles, list(results.summary), loc="outside right center")
    for text in (figure.suptitle(results.experiment["title"]), *legend.get_texts()):
        text.set_parse_math(False)  # a $ in a user's name stays a $
    return figure

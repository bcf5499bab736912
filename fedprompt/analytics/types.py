"""A report, as JSON and the HTTP API give it. It holds no person's number or name.

Times are ISO 8601 with the site's offset. A median or a mean of nothing is None.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Day:
    """One day of the site's calendar, as far as it lies in the period."""

    date: str
    people: int
    visits: int
    returning: int
    median_dwell_s: float | None
    is_partial: bool = False  # the period cuts it, or it is not over


@dataclass(frozen=True, kw_only=True)
class Hour:
    """Occupancy in one hour. Someone is on the site from the start of their visit to its end."""

    start: str
    visits: int  # that began in it
    present: int  # visits that touched it
    mean_occupancy: float
    peak_occupancy: int


@dataclass(frozen=True, kw_only=True)
class Dwell:
    """The stays at one place. A stay is an unbroken time there."""

    camera: str
    visits: int  # that came there
    stays: int
    median_dwell_s: float | None
    mean_dwell_s: float | None
    total_dwell_s: float


@dataclass(frozen=True, kw_only=True)
class CameraDwell(Dwell):
    """The stays in one camera's picture."""

    first_seen: int  # visits that began there
    last_seen: int  # visits that ended there


@dataclass(frozen=True, kw_only=True)
class ZoneDwell(Dwell):
    """The stays in one zone."""

    zone: str


@dataclass(frozen=True, kw_only=True)
class Crossings:
    """How often one line was crossed, each way."""

    camera: str
    line: str
    crossed_in: int
    crossed_out: int


@dataclass(frozen=True, kw_only=True)
class Route:
    """Walks from one camera to the next, within visits."""

    source: str
    target: str
    walks: int
    median_walk_s: float | None  # below 0 where the views overlap


@dataclass(frozen=True, kw_only=True)
class Report:
    """One period at one site's cameras."""

    format_version: int = 1
    since: str | None  # None from the beginning
    until: str | None  # the first moment that is left out; None for no end
    timezone: str
    staff: bool  # whether they are counted
    visit_gap_s: float
    tallied_until: str | None  # up to here the sightings have expired, and tallies stand in
    unsettled: int  # people whose ids the device has yet to review
    people: int
    visits: int  # that began in the period
    returning: int  # people who had come before
    median_dwell_s: float | None  # of a visit
    mean_dwell_s: float | None
    days: list[Day]  # on which anyone was there
    hours: list[Hour]  # of those days
    cameras: list[CameraDwell]
    zones: list[ZoneDwell]
    lines: list[Crossings]
    routes: list[Route]  # the busiest first
    is_empty: bool = False  # nobody was seen: by a camera, in a zone or at a line
    notes: tuple[str, ...] = ()  # what a reader of these figures must know

"""What a device tunes on and checks new prompts with: labelled images, or its cameras' tracks."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.core.progress import Cancelled
from fedprompt.data.classes import ClassData
from fedprompt.data.crops import Dataset, Labelled
from fedprompt.edge_runtime.federation.validation import ValidatorSource, validator_for
from fedprompt.edge_runtime.inference.tasks import read_data, training_items
from fedprompt.edge_runtime.learning.schedule import Schedule
from fedprompt.edge_runtime.state_folder import prior_of
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import TrackTuning, TuningSettings

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery import Gallery

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnData:
    """A device's training items, and its validator of new prompts."""

    items: Sequence[Labelled] | Callable[[Prompts, Cancelled], Sequence[Labelled]] = ()
    validators: ValidatorSource | None = None
    shortage: Callable[[], str | None] | None = None  # says why there is too little to tune on
    has_new: Callable[[], bool] = lambda: True  # whether a run without end has more to gain
    schedule: Schedule | None = None  # of a device that also watches cameras
    prior: Tensors = field(default_factory=dict)


def are_tracks(data: object) -> bool:
    """Whether a device's data is a gallery, which is imported only where it is used."""
    return not isinstance(data, str | os.PathLike | Dataset | ClassData | None)


def own_data(
    bundle: Bundle,
    data: str | os.PathLike[str] | Dataset | ClassData | Gallery | None,
    settings: TuningSettings,
    *,
    check: bool,
) -> OwnData:
    if data is None:
        return OwnData()
    if isinstance(data, str | os.PathLike):
        data = read_data(bundle, Path(data).expanduser())
    if not isinstance(data, Dataset | ClassData):
        from fedprompt.edge_runtime.learning.tracks import Tracks

        assert isinstance(settings, TrackTuning)  # a gallery's bundle embeds
        tracks = Tracks(data, settings.rounds_per_track)
        schedule = Schedule(
            tracks.seen_at, quiet_s=settings.quiet_s, hours_a_day=settings.hours_a_day
        )
        validators = tracks.validator if check else None
        return OwnData(tracks.to_tune_on, validators, tracks.shortage, tracks.has_new, schedule)
    items = training_items(bundle, data)
    log.info(
        "Tuning on %d images with %d labels in %s (%s); %d images are held out",
        len(items),
        len({item.label for item in items}),
        data.root,
        data.layout,
        len(data.test),
    )
    validator = validator_for(bundle, data) if check else None
    if check and not validator:
        log.info("Too little is held out to check new prompts, so the fleet's verdict decides")
    return OwnData(items, (lambda: validator) if validator else None, prior=prior_of(bundle, items))

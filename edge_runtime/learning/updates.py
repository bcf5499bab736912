"""From a round's tuned tensors to the update that a device sends, and what it keeps. No torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fedprompt.core.progress import Cancelled, never
from fedprompt.data.crops import Labelled
from fedprompt.edge_runtime.federation.privacy import CLAIMED_SAMPLES, check_privacy, privatised
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.state_folder import CARRIED
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle
from fedprompt.formats.compression import compress
from fedprompt.formats.prompts import Prompts, Update, backbone_shapes, check_update
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods import method_of
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.own_part import split_off_own_part, with_own_part

ItemsOfRound: TypeAlias = Callable[[Prompts, Cancelled], Sequence[Labelled]]


@dataclass(frozen=True, kw_only=True)
class Trained:
    """What one round's training gave, before anything is kept back."""

    tensors: Tensors
    local_state: Tensors
    samples: int
    mean_loss: float


@dataclass(frozen=True, kw_only=True)
class Tuned:
    """The result of one round of local training."""

    update: Update
    local_state: Tensors
    mean_loss: float


class UpdateMaker(ABC):
    """Runs a round of local training, and makes the update to send."""

    def __init__(self, bundle: Bundle, settings: TuningSettings, name: str) -> None:
        check_privacy(bundle, settings)
        self._bundle = bundle
        self._settings = settings
        self._method = method_of(bundle)
        self._name = name
        self._first: Tensors = {}
        if settings.share < 1:
            first = Prompts.load(bundle.checked_path(FIRST_PROMPTS), bundle).tensors
            self._first = {n: own for n, own in first.items() if n not in self._method.sent_whole}

    def tune(self, start: Prompts, local_state: Tensors, cancelled: Cancelled = never) -> Tuned:
        """Tune for the round after `start`, without a pause."""
        return self.tune_in(Shift(cancelled), start, local_state)

    def tune_in(self, shift: Shift, start: Prompts, local_state: Tensors) -> Tuned:
        """Tune for the round after `start`, at the pace of a shift."""
        settings = self._settings
        whole = with_own_part(start, local_state)
        trained = self._train(whole, local_state, shift)
        tensors, kept = trained.tensors, trained.local_state
        source = f"The update for round {start.header.round + 1}"
        check_update(tensors, source, self._bundle, backbone_shapes(start.tensors))
        if settings.share < 1:
            tensors, own = split_off_own_part(tensors, self._first, settings.share, whole)
            kept = kept | own
        samples = trained.samples
        loss: float | None = trained.mean_loss
        if settings.privacy_noise:
            tensors = privatised(tensors, start.tensors, self._method.untuned, settings)
            samples = CLAIMED_SAMPLES
            loss = None
        carried = under(CARRIED, local_state)  # the last update's rounding error
        sent, carried = compress(tensors, start.tensors, settings.encoding, carried)
        return Tuned(
            update=Update.create(start, sent, sender=self._name, samples=samples, loss=loss),
            local_state=kept | prefixed(CARRIED, carried),
            mean_loss=trained.mean_loss,
        )

    @abstractmethod
    def _train(self, start: Prompts, local_state: Tensors, shift: Shift) -> Trained:
        """Train from the fleet's prompts, to which the site's own part has been added."""

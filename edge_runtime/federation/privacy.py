"""Differential privacy for all of a device's training images, kept by the device itself."""

import math
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import write_atomically
from fedprompt.core.records import Versioned, read_record
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import PROTOTYPES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of
from fedprompt.methods.base import TuningSettings

CLAIMED_SAMPLES = 100  # sent in place of the true count

_LEDGER = "privacy.json"
_LARGEST_NORMAL = 9  # `_normal` gives nothing beyond this
_SENSITIVITY = 2  # in clipping norms: other images could give the opposite change


def check_privacy(bundle: Bundle, settings: TuningSettings) -> None:
    if settings.privacy_noise and not method_of(bundle).needs_torch:
        raise FedPromptError(
            "A finished model learns through its neck, which is never sent under differential "
            "privacy. Leave privacy_noise out, or use a transformer's bundle."
        )
    if settings.privacy_noise and PROTOTYPES in bundle.spec.update_shapes:
        raise FedPromptError(
            f"{bundle.spec.method} sends prototypes of the device's classes, which noise would "
            "not hide. Leave privacy_noise out, or use another method."
        )


def privatised(
    tensors: Tensors, start: Tensors, untuned: Collection[str], settings: TuningSettings
) -> Tensors:
    """Clip the whole change, and add Gaussian noise. What is not tuned goes back as it came."""
    changes = {n: t.astype(np.float64) - start[n] for n, t in tensors.items() if n not in untuned}
    norm = math.sqrt(sum(np.square(change).sum() for change in changes.values()))
    scale = settings.privacy_clip / max(norm, settings.privacy_clip)
    sigma = settings.own_noise
    return {name: start[name] for name in tensors} | {
        name: (start[name] + scale * change + sigma * _normal(change.shape)).astype(np.float32)
        for name, change in changes.items()
    }


def check_shared_noise(noises: Sequence[float], fewest: int, settings: TuningSettings) -> None:
    """The noise must be whole in the sum of any `fewest` of a round's devices."""
    surely = math.hypot(*sorted(noises)[:fewest])
    needed = settings.privacy_noise * settings.privacy_clip
    if settings.privacy_shared_by > 1 and surely < needed * (1 - 1e-9):
        raise FedPromptError(
            f"The round could close with {fewest} of its {len(noises)} devices, whose noise adds "
            f"up to {surely:.3g}, not {needed:.3g}. Give all the same privacy settings, and "
            "raise --min-clients or lower privacy_shared_by."
        )


def largest_summand(settings: TuningSettings) -> float:
    """What no value of a privatised change exceeds, once it is weighted."""
    return CLAIMED_SAMPLES * (settings.privacy_clip + _LARGEST_NORMAL * settings.own_noise)


def _normal(shape: tuple[int, ...]) -> np.ndarray:
    """Box and Muller's transform of the system's randomness: NumPy's can be predicted."""
    bits = np.frombuffer(os.urandom(16 * math.prod(shape)), np.uint64).reshape(2, *shape)
    radius, angle = ((bits >> np.uint64(11)) + 1.0) / 2**53
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)


class _Ledger(Versioned):
    """The stored count of a device's noised updates."""

    updates: dict[PositiveFloat, PositiveInt]  # how many were made with each privacy_noise


class Budget:
    """The privacy budget: the epsilon that is spent, and whether one more update fits.

    An update is recorded on disk before it is sent, so a crash can only count too much.
    """

    def __init__(self, folder: Path, settings: TuningSettings) -> None:
        self._path = folder / _LEDGER
        self._settings = settings
        remedy = "Restore it. Without it, the privacy that was spent is unknown."
        ledger = read_record(_Ledger, self._path, remedy)
        updates = ledger.updates if ledger else {}
        self._account_for(Counter(updates))
        if not (updates or self.allows_more):
            raise FedPromptError(
                f"One update would spend an epsilon of "
                f"{epsilon_of(self._after_next, settings.privacy_delta):.3g}, and privacy_epsilon "
                f"is {settings.privacy_epsilon:g}. Raise that, or privacy_noise."
            )

    def spend(self) -> None:
        write_atomically(self._path, _Ledger(updates=self._after_next).encode())
        self._account_for(self._after_next)

    def _account_for(self, updates: Counter[float]) -> None:
        settings = self._settings
        self._after_next = updates + Counter([settings.privacy_noise])
        self.spent = epsilon_of(updates, settings.privacy_delta)
        after_next = epsilon_of(self._after_next, settings.privacy_delta)
        self.allows_more = after_next <= settings.privacy_epsilon


def epsilon_of(updates: Mapping[float, int], delta: float) -> float:
    from dp_accounting import GaussianDpEvent
    from dp_accounting.rdp import RdpAccountant

    accountant = RdpAccountant()
    for noise, count in updates.items():
        accountant.compose(GaussianDpEvent(noise / _SENSITIVITY), count)
    return float(accountant.get_epsilon(delta))

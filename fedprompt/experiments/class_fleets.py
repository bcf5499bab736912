"""Devices that classify. A partition, a (devices, classes) table of weights, deals their images."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.class_names import checked_classes
from fedprompt.data.classes import Example, hold_out, read_class_data
from fedprompt.data.crops import Split, readable
from fedprompt.edge_runtime import Classifier
from fedprompt.edge_runtime.inference.tasks import score_classes
from fedprompt.edge_runtime.state_folder import prior_of
from fedprompt.experiments.config import Experiment
from fedprompt.experiments.fleet import VALIDATION, Scores, left_out_domains
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)

_DEFAULT_DEVICES, _DEFAULT_ALPHA = 10, 0.5
_ACCURACY = "accuracy"
_UNSEEN = "unseen_domain"
_BASE = "base"
_NOVEL = "novel"


@dataclass(frozen=True)
class _Member:
    name: str
    train: Sequence[Example]
    test: Sequence[Example]
    tunes: bool


class ClassSource:
    """An experiment's images of classes, from which a fleet is dealt for each fold and seed."""

    def __init__(self, experiment: Experiment) -> None:
        self.split = split = experiment.split
        if len(experiment.data) > 1 or split.kind == "camera":
            raise FedPromptError(
                "To classify, give one data folder, and split by domain, pathological or dirichlet."
            )
        if split.kind == "domain" and split.held_out_devices:
            raise FedPromptError(
                "A split by domain has no held_out_devices. Use leave_out instead."
            )
        unused = "alpha" if split.kind == "pathological" else "classes_per_device"
        if unused in split.model_fields_set:
            log.warning("[split]: %r has no effect on a %s split. Remove it.", unused, split.kind)
        data = read_class_data(experiment.data[0], Split(holdout=experiment.holdout))
        train, test = (
            hold_out(data.train, VALIDATION) if experiment.validation else (data.train, data.test)
        )
        self.train, self.test = readable(train), readable(test)
        self.items = [*self.train, *self.test]
        checked_classes(data.classes, data.root)
        base = len(data.classes) - int(len(data.classes) * split.novel_share)
        self.classes, self.novel = data.classes[:base], data.classes[base:]
        if split.novel_share and min(len(self.classes), len(self.novel)) < 2:
            raise FedPromptError(
                "novel_share must leave 2 classes or more on each side. Change it."
            )
        self.domains = sorted({example.viewpoint for example in self.items})
        self.folds = left_out_domains(split.leave_out, self.domains)

    def fleet(self, left_out: str | None, seed: int) -> "ClassFleet":
        split, rng, classes = self.split, seeded_rng(seed, "partition"), len(self.classes)
        sources = [domain for domain in self.domains if domain != left_out]
        groups = [[domain] for domain in sources] if split.kind == "domain" else [sources]
        devices = split.devices or (1 if split.kind == "domain" else _DEFAULT_DEVICES)
        members: list[_Member] = []
        for domains in groups:
            if split.kind == "pathological":
                spare = split.held_out_devices
                weights = pathological(devices, spare, classes, split.classes_per_device, rng)
            else:
                alpha = split.alpha or (_DEFAULT_ALPHA if split.kind == "dirichlet" else None)
                weights = dirichlet(devices + split.held_out_devices, classes, alpha, rng)
            # Held-out devices are dealt from a second copy. They use it for their prior alone, and
            # taking images from the others would leave their own classes less trained.
            for tunes, shares in ((True, weights[:devices]), (False, weights[devices:])):
                train, test = (
                    deal([e for e in side if e.viewpoint in domains], self.classes, shares, rng)
                    for side in (self.train, self.test)
                )
                for own in zip(train, test, strict=True):
                    members.append(_Member(str(len(members)), *own, tunes=tunes))
        kept = [member for member in members if member.train]
        if not any(member.tunes and member.test for member in kept):
            raise FedPromptError(
                "No device has both training and test images. Use fewer, or another holdout."
            )
        if len(kept) < len(members):
            log.warning("Seed %d leaves %d devices without images", seed, len(members) - len(kept))
        return ClassFleet(
            members={member.name: member for member in kept},
            classes=self.classes,
            novel=self.novel,
            test=self.test if self.novel else [],
            unseen=[example for example in self.items if example.viewpoint == left_out],
        )


@dataclass(frozen=True, kw_only=True)
class ClassFleet:
    """Devices that classify. Each has a test set, unless the score is on novel classes."""

    members: dict[str, _Member]
    classes: list[str]  # those that are tuned on
    novel: list[str]
    test: list[Example]  # of both kinds of class, where some are novel
    unseen: list[Example]  # the domain left out

    @property
    def training(self) -> dict[str, Sequence[Example]]:
        return {name: member.train for name, member in self.members.items() if member.tunes}

    @property
    def test_sets(self) -> list[str]:
        unseen = [_UNSEEN] if self.unseen else []
        if self.novel:
            return [*unseen, _NOVEL, _BASE]
        return [*unseen, *(name for name, member in self.members.items() if member.test)]

    def score(
        self, test_set: str, model: Classifier, prompts: Prompts | None, local_state: Tensors
    ) -> Scores:
        if member := self.members.get(test_set):
            model = model.trying(prompts, local_state or prior_of(model.bundle, member.train))
            return {_ACCURACY: _accuracy(model, member.test)}
        model = model.trying(prompts, {})  # an unseen domain or class gets the global prompts alone
        if test_set == _NOVEL:
            model.set_classes(self.novel)
        return {_ACCURACY: _accuracy(model, self.unseen if test_set == _UNSEEN else self.test)}

    def join(self, each: Mapping[str, Scores]) -> Scores:
        found = {test_set: each[test_set][_ACCURACY] for test_set in self.test_sets}
        scores = {_UNSEEN: found.pop(_UNSEEN)} if self.unseen else {}
        if self.novel:
            base, novel = found[_BASE], found[_NOVEL]
            return scores | {
                "harmonic_mean": harmonic_mean([base, novel]),
                _BASE: base,
                _NOVEL: novel,
            }
        tuning = [value for name, value in found.items() if self.members[name].tunes]
        held_out = [value for name, value in found.items() if not self.members[name].tunes]
        scores |= {_ACCURACY: fmean(tuning), "worst_device": min(tuning)}
        return scores | {"held_out_devices": fmean(held_out)} if held_out else scores


def _accuracy(model: Classifier, examples: Sequence[Example]) -> float:
    classes = set(model.classes)
    return score_classes(model, [e for e in examples if e.label in classes])["accuracy"]


def pathological(
    devices: int, spare_devices: int, classes: int, per_device: int, rng: np.random.Generator
) -> np.ndarray:
    """Give each device a few classes, the least used first, so that `devices` cover them all."""
    if not classes / devices <= per_device <= classes:
        raise FedPromptError(
            f"{devices} devices with {per_device} classes each cannot share out {classes} classes. "
            f"Set classes_per_device from {-(-classes // devices)} to {classes}, or change devices."
        )
    weights = np.zeros((devices + spare_devices, classes))
    for row in weights:
        row[np.argsort(weights.sum(0) + rng.random(classes))[:per_device]] = 1
    return weights


def dirichlet(
    devices: int, classes: int, alpha: float | None, rng: np.random.Generator
) -> np.ndarray:
    """Draw each device's share of each class. A smaller alpha skews more, and None not at all."""
    if alpha is None:
        return np.ones((devices, classes))
    return rng.dirichlet(np.full(devices, alpha), classes).T


def deal(
    examples: Sequence[Example],
    classes: Sequence[str],
    weights: np.ndarray,
    rng: np.random.Generator,
) -> list[list[Example]]:
    """Deal examples by a partition. One partition gives the same mix in training and in test."""
    by_class = defaultdict(list)
    for example in examples:
        by_class[example.label].append(example)
    hands: list[list[Example]] = [[] for _ in weights]
    for name, shares in zip(classes, weights.T, strict=True):
        if not shares.any():
            continue
        own = by_class[name]
        cuts = np.round(np.cumsum(shares) / shares.sum() * len(own)).astype(int)[:-1]
        for hand, rows in zip(hands, np.split(rng.permutation(len(own)), cuts), strict=True):
            hand += [own[row] for row in rows]
    return hands

"""Devices that classify."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from fedprompt.core.errors import FedPromptError
from fedprompt.core.prompts import Prompts
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tensorfile import Tensors
from fedprompt.data.class_names import checked_classes
from fedprompt.data.classes import Example, hold_out, read_class_data
from fedprompt.data.labelled import readable
from fedprompt.data.splits import Split
from fedprompt.edge_runtime import Classifier
from fedprompt.edge_runtime.inference.scoring import score_classes
from fedprompt.edge_runtime.local_state import prior_of
from fedprompt.simulation.experiments.config import Experiment
from fedprompt.simulation.experiments.fleet import VALIDATION, left_out_domains
from fedprompt.simulation.experiments.partitions import deal, dirichlet, pathological

log = logging.getLogger(__name__)

_DEFAULT_DEVICES, _DEFAULT_ALPHA = 10, 0.5


@dataclass(frozen=True)
class _Member:
    name: str
    train: Sequence[Example]
    test: Sequence[Example]
    tunes: bool


class ClassSource:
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
        return ClassFleet(self, kept, [e for e in self.items if e.viewpoint == left_out])


class ClassFleet:
    def __init__(self, source: ClassSource, members: list[_Member], unseen: list[Example]) -> None:
        self._source, self._members, self._unseen = source, members, unseen
        self.training = {member.name: member.train for member in members if member.tunes}

    def score(
        self, model: Classifier, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> dict[str, float]:
        source, scores = self._source, {}
        model.load_prompts(prompts, {})  # an unseen domain or class gets the global prompts alone
        if self._unseen:
            scores["unseen_domain"] = _accuracy(model, self._unseen)
        if source.novel:
            model.set_classes(source.novel)
            novel = _accuracy(model, source.test)
            model.set_classes(source.classes)
            base = _accuracy(model, source.test)
            return scores | {
                "harmonic_mean": harmonic_mean([base, novel]),
                "base": base,
                "novel": novel,
            }
        tuning: list[float] = []
        held_out: list[float] = []
        for member in (member for member in self._members if member.test):
            own = local_states.get(member.name) or prior_of(model.bundle, member.train)
            model.load_prompts(prompts, own)
            (tuning if member.tunes else held_out).append(_accuracy(model, member.test))
        scores |= {"accuracy": fmean(tuning), "worst_device": min(tuning)}
        return scores | {"held_out_devices": fmean(held_out)} if held_out else scores


def _accuracy(model: Classifier, examples: Sequence[Example]) -> float:
    classes = set(model.classes)
    return score_classes(model, [e for e in examples if e.label in classes])["accuracy"]

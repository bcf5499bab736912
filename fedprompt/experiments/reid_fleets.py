"""Devices that re-identify. Each data set is a domain."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.checks import check_scorable, crops_for_tuning
from fedprompt.data.crops import (
    Crop,
    Dataset,
    Split,
    all_against_all,
    by_person,
    camera_against_camera,
)
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.tasks import EmbeddedCrops
from fedprompt.experiments.config import Experiment
from fedprompt.experiments.fleet import OF_SITE, VALIDATION, Scores, left_out_domains, mean_scores
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors, prefixed


@dataclass(frozen=True)
class ReidFleet:
    """Devices that re-identify. Each site is a test set."""

    training: dict[str, list[Crop]]
    homes: dict[str, str]  # each device's site
    seen: dict[str, Dataset]  # the sites to score, of those that tune
    unseen: dict[str, Dataset]

    @property
    def test_sets(self) -> list[str]:
        return [*self.unseen, *self.seen]

    def score(
        self, test_set: str, model: Embedder, prompts: Prompts | None, local_state: Tensors
    ) -> Scores:
        model.load_prompts(prompts)
        site = (self.unseen | self.seen)[test_set]
        crops = EmbeddedCrops(model, site)
        plain = crops.scores()
        scores = {"mAP": plain["mAP"], "rank1": plain["rank1"]}
        if site.names_cameras:
            crops.standardise()
            scores["standardised_mAP"] = crops.scores()["mAP"]
        return scores | {f"mAP{OF_SITE}{test_set}": plain["mAP"]}

    def join(self, each: Mapping[str, Scores]) -> Scores:
        unseen = mean_scores([each[site] for site in self.unseen])
        return prefixed("unseen_", unseen) | mean_scores([each[site] for site in self.seen])

    def apart(self) -> dict[str, "ReidFleet"]:
        """Each device as a fleet of its own, which is scored on its own site."""
        return {
            name: replace(
                self,
                training={name: crops},
                seen={site: data for site, data in self.seen.items() if site == self.homes[name]},
            )
            for name, crops in self.training.items()
        }


def for_validation(site: Dataset) -> Dataset:
    """A fifth of its training people take the place of those held out, and are searched alike."""
    train, validation = VALIDATION.apply(site.train)
    search = camera_against_camera if len(site.trials) > 1 else all_against_all
    return replace(site, train=train, trials=search(validation))


class ReidSource:
    """An experiment's sites, from which a fleet is dealt for each fold and seed."""

    classes: list[str]

    def __init__(self, experiment: Experiment) -> None:
        self._split = split = experiment.split
        if split.kind not in ("domain", "camera") or split.held_out_devices:
            raise FedPromptError(
                "To re-identify, split by domain or by camera, without held_out_devices."
            )
        self.classes, self._sites = [], dict[str, Dataset]()
        for folder in experiment.data:
            site = read_dataset(folder, Split(holdout=experiment.holdout))
            if experiment.validation:
                site = for_validation(site)
            check_scorable(site)
            if (name := folder.resolve().name) in self._sites:
                raise FedPromptError(f"Two data folders are called {name!r}. Rename one.")
            self._sites[name] = replace(site, train=crops_for_tuning(site))
        self.items = [crop for site in self._sites.values() for crop in (*site.train, *site.test)]
        self.domains = list(self._sites)
        self.folds = left_out_domains(split.leave_out, self.domains)

    def fleet(self, left_out: str | None, seed: int) -> ReidFleet:
        seen = {name: site for name, site in self._sites.items() if name != left_out}
        training, homes = defaultdict(list), {}
        for name, site in seen.items():
            rng = seeded_rng(seed, "partition", name)  # a site's devices are the same in each fold
            people = list(by_person(site.train).values())
            hands = rng.permutation(len(people)) % (self._split.devices or 1)
            for hand, crops in zip(hands, people, strict=True):
                for crop in crops:
                    share = crop.camera if self._split.kind == "camera" else hand
                    if share is None:
                        raise FedPromptError(
                            f"{crop.path} has no camera. Name cameras, or split by domain."
                        )
                    training[f"{name}/{share}"].append(crop)
                    homes[f"{name}/{share}"] = name
        if any(len(by_person(crops)) < 2 for crops in training.values()):
            raise FedPromptError("A device would have one person to tune on. Use fewer devices.")
        unseen = {left_out: self._sites[left_out]} if left_out else {}
        return ReidFleet(dict(training), homes, seen if self._split.score_sources else {}, unseen)

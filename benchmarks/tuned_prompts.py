"""Prompts tuned for one bundle by several sites, with the default settings."""

from collections.abc import Mapping
from pathlib import Path

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.files import write_atomically
from fedprompt.core.prompts import Prompts
from fedprompt.data.crops import Dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.training.tuner import Tuner
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.model.towers import Towers

ROUNDS = 3


def tuned_prompts(embedder: Embedder, sites: Mapping[str, Dataset], path: Path) -> Prompts:
    """Tuned on each site's training people, or read from `path` if that was done before."""
    bundle = embedder.bundle
    if path.exists():
        return Prompts.load(path, bundle)
    towers = Towers.load(bundle)
    tuners = {
        name: Tuner(embedder, towers, site.train, Tuning(), name=name)
        for name, site in sites.items()
    }
    prompts = first_prompts(bundle, "0", {})
    for _ in range(ROUNDS):
        updates = {name: tuner.tune(prompts, {}).update for name, tuner in tuners.items()}
        prompts = next_prompts(bundle, prompts, updates, updates.__getitem__)
    write_atomically(path, prompts.content)
    return prompts

"""Print how the check on tracks scores good and harmful prompts, beside the check with labels."""

import argparse
import tempfile
from pathlib import Path

from fedprompt.core.bundle import FIRST_PROMPTS
from fedprompt.core.progress import never
from fedprompt.core.prompts import Prompts, Update
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tables import aligned
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.federation.rollout import is_worse
from fedprompt.edge_runtime.federation.validation import validator_for
from fedprompt.edge_runtime.training.tracks import Tracks
from fedprompt.simulation.experiments.harm import harmful
from fedprompt.simulation.scenes.plan import plan_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "prompts", "site"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    model, site = Embedder(given.bundle), read_dataset(given.site)
    first, tuned = (
        Prompts.load(path, model.bundle) for path in (given.bundle / FIRST_PROMPTS, given.prompts)
    )
    candidates = {"tuned": tuned}
    honest = Update.create(first, tuned.tensors, sender="a", samples=1)
    for harm in ("reversed", "random"):
        spoilt = harmful(honest, first, harm, seeded_rng(harm)).tensors
        candidates[harm] = Prompts.create(first.header, spoilt)
    with tempfile.TemporaryDirectory() as folder:
        gallery = Gallery(model, Path(folder, "gallery.sqlite"))
        for one in sorted(plan_scene(site), key=lambda one: one.end):
            crops = [crop.open() for crop in one.crops]
            gallery.identify(crops, one.camera, start=one.start, end=one.end)
        gallery.settle()
        rows = [["", "queries", "bare", *candidates]]
        for name, validator in (
            ("tracks", Tracks(gallery).validator()),
            ("labels", validator_for(model.bundle, site)),
        ):
            bare = validator(model, never)
            scores = [validator(model.trying(prompts), never) for prompts in candidates.values()]
            verdicts = [
                f"{s.mean():.1f}, {'refused' if is_worse(s, bare) else 'served'}" for s in scores
            ]
            rows.append([name, str(len(bare)), f"{bare.mean():.1f}", *verdicts])
    print(aligned(rows))


if __name__ == "__main__":
    main()

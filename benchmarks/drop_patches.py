"""What dropping or merging background patches would gain in speed and cost in mAP.

    python benchmarks/drop_patches.py BUNDLE PROMPTS SITE... [--try 4:0.6 ...]

After some blocks, only the patches that the class token reads most go on. The others are dropped,
or each is merged into the one most like it. Scores are on a fifth of the training people.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F

from fedprompt.core.reference import IMAGES
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.scoring import score
from fedprompt.model.towers import Towers
from fedprompt.simulation.experiments.reid_fleets import for_validation


class ThinnedEngine:
    """Stands in for an Embedder's engine, and counts the time that it takes."""

    def __init__(self, model, after: int, share: float, merge: bool) -> None:
        self.model, self.after, self.share, self.merge = model, after, share, merge
        self.seconds = 0.0

    @torch.inference_mode()
    def run(self, inputs):
        start = time.process_time()
        images, prompts, mask = (
            torch.tensor(inputs[name]) for name in (IMAGES, "prompts", "attention_mask")
        )
        tokens = self.model.tokenise(images)
        for index, block in enumerate(self.model.blocks):
            if index == self.after:
                tokens, mask = self.thin(block, tokens, mask)
            tokens = self.model.run_block(index, tokens, mask, prompts[index])
        self.seconds += time.process_time() - start
        return self.model.pool(tokens).numpy()

    def thin(self, block, tokens, mask):
        count, attention, normed = tokens.shape[1], block.attention, block.attention_norm(tokens)
        query, keys = attention.query(normed[:, :1]), attention.key(normed)
        logits = (query * keys).unflatten(2, (attention.heads, -1)).sum(3)
        read = (logits * attention.head_width**-0.5).softmax(1).mean(2)  # (B, T)
        read[:, : self.model.architecture.prefix_tokens] = torch.inf
        kept = read.topk(round(self.share * count)).indices.sort().values  # (B, K)
        rows = torch.arange(len(tokens))[:, None]
        sizes, thinned = torch.ones(kept.shape), tokens[rows, kept]
        if self.merge:
            likeness = F.normalize(keys, dim=2) @ F.normalize(keys[rows, kept], dim=2).mT
            likeness[:, 1:, 0] = -torch.inf  # nothing joins the class token
            members = F.one_hot(likeness.argmax(2), kept.shape[1]).float().mT  # (B, K, T)
            sizes = members.sum(2).clamp(min=1)
            thinned = members @ tokens / sizes[..., None]
        among_tokens = sizes.log()[:, None].expand(-1, kept.shape[1], -1)
        return thinned, torch.cat([among_tokens, mask[0, :, count:][kept]], dim=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--try", dest="trials", nargs="+", default=["4:0.8", "4:0.6", "7:0.35"])
    arguments = parser.parse_args()
    sites = [for_validation(read_dataset(folder)) for folder in arguments.sites]
    embedder = Embedder(arguments.bundle, arguments.prompts, engine="cpu")
    model = Towers.load(embedder.bundle, processor="cpu").image
    engines = {"all patches": ThinnedEngine(model, -1, 1, merge=False)}
    for trial in arguments.trials:
        after, share = trial.split(":")
        for way in ("drop", "merge"):
            name = f"{way}, keep {share} after block {after}"
            engines[name] = ThinnedEngine(model, int(after), float(share), merge=way == "merge")
    scores: dict[str, list[float]] = {name: [] for name in engines}
    for site in sites:
        for name, engine in engines.items():
            embedder._engine = engine
            scores[name].append(score(embedder, site)["mAP"])
    for name, engine in engines.items():
        speed = engines["all patches"].seconds / engine.seconds
        print(f"{name:36}{fmean(scores[name]):5.1f} mAP, {speed:.2f}x")


if __name__ == "__main__":
    main()

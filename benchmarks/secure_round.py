"""Print what a secure round costs, and how far its result is from the plain round's.

Three devices tune. Larger rounds repeat their updates with other weights, and in each round a third
of the devices drops out after sending its shares, which is the most work for the aggregator.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.privacy_noise import tuned_updates
from fedprompt.broker.rounds.aggregation import next_prompts, prompts_after
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.tables import aligned
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.methods.fedbprompt.neck import as_covariance
from fedprompt.methods.summands import Summands
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.fixed_point import Masked
from fedprompt.protocol.secure.messages import framed, threshold_of
from fedprompt.protocol.secure.participant import Participant
from fedprompt.trainer.backbones import load_backbone

_OPTIONS = {"upper": 4, "mid": 0, "lower": 4, "holistic": 8, "neck": 64}  # the default bundle's
_AGGREGATOR = "aggregator"


class _SecureRound:
    """The protocol's steps in one process, with each side's bytes and CPU time."""

    def __init__(self, bundle: Bundle, start: Prompts, updates: dict[str, Update]) -> None:
        self._bundle = bundle
        self._start = start
        self._updates = updates
        self._summands = Summands(bundle, start)
        self._attempt = Attempt.new(start.digest)
        self._devices: dict[str, Participant] = {}
        self._masked: dict[str, Masked] = {}
        self.sent: Counter[str] = Counter()
        self.received: Counter[str] = Counter()
        self.seconds: Counter[str] = Counter()

    def run(self, survivors: list[str]) -> Prompts:
        for names in (self._updates, self._updates, survivors, survivors, survivors):
            answers = {name: self._ask(name) for name in names}
            if self._attempt.step == "masked":
                self._attempt = self._attempt.after_updates(names)
            else:
                self._attempt = self._attempt.after(answers)
        with self._timed(_AGGREGATOR):
            sums = self._attempt.unmasked(self._summands.layout, self._masked.__getitem__)
            summed = self._summands.summed(sums, len(survivors))
            return prompts_after(self._bundle, self._start, summed.averaged, totals=dict)

    def _ask(self, name: str) -> object:
        question = self._attempt.question_for(name)
        own = self._devices.get(name)
        layout = self._summands.layout
        with self._timed(name):
            if question.step == "keys":
                own = Participant.joining(question, None)
            elif question.step == "shares":
                tensors = self._summands.of(self._updates[name])
                own = own.sharing(question, name, layout.exponents(tensors))
            elif question.step == "masked":
                own = own.masking(question)
                masked = own.masked(name, layout, self._summands.of(self._updates[name]))
                update = masked.as_update(layout, self._start, name, own.attempt)
                self._masked[name] = Masked.from_update(update, layout, own.attempt)
                self.sent[name] += len(update.encode())
            elif question.step == "confirm":
                own = own.confirming(question)
            else:
                own = own.revealing(question)
            answer = own.answer(question.step)
        self._devices[name] = own
        self.received[name] += len(framed(question))
        self.sent[name] += len(framed(answer))
        return answer

    @contextmanager
    def _timed(self, who: str) -> Iterator[None]:
        began = time.process_time()
        yield
        self.seconds[who] += time.process_time() - began


def row_for(bundle: Bundle, start: Prompts, tuned: list[Update], devices: int) -> list[str]:
    updates = {
        f"d{index}": Update.create(
            start, tuned[index % len(tuned)].tensors, sender=f"d{index}", samples=50 + 37 * index
        )
        for index in range(devices)
    }
    survivors = list(updates)[: threshold_of(devices)]
    secure = _SecureRound(bundle, start, updates)
    results = secure.run(survivors), next_prompts(bundle, start, survivors, updates.__getitem__)
    before, found, plain = (as_covariance(one.tensors) for one in (start, *results))
    errors = [
        np.linalg.norm(found[name] - plain[name]) / step
        for name in plain
        if (step := np.linalg.norm(plain[name] - before[name])) > 1e-4
    ]
    return [
        str(devices),
        f"{100 * max(errors):.4f}%",
        f"{secure.sent['d0'] / len(updates['d0'].encode()):.2f}",
        f"{secure.received['d0'] / 1000:.0f} kB",
        f"{secure.seconds['d0']:.2f} s",
        f"{secure.seconds[_AGGREGATOR]:.2f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone")
    parser.add_argument("site", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--devices", type=int, nargs="+", default=[3, 30, 100])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        backbone = load_backbone(given.backbone)
        bundle = export_bundle(backbone, Path(folder, "bundle"), options=_OPTIONS)
        start = first_prompts(bundle, "0", {})
        tuned = tuned_updates(Embedder(bundle), read_dataset(given.site), start, given.steps)
        rows = [row_for(bundle, start, tuned, devices) for devices in given.devices]
    headings = ["devices", "worst error", "sent / fp32", "questions", "device", "aggregator"]
    print(aligned([headings, *rows]))


if __name__ == "__main__":
    main()

"""Embed crops without a pause, while the same process tunes and takes each round's prompts.

fedprompt serve --mqtt --rounds 3 &
python examples/serve_while_tuning.py bundle mqtt://127.0.0.1 crops
"""

import sys
from collections import Counter

import numpy as np

from fedprompt.edge_runtime import Device, Embedder

bundle, broker, crops = sys.argv[1:]
embedder = Embedder(bundle)
frame = np.zeros((128, 64, 3), np.uint8)  # stands in for a crop from your detector
calls = Counter()

with Device(embedder, mqtt=broker, id="example", state="state/example", data=crops) as device:
    finished = False
    while not finished:
        finished = device.wait(timeout_s=0.1)
        vectors = embedder([frame])
        calls[embedder.round] += 1

for number, count in calls.items():
    print(f"{count} calls with", "the bare backbone" if number is None else f"round {number}")

"""That the benchmark runs and adds up. Its timings are not judged."""

import json

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines import parts, peaks, rivals
from benchmarks.baselines.osnet import osnet
from benchmarks.baselines.peaks import multiplications
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.bench.figures import Plan
from fedprompt.diagnostics.bench.parts import PARTS
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.tasks import score
from tests.support.tiny import TINY, loud_prompts, noise, tiny_backbone


@pytest.mark.real
def test_every_part_reports(command, bundle, sites, tmp_path):
    (tmp_path / "tuned").write_bytes(loud_prompts(bundle).content)
    line = "fedprompt bench --bundle bundle --prompts tuned --repeats 1 --batch 9 --json --data"
    sections = json.loads(command(line, sites["c"]))["sections"]
    assert [section["part"] for section in sections] == list(PARTS)
    found = {
        (section["part"], row["name"], unit): figure["value"]
        for section in sections
        for row in section["rows"]
        for unit, figure in row["figures"].items()
    }
    fast, exact = (
        found["serving", f"batch 9, {kind}, cpu", "images/s"] for kind in ("int8", "fp32")
    )
    assert found["serving", "batch 9, int8, cpu", "x fp32"] == pytest.approx(fast / exact)
    assert found["swaps", "prompts as received", "mixed calls"] == 0
    assert found["accuracy", "fp32, cpu", "mAP"] == pytest.approx(
        score(Embedder("bundle", "tuned"), read_dataset(sites["c"]))["mAP"]
    )


@pytest.mark.real
def test_every_baseline_reports(bundle, tmp_path, monkeypatch):
    small = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    monkeypatch.setattr(rivals, "RIVALS", {rivals.YARDSTICK: lambda: small})
    monkeypatch.setattr(peaks, "_SIDE", 64)
    subject = Subject.like(bundle, None, tmp_path / "exports", threads=1)
    found = {
        (part, row.name, unit): figure.value
        for part, measure in parts.PARTS.items()
        for row in measure(subject, Plan(batches=[9], repeats=1))
        for unit, figure in row.figures.items()
    }
    ours, literal = (
        found["serving", f"batch 9, {name}", "images/s"]
        for name in ("int8, cpu", "A: literal form, torch")
    )
    assert found["serving", "batch 9, int8, cpu", "x A"] == pytest.approx(ours / literal)
    ours, rival = (
        found["rivals", f"batch 8, {name}, fp32, cpu", "x OSNet x1.0"]
        for name in ("ours", "OSNet x1.0")
    )
    assert rival == 1 != ours
    assert found["tuning", "batch 8, A", "x A"] == 1 != found["tuning", "batch 8, fp32", "x A"]
    ours, literal = (found["memory", f"batch 32, {mode}", "MB"] for mode in ("fp32", "A"))
    assert found["memory", "batch 32, fp32", "x A"] == pytest.approx(ours / literal)


def test_the_table_has_a_row_for_each_side(command):
    table = command("fedprompt bench --bundle bundle --repeats 2 --only", " Tuning")
    assert "tiny at 32x16: tuning" in table
    assert "batch 8, fp32, low memory" in table


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only servng", "Did you mean 'serving'"),
        ("--model large", "Choose from: base, small"),
        ("--only accuracy", "needs crops"),
        ("--data crops", "Give them with --bundle"),
    ],
)
def test_bad_choices_are_explained(command, flags, message):
    assert message in command(f"fedprompt bench {flags}", status=1)


def test_the_share_of_peak_counts_the_products_that_torch_counts(monkeypatch):
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)  # spells attention out
    with FlopCounterMode(display=False) as counter:
        tiny_backbone().build()(torch.tensor(noise(3)), torch.zeros(3, 5, 32))
    projecting = TINY.depth * 2 * 5 * TINY.width**2  # once a swap, so not a call's work
    assert counter.get_total_flops() == 2 * (multiplications(TINY, prompts=5, batch=3) + projecting)


@pytest.mark.parametrize(("scale", "millions", "mega_products"), [(1, 2.2, 979), (0.25, 0.2, 82)])
def test_osnet_has_its_papers_size(scale, millions, mega_products):
    network = osnet(scale).eval()
    with FlopCounterMode(display=False) as counter:
        assert network(torch.zeros(1, 3, 256, 128)).shape == (1, 512)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 1) == millions
    assert counter.get_total_flops() / 2e6 == pytest.approx(mega_products, rel=0.01)

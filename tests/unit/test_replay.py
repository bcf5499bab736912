"""The tuning step from CUDA graphs: on a stand-in, and again for real where there is a GPU."""

import pytest
import torch

from fedprompt.core.machine import Resources
from fedprompt.methods.fedbprompt.learner import Trainee
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.towers import Towers
from tests.support.fake_gpu.recorder import Recorder, install_recorder
from tests.support.tiny import loud_prompts, noise

BATCHES = (4, 4, 4, 3, 4, 2, 2, 2)


def train(bundle, processor="cpu", *, calls_a_step=1, **resources):
    """The towers, and each step's gradient."""
    towers = Towers.load(bundle, None, processor, Resources(precision="fp32", **resources))
    trainee = Trainee(towers, PromptOptions(), loud_prompts(bundle).tensors)
    prompts = trainee.tensors["prompts"]

    def step(number, batch):
        images = (noise(batch, seed=10 * number + call) for call in range(calls_a_step))
        loss = sum(trainee.features(towers.tensor(own)).sin().sum() for own in images)
        (gradient,) = torch.autograd.grad(loss, prompts)
        prompts.data -= gradient
        return gradient.cpu()

    return towers, torch.stack([step(*pair) for pair in enumerate(BATCHES)])


@pytest.mark.parametrize("calls_a_step", [1, 2])
def test_replays_give_the_gradients_of_plain_steps(bundle, monkeypatch, calls_a_step):
    _, expected = train(bundle, calls_a_step=calls_a_step)
    install_recorder(monkeypatch)
    towers, found = train(bundle, calls_a_step=calls_a_step)
    torch.testing.assert_close(found, expected)
    assert towers.has_cuda_graphs
    if calls_a_step == 1:  # the checks of two captures, and five steps, each forward and backward
        assert Recorder.replays == 2 * (2 + 5)


@pytest.mark.parametrize(("fault", "cause"), [("capture", "out of memory"), ("replay", "differs")])
def test_tuning_goes_on_without_graphs_that_fail(bundle, monkeypatch, caplog, fault, cause):
    _, expected = train(bundle)
    install_recorder(monkeypatch)
    Recorder.fails = fault
    towers, found = train(bundle)
    assert torch.equal(found, expected) and not towers.has_cuda_graphs
    assert caplog.text.count("Tuning without CUDA graphs") == 1 and cause in caplog.text


def test_low_memory_and_weights_that_are_trained_capture_nothing(bundle, monkeypatch):
    install_recorder(monkeypatch)
    for low_memory in (True, False):
        towers = Towers.load(bundle, None, "cpu", Resources(low_memory=low_memory))
        towers.image.requires_grad_(not low_memory)
        trainee = Trainee(towers, PromptOptions(), loud_prompts(bundle).tensors)
        for _ in range(3):
            trainee.features(towers.tensor(noise(2))).sum().backward()
        assert not towers.has_cuda_graphs


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(bundle, monkeypatch):
    towers, found = train(bundle, "cuda")
    monkeypatch.setenv("FEDPROMPT_CUDA_GRAPHS", "0")
    plain, expected = train(bundle, "cuda")
    assert towers.has_cuda_graphs and not plain.has_cuda_graphs
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)

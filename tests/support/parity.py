"""Comparing an imported backbone, from raw pixels, with its library."""

import torch

from tests.support.tiny import noise


def assert_same_output(ours, library, mean, std):
    pixels = torch.tensor(noise(2, ours.architecture.size))
    normalised = ((pixels / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
    with torch.no_grad():
        torch.testing.assert_close(ours(pixels), library(normalised), atol=2e-4, rtol=1e-4)


def assert_same_as_timm(ours, model):
    assert_same_output(ours, model, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def assert_same_as_open_clip(ours, model):
    config = model.visual.preprocess_cfg
    assert_same_output(ours, model.encode_image, config["mean"], config["std"])

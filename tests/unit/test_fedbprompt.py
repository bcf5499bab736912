import numpy as np
import pytest
import torch

from benchmarks.baselines.literal import LiteralTransformer, square_mask
from fedprompt.core.architecture import BLOCKED
from fedprompt.methods.base import Batch
from fedprompt.methods.fedbprompt.losses import contrastive_loss, triplet_loss
from fedprompt.methods.fedbprompt.masks import attention_mask, band_membership
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.methods.fedbprompt.start import gentle_start
from tests.support.tiny import TINY, noise, tiny_backbone

ONE_EACH = {"upper": 1, "mid": 1, "lower": 1, "holistic": 1}
FOUR_ROWS = TINY.model_copy(update={"size": (32, 8)})
# Rows and columns: class token, upper, mid, lower, holistic, then four patches from the top.
PROMPT_ROWS = ["111111111", "111111100", "111110110", "111110011", "111111111"]


def output_and_gradient(model, prompts, mask):
    prompts = prompts.clone().requires_grad_()
    output = model(torch.tensor(noise(3)), prompts, mask)
    weights = torch.linspace(-1, 1, output.numel(), dtype=output.dtype).reshape(output.shape)
    (output * weights).sum().backward()
    return output.detach(), prompts.grad


def random_prompts(options):
    generator = torch.Generator().manual_seed(0)
    shape = (TINY.depth, options.count, TINY.width)
    return torch.randn(shape, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize("mask", ["symmetric", "official", "none"])
@pytest.mark.parametrize(
    ("stride", "changes"), [(8, {}), (4, {"prefix_tokens": 3}), (8, {"pooling": "mean_then_norm"})]
)
def test_keys_and_values_give_the_output_and_gradient_of_the_literal_form(mask, stride, changes):
    model = tiny_backbone(**changes).build(stride=stride)
    model, options = model.double(), PromptOptions(mask=mask)
    bias = np.linspace(-2, 1, options.count, dtype=np.float32)
    rows = torch.tensor(attention_mask(model.architecture, options, bias)).double()
    literal = LiteralTransformer.like(model, options, bias)

    ours = output_and_gradient(model, random_prompts(options), rows)
    expected = output_and_gradient(literal, random_prompts(options), None)
    torch.testing.assert_close(ours, expected, atol=1e-10, rtol=1e-8)
    assert all(block.abs().max() > 1e-5 for block in ours[1])


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("official", [*PROMPT_ROWS, *["100011111"] * 4]),
        ("symmetric", [*PROMPT_ROWS, "110011111", "111011111", "101111111", "100111111"]),
        ("none", ["111111111"] * 9),
    ],
)
def test_who_may_read_whom(mask, expected):
    square = square_mask(FOUR_ROWS, PromptOptions(mask=mask, **ONE_EACH), np.zeros(4, np.float32))
    assert ["".join("01"[int(value == 0)] for value in row) for row in square] == expected


def test_default_groups_and_their_overlapping_bands():
    tall = TINY.model_copy(update={"size": (256, 128), "patch": 16, "stride": 12})
    inside = band_membership(tall, PromptOptions()).reshape(21, 10, 50)
    spans = [tuple(np.flatnonzero(inside[:, :, p].all(1))[[0, -1]]) for p in range(50)]
    assert spans == [(0, 9)] * 5 + [(5, 14)] * 5 + [(10, 20)] * 5 + [(0, 20)] * 35


def test_each_mask_gives_another_output():
    model, outputs = tiny_backbone().build().double(), []
    for mask in ("symmetric", "official", "none"):
        options = PromptOptions(mask=mask)
        rows = torch.tensor(attention_mask(TINY, options, 0.0)).double()
        outputs.append(output_and_gradient(model, random_prompts(options), rows)[0].flatten())
    assert torch.pdist(torch.stack(outputs)).min() > 1e-3


def test_blocked_prompts_leave_the_backbone_as_it_was():
    model, options, images = tiny_backbone().build(), PromptOptions(), torch.tensor(noise(2))
    blocked = torch.tensor(attention_mask(TINY, options, BLOCKED))
    prompted = model(images, random_prompts(options).float(), blocked)
    torch.testing.assert_close(prompted, model(images))


def test_first_prompts_are_seeded_and_disturb_less_than_random_ones():
    model, options, images = tiny_backbone().build(), PromptOptions(), torch.tensor(noise(8))
    first = gentle_start(model, options, seed=0)
    assert np.array_equal(first["prompts"], gentle_start(model, options, seed=0)["prompts"])
    assert not np.array_equal(first["prompts"], gentle_start(model, options, seed=1)["prompts"])

    def disturbance(prompts, bias):
        mask = torch.tensor(attention_mask(TINY, options, bias))
        return (model(images, prompts, mask) - model(images)).norm()

    gentle = disturbance(torch.tensor(first["prompts"]), first["bias"])
    assert gentle < 0.5 * disturbance(random_prompts(options).float(), 0.0)


def test_triplet_loss_takes_the_furthest_positive_and_the_nearest_negative():
    features = torch.tensor([[0.0], [2.0], [3.0], [7.0]])
    # Furthest positives are 2, 2, 4 and 4 away; nearest negatives 3, 1, 1 and 5.
    loss = triplet_loss(features, torch.tensor([0, 0, 1, 1]), margin=0.5)
    assert loss == pytest.approx((0 + 1.5 + 3.5 + 0) / 4)


def test_triplet_loss_has_a_gradient_when_a_crop_repeats():
    features = torch.tensor([[1.0], [1.0], [1.2], [1.2]], requires_grad=True)
    triplet_loss(features, torch.tensor([0, 0, 1, 1]), margin=0.5).backward()
    assert features.grad.isfinite().all()
    assert features.grad.abs().sum() > 0


def contrastive(features, people, cameras, temperature):
    batch = Batch(inputs=features, labels=people, cameras=cameras)
    return contrastive_loss(features - features.mean(0), batch, temperature)


def test_contrastive_loss_by_hand():
    features = torch.tensor([[1.0, 0.0], [1.0, 0.0], [-1.0, 0.0], [-1.0, 0.0]])
    people, cameras = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])
    expected = -np.log(np.e / (np.e + 2 / np.e))
    assert contrastive(features, people, cameras, 1.0) == pytest.approx(expected, rel=1e-5)


def test_contrastive_loss_is_not_satisfied_by_matches_within_one_camera():
    people, cameras = torch.tensor([0] * 4 + [1] * 4), torch.tensor([0, 0, 1, 1] * 2)
    alike_within_cameras = torch.eye(4).repeat_interleave(2, dim=0)
    alike_across_cameras = torch.eye(2).repeat_interleave(4, dim=0)
    assert contrastive(alike_within_cameras, people, cameras, 0.1) > 1.7
    assert contrastive(alike_across_cameras, people, cameras, 0.1) < 0.7

"""FedOTP in torch: its image graph, and one device's tuning."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedprompt.methods.base import Start
from fedprompt.methods.classifying.clip import (
    TEXT_PROMPTS,
    ClipMethod,
    ClipTuning,
    zero_shot_inputs,
)
from fedprompt.methods.classifying.learner import TextPromptLearner
from fedprompt.methods.fedotp.transport import (
    LOCAL_PROMPTS,
    OtpOptions,
    transport_plan,
    zero_shot_offset,
)
from fedprompt.model.towers import Towers
from fedprompt.model.vit import VisionTransformer


class PatchFeatures(nn.Module):
    def __init__(self, backbone: VisionTransformer) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        """The image's feature, then each patch's: (B, 1+N, embedding width)."""
        backbone = self.backbone
        tokens = backbone.tokenise(images)
        for block in backbone.blocks:
            tokens = block(tokens)
        patches = backbone.projection(
            backbone.norm(tokens[:, backbone.architecture.prefix_tokens :])
        )
        return torch.cat([backbone.pool(tokens)[:, None], patches], dim=1)


class OtpLearner(TextPromptLearner):
    def __init__(
        self,
        method: ClipMethod,
        towers: Towers,
        options: OtpOptions,
        tuning: ClipTuning,
        start: Start,
    ) -> None:
        kept = {LOCAL_PROMPTS: start.local_state.get(LOCAL_PROMPTS, start.tensors[TEXT_PROMPTS])}
        super().__init__(
            method, towers, options, tuning, classes=start.names, sent=start.tensors, kept=kept
        )
        self._options = options
        assert towers.text and towers.tokenizer
        inputs = zero_shot_inputs(towers.spec, towers.tokenizer, start.names)
        self._template = F.normalize(towers.text(*map(towers.tensor, inputs))).numpy(force=True)

    def logits(self, inputs: Tensor) -> Tensor:
        pair = self.sent[TEXT_PROMPTS], self.kept[LOCAL_PROMPTS]
        texts = torch.stack([self.class_vectors(prompts) for prompts in pair])
        cosines = torch.einsum("bne,tce->bcnt", F.normalize(inputs[:, 1:], dim=-1), texts)
        plan = self.towers.tensor(transport_plan(cosines.numpy(force=True), self._options))
        scores = (plan * cosines).sum((2, 3))
        if self._options.start == "zero-shot":
            offset = zero_shot_offset(inputs.numpy(force=True), self._template, self._options)
            scores = scores + self.towers.tensor(offset)
        return self.scale * scores

"""FedOTP, a baseline: a global and a local text prompt share the patches by optimal transport."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import ModelSpec
from fedprompt.formats.bundle import Shapes
from fedprompt.methods.base import Learner, Start
from fedprompt.methods.classifying.base import Head, Serving
from fedprompt.methods.classifying.clip import (
    TEXT_PROMPTS,
    ClipMethod,
    ClipTuning,
    zero_shot_head,
    zero_shot_vectors,
)
from fedprompt.methods.fedotp.transport import LOCAL_PROMPTS, OtpOptions, matched, zero_shot_offset

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers


class FedOtp(ClipMethod[OtpOptions, ClipTuning]):
    """Scores a class by how well its two text vectors match an image's patches."""

    name = "fedotp"
    options_type = OtpOptions
    tuning_type = ClipTuning

    def shapes(self, spec: ModelSpec, options: OtpOptions) -> Shapes:
        return {TEXT_PROMPTS: (options.prompts, spec.text_tower.width)}

    def network(self, towers: Towers) -> nn.Module:
        from fedprompt.methods.fedotp.learner import PatchFeatures

        return PatchFeatures(towers.image)

    def head(self, options: OtpOptions, serving: Serving) -> Head:
        if serving.tensors is None:
            zero_shot = zero_shot_head(serving)
            return lambda features: zero_shot(features[:, 0])
        shared = serving.tensors[TEXT_PROMPTS]
        pair = shared, serving.local_state.get(LOCAL_PROMPTS, shared)
        texts = np.stack([self.class_vectors(options, serving, prompts) for prompts in pair])
        template = zero_shot_vectors(serving) if options.start == "zero-shot" else None

        def logits(features: np.ndarray) -> np.ndarray:
            scores = matched(features, texts, options)
            if template is not None:
                scores += zero_shot_offset(features, template, options)
            return serving.spec.text_tower.logit_scale * scores

        return logits

    def learner(
        self, towers: Towers, options: OtpOptions, tuning: ClipTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.fedotp.learner import OtpLearner

        return OtpLearner(self, towers, options, tuning, start)

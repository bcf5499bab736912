"""FedOTP as a method."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.bundle import Shapes
from fedprompt.core.vectors import unit
from fedprompt.methods.base import ClassTuning, Learner, Start
from fedprompt.methods.classifying.base import Head, Serving
from fedprompt.methods.classifying.clip import TEXT_PROMPTS, ClipMethod, zero_shot_head
from fedprompt.methods.fedotp.transport import LOCAL_PROMPTS, OtpOptions, transport_plan

if TYPE_CHECKING:
    from torch import nn

    from fedprompt.model.towers import Towers


class FedOtp(ClipMethod[OtpOptions, ClassTuning]):
    name = "fedotp"
    options_type = OtpOptions
    tuning_type = ClassTuning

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

        def logits(features: np.ndarray) -> np.ndarray:
            cosines = np.einsum("bne,tce->bcnt", unit(features[:, 1:]), texts, optimize=True)
            matched = (transport_plan(cosines, options) * cosines).sum((2, 3))
            return serving.spec.text_tower.logit_scale * matched

        return logits

    def learner(
        self, towers: Towers, options: OtpOptions, tuning: ClassTuning, start: Start
    ) -> Learner:
        from fedprompt.methods.fedotp.learner import OtpLearner

        return OtpLearner(self, towers, options, tuning, start)

"""What a method's learner computes in torch, to hold the engine to."""

import numpy as np
import torch

from fedprompt.core.images import open_image, to_pixels
from fedprompt.methods import method_of, options_of
from fedprompt.methods.base import Start
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.model.towers import Towers


def learner_for(bundle, prompts, local_state, **tuning):
    method, classes = method_of(bundle), bundle.spec.classes
    own = {PRIOR: np.ones(len(classes), np.float32) / len(classes)} | local_state
    start = Start(
        tensors=prompts.tensors, local_state=own, names=classes, rng=np.random.default_rng(0)
    )
    options, settings = options_of(bundle, prompts), method.tuning_type(precision="fp32", **tuning)
    return method.learner(Towers.load(bundle, resources=settings), options, settings, start)


def torch_probabilities(bundle, prompts, local_state, images):
    method, learner = method_of(bundle), learner_for(bundle, prompts, local_state)
    inputs = torch.tensor(np.stack([to_pixels(open_image(i), bundle.architecture) for i in images]))
    with torch.no_grad():
        if method.caches_features:
            inputs = method.network(learner.towers)(inputs)
        return learner.logits(inputs).softmax(1).numpy()

"""The local objectives that FedBPrompt is compared with, and added to. FedPav is the plain one."""

from fedprompt.methods.fedbprompt.baselines.private import FedReid
from fedprompt.methods.fedbprompt.baselines.regularised import FedProx, MixStyle
from fedprompt.methods.fedbprompt.baselines.stylised import Dacs, Sscu
from fedprompt.methods.fedbprompt.learner import PromptLearner
from fedprompt.methods.fedbprompt.settings import Objective

LEARNERS: dict[Objective, type[PromptLearner]] = {
    "fedpav": PromptLearner,
    "fedprox": FedProx,
    "mixstyle": MixStyle,
    "fedreid": FedReid,
    "dacs": Dacs,
    "sscu": Sscu,
}

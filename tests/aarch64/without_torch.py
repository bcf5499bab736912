"""A pytest plugin, with which the tests of serving run on an install that cannot export.

Their fixtures get the bundles that prepare.py wrote. The product never sees a placeholder.
"""

import importlib
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

from fedprompt.formats.bundle import Bundle

PREPARED = Path(os.environ["AARCH64_PREPARED"])
_EXPORTERS = (
    *("torch", "safetensors.torch", "open_clip", "timm", "timm.models.vision_transformer"),
    *("fedprompt.export", "fedprompt.trainer.backbones"),
)


def _prepared_bundle(folder, name="tiny", seed=0, precision="fp32"):
    shutil.copytree(PREPARED / f"{name}-{seed}-{precision}", folder, dirs_exist_ok=True)
    return Bundle.open(folder)


sys.modules.update({name: MagicMock() for name in _EXPORTERS})
importlib.import_module("tests.support.tiny").tiny_bundle = _prepared_bundle
importlib.import_module("tests.conftest")
for name in _EXPORTERS:
    del sys.modules[name]

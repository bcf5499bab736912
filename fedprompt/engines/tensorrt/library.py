"""Which of NVIDIA's two libraries is here: TensorRT, or else TensorRT for RTX."""

import importlib
import re
from dataclasses import dataclass
from typing import Any

from fedprompt.core.errors import FedPromptError, first_line, is_installed
from fedprompt.engines.base import NotHereError

OLDEST_RELEASE = 10  # of TensorRT itself. TensorRT for RTX counts from 1.
RTX_MODULE = "tensorrt_rtx"
_RTX_KNOWN_UP_TO = (1, 7)  # later releases may drive more
_RTX_GPUS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_120", "sm_121")


@dataclass(frozen=True)
class Library:
    """Either library. They have the same calls."""

    module: Any
    is_rtx: bool

    def __str__(self) -> str:
        return f"TensorRT {'for RTX ' if self.is_rtx else ''}{self.module.__version__}"

    def check_supports(self, gpu: str) -> None:
        """TensorRT for RTX would build a plan for minutes, and only then refuse the GPU."""
        release = tuple(map(int, re.findall(r"\d+", self.module.__version__)[:2]))
        if self.is_rtx and release <= _RTX_KNOWN_UP_TO and not gpu.endswith(_RTX_GPUS):
            remedy = "Install the 'tensorrt' extra in its place"
            raise NotHereError("tensorrt", f"{self} does not support the {gpu}", remedy)


def is_too_old(release: str) -> bool:
    return int(release.partition(".")[0]) < OLDEST_RELEASE


def import_library() -> Library:
    name = next(filter(is_installed, ("tensorrt", RTX_MODULE)), None)
    if name is None:
        raise NotHereError("tensorrt", "not installed", "Install the 'tensorrt' extra")
    library = Library(import_or_explain(name), is_rtx=name == RTX_MODULE)
    release = library.module.__version__
    if not library.is_rtx and is_too_old(release):
        remedy = f"Install TensorRT {OLDEST_RELEASE} or later (JetPack 6.1)"
        raise NotHereError("tensorrt", f"release {release} is too old", remedy)
    return library


def import_or_explain(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise FedPromptError(
            f"TensorRT cannot be imported: {first_line(error)}. Run `fedprompt doctor`."
        ) from error

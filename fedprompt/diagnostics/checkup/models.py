"""The bundles that a checkup exports for itself."""

from functools import cached_property
from pathlib import Path

from fedprompt.core.errors import FedPromptError, is_installed
from fedprompt.diagnostics.checkup.results import SkippedError
from fedprompt.formats.bundle import WEIGHTS, Bundle, Precision

_EXPORTERS = ("torch", "onnx", "onnxruntime")


def random_bundle(precision: Precision, folder: Path) -> Bundle:
    """The benchmark's small model. Its weights are random, so nothing is downloaded."""
    from fedprompt.diagnostics.bench.subject import Subject

    return Subject.standard("small", folder, threads=1).bundle(precision)


def check_can_export() -> None:
    if missing := _missing(*_EXPORTERS):
        raise FedPromptError(
            f"Without --bundle, --full exports a model, which needs {missing}. "
            "Give --bundle, or in the fedprompt folder run: pip install '.[cpu,tune]'"
        )


def require_weights(bundle: Bundle, *modules: str) -> None:
    """Skip a check that runs the backbone in torch, where it cannot."""
    if WEIGHTS not in bundle.spec.contents:
        raise SkippedError("its model is fixed")
    if missing := _missing(*modules):
        raise SkippedError(f"it needs {missing}")
    if not (bundle.folder / WEIGHTS).exists():
        raise SkippedError(f"it needs the bundle's {WEIGHTS}")


class Baseline:
    """A bundle's backbone in the same precision, with no prompts in its graph."""

    def __init__(self, of: Bundle, folder: Path) -> None:
        self._of = of
        self._folder = folder

    @cached_property
    def bundle(self) -> Bundle:
        require_weights(self._of, *_EXPORTERS)
        from fedprompt.diagnostics.bench.subject import backbone_of
        from fedprompt.export import export_bundle
        from fedprompt.methods.vpt import HeadOnly

        return export_bundle(
            backbone_of(self._of),
            self._folder,
            method=HeadOnly.name,
            classes=("one", "other"),  # for a head that is never run
            size=self._of.architecture.size,
            stride=self._of.transformer.stride,
            precision=self._of.manifest.precision,
        )


def _missing(*modules: str) -> str:
    return " and ".join(module for module in modules if not is_installed(module))

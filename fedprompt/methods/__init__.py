"""The methods. Each is one subpackage and one line here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record, expand_preset, parse_settings, report_unused, suggest
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods import fedbprompt, fedotp, gpr_niam, neck, pep_fedpt, pfeddc, promptfl, vpt
from fedprompt.methods.base import Method, TuningSettings
from fedprompt.methods.classifying.base import ClassifyingMethod

_ALL: tuple[Method, ...] = (
    fedbprompt.FedBPrompt(),
    neck.NeckAndChannels(),
    pep_fedpt.PepFedPt(),
    gpr_niam.GprNiam(),
    pfeddc.PFedDc(),
    # Their baselines.
    vpt.HeadOnly(),
    vpt.FedVpt(),
    vpt.FedVptDeep(),
    promptfl.PromptFl(),
    promptfl.PromptProx(),
    fedotp.FedOtp(),
)
METHODS = {method.name: method for method in _ALL}


def get_method(name: str) -> Method:
    key = name.strip().lower()
    if key not in METHODS:
        raise FedPromptError(f"Unknown method {name!r}. {suggest(key, METHODS)}")
    return METHODS[key]


def check_classes_given(method: Method, classes: Sequence[str]) -> None:
    if isinstance(method, ClassifyingMethod) and not classes:
        raise FedPromptError(
            f"{method.name} classifies. Give --classes FILE, with one name a line."
        )
    if classes and not isinstance(method, ClassifyingMethod):
        raise FedPromptError(f"{method.name} has no classes. Leave --classes out, or set --method.")


def warn_of_unused(
    method: Method, typed: Iterable[str], options: Record, tuning: TuningSettings | None = None
) -> None:
    """Name each of the `typed` settings that has no effect. Stored ones are not typed."""
    report_unused(typed, method.unused_settings(options, tuning or method.tuning_type()))


def method_of(bundle: Bundle) -> Method:
    if (name := bundle.spec.method) not in METHODS:
        raise FedPromptError(
            f"{bundle.folder} is for the method {name!r}, which this fedprompt lacks. "
            "Upgrade fedprompt here."
        )
    return METHODS[name]


def options_for(bundle: Bundle, values: Mapping[str, Any]) -> Record:
    """Parse a method's options, which may be any that keep the bundle's tensor shapes."""
    method, spec = method_of(bundle), bundle.spec
    options = parse_settings(method.options_type, values)
    for shapes, expected in (
        (method.shapes(spec, options), spec.shapes),
        (method.update_shapes(spec, options), spec.update_shapes),
    ):
        if shapes != expected:
            raise FedPromptError(
                f"These options need tensors {shapes}, but {bundle.folder} takes {expected}. "
                "Export a bundle with them instead."
            )
    return options


def changed_options(bundle: Bundle, prompts: Prompts, changes: Mapping[str, Any]) -> Record:
    method, before = method_of(bundle), options_of(bundle, prompts)
    after = options_for(bundle, dict(before) | expand_preset(method.options_type, changes))
    for key in method.fixed_at_export:
        if getattr(after, key) != getattr(before, key):
            raise FedPromptError(
                f"The option {key!r} decides the bundle's first prompts. Export a bundle with it."
            )
    warn_of_unused(method, changes, after)
    return after


def options_of(bundle: Bundle, prompts: Prompts | None) -> Record:
    stored = prompts.header.options if prompts else bundle.manifest.options
    return options_for(bundle, {**method_of(bundle).unstated_options, **stored})

"""The methods. Each is one subpackage and one line here."""

from collections.abc import Mapping
from typing import Any

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.prompts import Prompts
from fedprompt.core.records import Record, parse_settings, suggest
from fedprompt.core.tensorfile import Tensors
from fedprompt.methods.base import Method
from fedprompt.methods.fedbprompt import FedBPrompt

METHODS: dict[str, Method] = {method.name: method for method in (FedBPrompt(),)}


def get_method(name: str) -> Method:
    key = name.strip().lower()
    if key not in METHODS:
        raise FedPromptError(f"Unknown method {name!r}. {suggest(key, METHODS)}")
    return METHODS[key]


def method_of(bundle: Bundle) -> Method:
    return get_method(bundle.manifest.identity.method)


def options_for(bundle: Bundle, values: Mapping[str, Any]) -> Record:
    """Parse a method's options, which may be any that keep the bundle's tensor shapes."""
    method, expected = method_of(bundle), bundle.manifest.identity.shapes
    options = parse_settings(method.options_type, values)
    if (shapes := method.shapes(bundle.architecture, options)) != expected:
        raise FedPromptError(
            f"These options need tensors {shapes}, but {bundle.folder} takes {expected}. "
            "Export a bundle with them instead."
        )
    return options


def engine_inputs(bundle: Bundle, prompts: Prompts | None) -> Tensors:
    """What the graph takes beside images. Without prompts, it gives the bare backbone's output."""
    values = prompts.header.options if prompts else bundle.manifest.options
    tensors = prompts.tensors if prompts else None
    options = options_for(bundle, values)
    return method_of(bundle).engine_inputs(bundle.architecture, options, tensors)

"""The methods. Each is one subpackage and one line here."""

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import suggest
from fedprompt.methods.base import Method
from fedprompt.methods.fedbprompt import FedBPrompt

METHODS: dict[str, Method] = {method.name: method for method in (FedBPrompt(),)}


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise FedPromptError(f"Unknown method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name]

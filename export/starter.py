"""Which starter prompts a bundle gets."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from fedprompt.core.errors import FedPromptError
from fedprompt.formats.bundle import Identity
from fedprompt.formats.prompts import Prompts, check_tensors

log = logging.getLogger(__name__)

PACKAGED = Path(__file__).with_name("starter.safetensors")

Starter: TypeAlias = Path | Literal["auto"] | None
Options: TypeAlias = Mapping[str, Any]


def choose_starter(
    starter: Starter, typed: Options, identity_with: Callable[[Options], Identity], backbone: str
) -> Prompts | None:
    """A file must fit. "auto" takes the packaged prompts where they fit, and otherwise none.

    `typed` holds the options that the user set. Starter prompts bring their own.
    """
    if starter is None:
        return None
    prompts = Prompts.load(PACKAGED if starter == "auto" else starter, None)
    identity = identity_with(prompts.header.options)
    fits = identity.fingerprint() == prompts.header.fingerprint
    if starter == "auto":
        if fits and typed:
            log.warning("--set leaves the starter prompts out, so ids are poor until it has tuned")
        elif not fits:
            log.info(
                "The packaged starter prompts are for %s. If this backbone was not trained for "
                "ReID, make its own with `fedprompt starter`",
                prompts.header.made_for,
            )
        return prompts if fits and not typed else None
    if typed:
        raise FedPromptError(
            f"{starter} decides the options. Give --set to `fedprompt starter` instead."
        )
    if not fits:
        raise FedPromptError(
            f"{starter} was made for {prompts.header.made_for}, and this is "
            f"{identity.describe(backbone)}. Export with the --backbone, --size and --stride "
            "that `fedprompt starter` was given."
        )
    check_tensors(prompts.tensors, identity.shapes, starter)
    return prompts

"""Calls of methods in another process, as JSON that their type annotations define and check."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from types import GenericAlias
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import explain
from fedprompt.core.workers import describe

log = logging.getLogger(__name__)

Context = tuple[str | None, ...]  # on whose behalf a call is made
Perform = Callable[[str, Context, dict[str, Any]], Any]  # given the method and its arguments

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class _Call(BaseModel):
    """One call of a method."""

    method: str
    arguments: str  # as JSON
    context: Context = ()


class _Reply(BaseModel):
    """What came of a call."""

    content: str  # the result as JSON, or an error's message
    error: str | None = None  # the name of its class


class Calls:
    """The methods that may be called, and the `errors` that keep their class on the way back."""

    def __init__(
        self, methods: Mapping[str, Callable[..., Any]], errors: Iterable[type[Exception]] = ()
    ) -> None:
        self.methods = methods
        self._errors = {kind.__name__: kind for kind in errors}

    def request(
        self, method: str, args: Iterable[Any], kwargs: Mapping[str, Any], context: Context = ()
    ) -> bytes:
        signature, arguments, _ = types_of(self.methods[method])
        given = signature.bind(*args, **kwargs).arguments
        try:
            as_json = arguments(**given).model_dump_json(exclude_unset=True)
        except ValueError as error:
            raise FedPromptError(
                f"Cannot pass {given!r:.200} on. Give plain numbers, and text in UTF-8."
            ) from error
        return _Call(method=method, arguments=as_json, context=context).model_dump_json().encode()

    def reply_to(self, request: bytes, perform: Perform) -> bytes:
        """Answer a request. Any error goes into the reply."""
        try:
            method, context, arguments = self._read(request)
            result = types_of(self.methods[method])[2]
            reply = _Reply(
                content=result.dump_json((perform(method, context, arguments),)).decode()
            )
        except Exception as error:
            if not isinstance(error, FedPromptError):
                log.exception("A call from another process failed")
            reply = _Reply(content=describe(error), error=type(error).__name__)
        return reply.model_dump_json().encode()

    def result(self, method: str, reply: bytes) -> Any:
        """Give what a reply holds, or raise it. One that cannot be read is a `ValueError`."""
        read = _Reply.model_validate_json(reply)
        if read.error:
            raise self._errors.get(read.error, FedPromptError)(read.content)
        return types_of(self.methods[method])[2].validate_json(read.content)[0]

    def _read(self, request: bytes) -> tuple[str, Context, dict[str, Any]]:
        remedy = "Run the same release at both ends."
        try:
            call = _Call.model_validate_json(request)
            if call.method not in self.methods:
                raise FedPromptError(f"There is no call {call.method[:40]!r}. {remedy}")
            arguments = types_of(self.methods[call.method])[1].model_validate_json(call.arguments)
        except ValidationError as error:
            raise FedPromptError(f"A call is invalid: {explain(error)}. {remedy}") from error
        return call.method, call.context, vars(arguments)


class Forwarder:
    """Stands for an object whose methods are called by their names."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


def methods_of(kind: type, names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    return {name: getattr(kind, name) for name in names}


@cache
def types_of(
    function: Callable[..., Any],
) -> tuple[inspect.Signature, type[BaseModel], TypeAdapter[Any]]:
    """Give a method's signature without `self`, and what its arguments and result go as."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    fields: dict[str, Any] = {
        own.name: (hints[own.name], ... if own.default is own.empty else own.default)
        for own in parameters
    }
    result: Any = GenericAlias(tuple, hints["return"])  # as a bare dataclass takes no config
    return (
        inspect.Signature(parameters),
        create_model(function.__name__, __config__=_JSON, **fields),
        TypeAdapter(result, config=_JSON),
    )

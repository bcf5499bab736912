"""The page of the public Python API. tests/released/surface.py says what is public."""

import ast
import dataclasses
import inspect
import re
import sys
import typing

from fedprompt import FedPromptError
from tests.reference.markdown import prose, required, table
from tests.reference.source import field_of, tree_of
from tests.released.surface import CLASSES, PUBLIC

_INTRODUCTION = """\
Later releases keep these working. All other modules and attributes are private.
Arguments such as `engine`, `mqtt` and `fleet` are as [the flags](commands.md#edge_runtime-run).

| type | stands for |
|---|---|
| `Images` | a path, a PIL image or an RGB array, or any number of them |
| `BundleLike` | the path of a bundle's folder |
| `PromptsLike` | the path of a prompt file, or None |
| `Tensors` | a dict of NumPy arrays, by name |
| `Key` | an int |"""
_HEADINGS = {"__call__": "Calling {}", "__enter__": "with {}"}
_WIDTH = 80


def blocks():
    yield from ("# Python API", _INTRODUCTION)
    results = {}
    for name, members in PUBLIC.items():
        kind = CLASSES[name]
        yield from _class(kind, "__init__" in members.split())
        for member in members.split():
            if member != "__init__":
                yield from _member(kind, member)
                results |= dict.fromkeys(_records(_result(_function(kind, member))))
    yield from _class(FedPromptError, is_built=False)
    yield from ("## Results", "These are frozen dataclasses. Their fields are public.")
    for kind in results:
        fields = ((own.name, *field_of(kind, own.name)) for own in dataclasses.fields(kind))
        yield from (f"### {kind.__name__}", _docstring(kind))
        yield table(["field", "type", "meaning"], [(f"`{n}`", f"`{t}`", d) for n, t, d in fields])


def _class(kind, is_built):
    name = kind.__name__
    lines = [f"from {_home(kind)} import {name}"]
    if is_built:
        lines += ["", _signature(name, kind.__init__).removesuffix(" -> None")]
    yield from (f"## {name}", _code("\n".join(lines)), _docstring(kind))
    if is_built and kind.__init__.__doc__:
        yield _docstring(kind.__init__)


def _member(kind, member):
    function = _function(kind, member)
    yield "### " + _HEADINGS.get(member, f"{{}}.{member}").format(kind.__name__)
    if isinstance(inspect.getattr_static(kind, member), property):
        yield _code(f"{member}: {ast.unparse(tree_of(function).returns)}")
    elif isinstance(inspect.getattr_static(kind, member), classmethod):
        yield _code(_signature(f"{kind.__name__}.{member}", function))
    elif member == "__call__":
        yield _code(_signature(re.sub(r"\B([A-Z])", r"_\1", kind.__name__).lower(), function))
    elif member != "__enter__":
        yield _code(_signature(member, function))
    yield _docstring(function)


def _home(kind):
    """The shortest module that exports it."""
    parts = kind.__module__.split(".")
    packages = (".".join(parts[:count]) for count in range(1, len(parts)))
    exporting = (p for p in packages if kind.__name__ in getattr(sys.modules[p], "__all__", ()))
    return next(exporting, kind.__module__)


def _function(kind, member):
    found = inspect.getattr_static(kind, member)
    return inspect.unwrap(getattr(found, "fget", found))


def _docstring(definition):
    return prose(inspect.cleandoc(required(definition.__doc__, definition.__qualname__)))


def _code(text):
    return f"```python\n{text}\n```"


def _signature(name, function):
    tree = tree_of(function)
    written = {own.arg: own.annotation for own in ast.walk(tree.args) if isinstance(own, ast.arg)}
    parts = []
    for own in [*inspect.signature(function).parameters.values()][1:]:
        if own.kind == own.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if own.default is own.empty else f" = {own.default!r}"
        parts.append(f"{own.name}: {ast.unparse(written[own.name])}{default}".replace("'", '"'))
    result = ast.unparse(tree.returns)
    if "contextmanager" in map(ast.unparse, tree.decorator_list):
        result = result.replace("Iterator", "ContextManager")
    if tree.args.args[0].arg == "cls":
        result = name.partition(".")[0]
    line = f"{name}({', '.join(parts)}) -> {result}"
    broken = "".join(f"    {part},\n" for part in parts)
    return line if len(line) <= _WIDTH else f"{name}(\n{broken}) -> {result}"


def _result(function):
    """Its type alone, as those of the arguments may be imported only for mypy."""
    written = function.__annotations__["return"]
    return eval(written, function.__globals__) if isinstance(written, str) else written


def _records(kind):
    if dataclasses.is_dataclass(kind):
        yield kind
        for own in typing.get_type_hints(kind).values():
            yield from _records(own)
    for part in typing.get_args(kind):
        yield from _records(part)

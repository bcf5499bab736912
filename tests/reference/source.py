"""What only the source text holds: the docstrings of fields, and types as they were written."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise

from tests.reference.markdown import required


@cache
def tree_of(definition):
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def field_of(kind, name):
    """Its type as written, and its docstring, which a base class may give."""
    for owner in kind.__mro__:
        body = tree_of(owner).body if owner.__module__.startswith("fedprompt.") else []
        for field, after in pairwise(body):
            is_it = isinstance(field, ast.AnnAssign) and field.target.id == name
            if is_it and isinstance(after, ast.Expr):
                return ast.unparse(field.annotation), after.value.value
    return required(None, f"{kind.__name__}.{name}")

"""Unrolling loops in a function's source, since Numba has no `#pragma unroll`."""

import ast
import copy
import inspect
import textwrap
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Read at import, since kernels are expanded on first use, and a file may be edited before that.
_SOURCES = {str(path): path.read_text("utf-8") for path in Path(__file__).parents[1].glob("*.py")}


def unrolled(count: int) -> range:
    """`range(count)` for a loop that is written out in full, so that its index is a constant.

    `count` must be known when the function is defined. The loop cannot `break` or `continue`.
    """
    return range(count)


class _Expander(ast.NodeTransformer):
    def __init__(self, names: dict[str, Any], indices: dict[str, int]) -> None:
        self._names, self._indices = names, indices

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._indices:
            return node
        return ast.copy_location(ast.Constant(self._indices[node.id]), node)

    def visit_For(self, node: ast.For) -> Any:
        match node:
            case ast.For(ast.Name(index), ast.Call(ast.Name("unrolled")) as loop):
                return [
                    statement
                    for value in eval(ast.unparse(loop), self._names, dict(self._indices))
                    for statement in self._body(node, {**self._indices, index: value})
                ]
        return self.generic_visit(node)

    def _body(self, loop: ast.For, indices: dict[str, int]) -> list[ast.stmt]:
        body = ast.Module(copy.deepcopy(loop.body), [])
        _Expander(self._names, indices).visit(body)
        return body.body


def expand(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with its `unrolled` loops written out."""
    code = function.__code__
    if "unrolled" not in code.co_names:
        return function
    names = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    text = _SOURCES.get(code.co_filename) or Path(code.co_filename).read_text("utf-8")
    lines = inspect.getblock(text.splitlines(keepends=True)[code.co_firstlineno - 1 :])
    tree = _Expander(names, {}).visit(ast.parse(textwrap.dedent("".join(lines))))
    module = compile(ast.increment_lineno(tree, code.co_firstlineno - 1), code.co_filename, "exec")
    body = next(item for item in module.co_consts if isinstance(item, types.CodeType))
    return types.FunctionType(body, names, function.__name__)

"""Following expressions, and the calls in them."""

import ast
import collections
import contextlib
import functools
import operator
import sys
from collections.abc import Iterator
from pathlib import Path
from types import GeneratorType
from typing import Any

from imperative.cli.check import offered
from imperative.cli.check.findings import ProblemError
from imperative.cli.check.names import Names
from imperative.cli.check.values import (
    Class,
    Function,
    Instance,
    Known,
    Made,
    OneOf,
    Scope,
    Super,
    Value,
    is_constant,
    join,
    truth,
)
from imperative.nn import Layer

_MOST_CALLS, _DEEPEST = 12, 20  # of one function, and of calls within calls
_PYTHON_2_METHODS = "has_key", "iteritems", "iterkeys", "itervalues"
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, y: x in y,
    ast.NotIn: lambda x, y: x not in y,
}


def _folded(function: Any, *operands: Value) -> Value:
    if function and all(map(is_constant, operands)):
        with contextlib.suppress(TypeError, LookupError):
            return Known(function(*(x.object for x in operands if isinstance(x, Known))))
    return None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda):
            yield child
            yield from _own_nodes(child)


@functools.lru_cache(1024)
def _is_generator(function: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _own_nodes(function))


class Expressions(Names):
    def __init__(self, script: Path, restores: bool) -> None:
        super().__init__(script, restores)
        self.returned: list[list[Value]] = []  # by each of the calls that are being followed
        self.functions: dict[ast.AST, Function] = {}  # all that have been defined
        self._calls = collections.Counter[ast.AST]()

    def evaluate(self, node: ast.expr | None, scope: Scope, is_called: bool = False) -> Value:
        if node is not None:
            with self.reporting(node, scope):
                return self._evaluate(node, scope, is_called)
        return None

    def _evaluate(self, node: ast.expr, scope: Scope, is_called: bool) -> Value:
        def value(child: ast.expr) -> Value:
            return self.evaluate(child, scope)

        match node:
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return self.lookup(node.id, scope)
            case ast.Attribute():
                return self._attribute(value(node.value), node.attr, is_called)
            case ast.Call():
                return self._call(node, scope)
            case ast.Lambda():
                return self.define(node, scope)
            case ast.NamedExpr():
                self.store(scope, node.target.id, found := value(node.value))
                return found
            case ast.UnaryOp(op=ast.Not()):
                return _folded(operator.not_, value(node.operand))
            case ast.BinOp(left=ast.Name(id="print"), op=ast.RShift()):
                raise ProblemError("Python 2 syntax: print >>", TypeError)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _folded(_OPERATORS.get(type(op)), value(left), value(right))
            case ast.Subscript():
                return _folded(operator.getitem, value(node.value), value(node.slice))
            case ast.Tuple():
                return _folded(lambda *items: items, *map(value, node.elts))
            case ast.BoolOp():
                return self._short_circuit(node.values, isinstance(node.op, ast.Or), scope)
            case ast.IfExp():
                if (holds := truth(value(node.test))) is not None:
                    return value(node.body if holds else node.orelse)
                return self.either(value, [node.body, node.orelse])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node, Scope(scope.source, scope, dict(scope.names)))
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                value(child)
        return None

    def _attribute(self, owner: Value, name: str, is_called: bool) -> Value:
        if isinstance(owner, OneOf):
            with contextlib.suppress(ProblemError):  # which only some of them may have
                members = [self.member(each, name) for each in owner.options]
                return join(*members) if is_called else None
        elif owner is None and is_called and name in _PYTHON_2_METHODS:
            if not any(name in module.source.names for module in self.modules.values()):
                raise ProblemError(f"{name} is a method of Python 2")
        elif isinstance(owner, Known) and owner.object is sys.version_info:
            return Known(getattr(sys.version_info, name, None))
        found = self.member(owner, name, is_called)
        if isinstance(found, Function) and found.receiver and found.is_decorated_with("property"):
            return self.enter(found, [], {})
        return found

    def _short_circuit(self, operands: list[ast.expr], decisive: bool, scope: Scope) -> Value:
        first = self.evaluate(operands[0], scope)
        if len(operands) == 1 or truth(first) is decisive:
            return first
        if truth(first) is not None:
            return self._short_circuit(operands[1:], decisive, scope)
        rest: list[Value] = []
        self.perhaps(lambda: rest.append(self._short_circuit(operands[1:], decisive, scope)))
        is_decided = not decisive and truth(rest[0]) is False  # either way, the result is false
        return Known(False) if is_decided else None

    def _comprehension(self, node: Any, scope: Scope) -> Value:
        def items() -> None:
            for part in ast.iter_child_nodes(node):
                if isinstance(part, ast.expr):
                    self.evaluate(part, scope)

        for loop in node.generators:
            self.evaluate(loop.iter, scope)
            self.assign(loop.target, None, scope)
            for condition in loop.ifs:
                self.evaluate(condition, scope)
        if any(loop.ifs for loop in node.generators):
            self.perhaps(items)
        else:
            items()
        return None

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        """A constant is forgotten if code that is not followed could change it."""
        match target:
            case ast.Name(name):
                is_shared = name in scope.source.rebound or isinstance(scope, Class)
                self.store(scope, name, None if is_shared and is_constant(value) else value)
            case ast.Attribute(attr=name):
                owner = self.evaluate(target.value, scope)
                if isinstance(owner, Instance | Scope):
                    self.store(owner, name, None if is_constant(value) else value)
                elif isinstance(owner, Known):
                    self.assigned.add(f"{owner.path}.{name}")
            case ast.Tuple() | ast.List():
                for item in target.elts:
                    self.assign(item, None, scope)
            case ast.Starred():
                self.assign(target.value, None, scope)
            case _:
                self.evaluate(target, scope)

    def define(self, node: Any, scope: Scope) -> Function:
        for default in (*node.args.defaults, *node.args.kw_defaults):
            self.evaluate(default, scope)
        self.functions.setdefault(node, function := Function(node, scope))
        return function

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        callee = self.evaluate(node.func, scope, is_called=True)
        args = [self.evaluate(arg, scope) for arg in node.args]
        keywords = {item.arg or "**": self.evaluate(item.value, scope) for item in node.keywords}
        for i, arg in enumerate(node.args):
            if isinstance(arg, ast.Starred):  # the positions of the rest are not known
                args, keywords["**"] = args[:i], None
                break
        if ast.unparse(node.func) in ("sys.path.append", "sys.path.insert", "sys.path.extend"):
            self._add_root(args[-1] if args else None)
        if isinstance(callee, Known) and callee.path in ("super", "hasattr"):
            return self._builtin(callee.object, args, scope)
        return self.call(callee, args, keywords)

    def _add_root(self, folder: Value) -> None:
        if isinstance(folder, Known) and isinstance(folder.object, str):
            starts = Path.cwd(), Path(self.roots[0])  # it is mostly run from its own folder
            self.roots += [str((start / folder.object).resolve()) for start in starts]
        else:
            self.has_unknown_root = True

    def _builtin(self, function: Any, args: list[Value], scope: Scope) -> Value:
        match args or [scope.names.get("__class__"), scope.names.get("__self__")]:
            case [Class() as after, Instance() as instance] if function is super:
                return Super(after, instance)
            case [Known() as owner, Known(str(name))] if function is hasattr:
                try:
                    return self.member(owner, name) and Known(True)
                except ProblemError:
                    return Known(False)
        return None

    def call(self, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
        """The keyword "**" stands for any arguments that are unpacked."""
        match callee:
            case Known():
                return offered.call(callee, args, {k: v for k, v in keywords.items() if k != "**"})
            case OneOf(options):
                return self.either(lambda option: self.call(option, args, keywords), options)
            case Function():
                return self.enter(callee, args, keywords)
            case Class():
                instance = Instance(callee)
                self.call(self.member(instance, "__init__"), args, keywords)
                return None if "__new__" in callee.names else instance
            case Instance(kind):
                method = self.member(callee, "__call__")
                bases = [base.object for base in kind.lineage() if isinstance(base, Known)]
                is_layer = any(isinstance(base, type) and issubclass(base, Layer) for base in bases)
                if is_layer and not isinstance(method, Function):
                    method = self.member(callee, "forward")
                return self.call(method, args, keywords) if isinstance(method, Function) else None
        return None

    def _frame(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Scope:
        parameters, args = function.node.args, [*function.receiver, *args]
        positional = [*parameters.posonlyargs, *parameters.args]
        every = [*positional, *parameters.kwonlyargs, parameters.vararg, parameters.kwarg]
        names: dict[str, Value] = {parameter.arg: None for parameter in every if parameter}
        if "**" not in keywords:
            for parameter, default in zip(
                positional[::-1], parameters.defaults[::-1], strict=False
            ):
                names[parameter.arg] = (
                    Known(default.value) if isinstance(default, ast.Constant) else None
                )
        names |= {key: value for key, value in keywords.items() if key in names}
        names |= {parameter.arg: arg for parameter, arg in zip(positional, args, strict=False)}
        if isinstance(function.scope, Class) and args:
            names |= {"__class__": function.scope, "__self__": args[0]}
        return Scope(function.scope.source, function.scope, names)

    def enter(self, function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
        node = function.node
        self._calls[node] += 1
        if self._calls[node] > _MOST_CALLS or len(self.returned) > _DEEPEST:
            return None
        frame = self._frame(function, args, keywords)
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self.returned.append([])
        with self.landing("return"):
            if _is_generator(node) or isinstance(node, ast.AsyncFunctionDef):
                self.perhaps(lambda: self.run(body, frame))
                self.returned[-1] = [
                    None if getattr(node, "decorator_list", ()) else Made(GeneratorType)
                ]
            else:
                self.run(body, frame)
                if not self.path.has_ended:
                    self.returned[-1].append(Known(None))
        result = join(*self.returned.pop())
        return None if getattr(node, "decorator_list", ()) and is_constant(result) else result

    def enter_as_if_called(self, function: Function) -> None:
        """With any arguments, since it may be called from code that is not followed."""
        self._calls[function.node] = 0
        owner = function.scope
        has_self = isinstance(owner, Class) and not any(
            map(function.is_decorated_with, ("classmethod", "staticmethod"))
        )
        args: list[Value] = [Instance(owner)] if has_self and isinstance(owner, Class) else []
        self.attempt(lambda: self.enter(function, args, {"**": None}))

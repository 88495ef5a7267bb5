"""Following statements, as Python would run them."""

import ast
import functools
from collections.abc import Sequence

from imperative.cli.check.expressions import Expressions
from imperative.cli.check.findings import Finding
from imperative.cli.check.names import module_of
from imperative.cli.check.sources import bound_names
from imperative.cli.check.values import Class, Known, Scope, is_constant, truth

_EXITS = "exit", "quit", "sys.exit", "os._exit"
_COMPUTED_ATTRIBUTES = "setattr", "__getattr__", "__dict__", "add_sublayer", "add_parameter"


def _is_open(node: ast.ClassDef) -> bool:
    words = (getattr(x, field, "") for x in ast.walk(node) for field in ("id", "attr", "name"))
    return bool(node.keywords) or any(word in _COMPUTED_ATTRIBUTES for word in words)


class Statements(Expressions):
    def run(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for node in statements:
            if self.path.has_ended:
                return
            self._execute(node, scope)

    def _execute(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Assign():
                value = self.evaluate(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, scope)
                    self.has_unknown_root |= ast.unparse(target).startswith("sys.path")
            case ast.AnnAssign() | ast.AugAssign():
                value = self.evaluate(node.value, scope)
                self.assign(node.target, value if isinstance(node, ast.AnnAssign) else None, scope)
                self.has_unknown_root |= ast.unparse(node.target) == "sys.path"
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node, scope)
            case ast.If():
                if (holds := truth(self.evaluate(node.test, scope))) is None:
                    self.either(lambda block: self.run(block, scope), [node.body, node.orelse])
                else:
                    self.run(node.body if holds else node.orelse, scope)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node, scope)
            case ast.Try() | ast.TryStar():
                self._try(node, scope)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self.evaluate(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, None, scope)
                self.run(node.body, scope)
            case ast.Match():
                blocks = [case.body for case in node.cases]
                self.either(lambda block: self.run(block, scope), [*blocks, []])
            case ast.Return():
                value = self.evaluate(node.value, scope) if node.value else Known(None)
                for values in self.returned[-1:]:
                    values.append(value)
                self._end("return")
            case ast.Break() | ast.Continue():
                self._end("break")
            case ast.Raise():
                self.evaluate(node.exc, scope)
                self._end()
            case ast.Expr(ast.Call(function, args)) if ast.unparse(function) in _EXITS:
                status = self.evaluate(args[0], scope) if args else Known(0)
                self._end(None if truth(status) else "exit")
            case ast.Expr(expression) | ast.Assert(expression):
                self.evaluate(expression, scope)

    def _end(self, jump: str | None = None) -> None:
        self.path.jumps |= {jump} if jump else set()
        self.path.has_ended = True

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """A name whose import fails is unknown, so that its uses are not reported as well."""
        module = None
        if isinstance(node, ast.ImportFrom):
            with self.reporting(node, scope):
                _, module = self.import_module(node.module or "", node.level, scope)
        for alias in node.names:
            if alias.name == "*":
                module_of(scope).stars.append(module)
                continue
            value = None
            with self.reporting(alias, scope):
                if isinstance(node, ast.Import):
                    value = self.import_module(alias.name, 0, scope)[bool(alias.asname)]
                else:
                    value = self.import_member(module, alias.name)
            self.store(scope, alias.asname or alias.name.partition(".")[0], value)

    def _define(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope
    ) -> None:
        """A decorator is taken to leave what the function does as it is."""
        for decorator in node.decorator_list:
            self.evaluate(decorator, scope)
        if isinstance(node, ast.ClassDef):
            bases = [self.evaluate(base, scope) for base in node.bases]
            kind = Class(scope.source, scope, bases=bases, is_open=_is_open(node))
            self.meet(self.apart(lambda: self.run(node.body, kind)).stops)
            self.store(scope, node.name, kind)
        elif not any(ast.unparse(each).endswith(".setter") for each in node.decorator_list):
            self.store(scope, node.name, self.define(node, scope))

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope) -> None:
        """A loop is taken to run at least once, as a training loop does."""

        def forget_constants() -> None:
            for name in bound_names(node):
                if is_constant(scope.names.get(name)):
                    self.store(scope, name, None)

        if isinstance(node, ast.While):
            if truth(self.evaluate(node.test, scope)) is False:
                self.run(node.orelse, scope)
                return
        else:
            self.evaluate(node.iter, scope)
            self.assign(node.target, None, scope)
        forget_constants()
        with self.landing("break"):
            self.run(node.body, scope)
        forget_constants()
        self.perhaps(lambda: self.run(node.orelse, scope))

    def _catches(self, handler: ast.ExceptHandler, stop: Finding, scope: Scope) -> bool:
        kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        values = [self.evaluate(kind, scope) for kind in kinds]
        return any(
            v is None or (isinstance(v, Known) and v.object in stop.error.__mro__) for v in values
        )

    def _try(self, node: ast.Try | ast.TryStar, scope: Scope) -> None:
        def handle(handler: ast.ExceptHandler) -> None:
            self.evaluate(handler.type, scope)
            self.store(scope, handler.name or "", None)
            self.run(handler.body, scope)

        earlier = set(self.findings)
        body = self.attempt(lambda: self.run(node.body, scope))
        catching = [h for h in node.handlers if any(self._catches(h, x, scope) for x in body.stops)]
        if catching:
            fallback = self.attempt(lambda: handle(catching[0]))
            if fallback.has_ended and not fallback.jumps:  # it only rewords the error
                fallback = body
            else:  # the script is prepared for a module to be absent
                self.findings -= {
                    x for x in body.stops - earlier if issubclass(x.error, ImportError)
                }
            self.merge(fallback)
        elif body.stops or all(isinstance(x, ast.Import | ast.ImportFrom) for x in node.body):
            self.merge(body)
            self.run(node.orelse, scope)
        else:
            self.merge(body, *(self.attempt(functools.partial(handle, h)) for h in node.handlers))
            self.perhaps(lambda: self.run(node.orelse, scope))
        self.meet(self.apart(lambda: self.run(node.finalbody, scope)).stops)

"""A mypy plugin: an Op is never instantiated, so its rules are static methods."""

from collections.abc import Callable

from mypy.nodes import Decorator, FuncDef
from mypy.plugin import ClassDefContext, Plugin


def _is_formula(member: Decorator) -> bool:
    return [getattr(each, "name", "") for each in member.decorators] == ["formula"]


def _make_rules_static(context: ClassDefContext) -> None:
    if context.cls.info.has_base("imperative.core.op.Op"):
        for member in context.cls.defs.body:
            if isinstance(member, Decorator) and _is_formula(member):
                member.func.is_static = member.var.is_staticmethod = True
            elif isinstance(member, FuncDef) and not member.name.startswith("__"):
                member.is_static = True


class OpPlugin(Plugin):
    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        return _make_rules_static if fullname.startswith("imperative.") else None


def plugin(version: str) -> type[Plugin]:
    return OpPlugin

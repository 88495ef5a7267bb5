"""A Sphinx extension that turns the public names and pages that a docstring mentions into links."""

import inspect
import re

from public_api import HOMES, MODULES

_PATHS = {f"{module}.{name}" for module, members in MODULES.items() for name in members}
_PREFIXES = {"paddle": "imperative", "F": "imperative.nn.functional"}
_MENTION = re.compile(r"`?docs/(?P<page>[\w./-]+)\.md(#[\w-]+)?`?|`(?P<code>[^`]+)`")


def _module_of(path):
    return path if path in MODULES else _module_of(path.rpartition(".")[0])


def _target(name, modules):
    """A plain lower-case word may mean something else, so only its own module is searched."""
    first, dot, rest = name.partition(".")
    if dot or name[0].isupper():
        modules = [*modules, "imperative", "imperative.nn"]
    paths = [f"{module}.{name}" for module in modules]
    return next((x for x in [f"{_PREFIXES.get(first)}.{rest}", *paths] if x in _PATHS), None)


def _link(app, kind, path, member, options, lines):
    modules = [_module_of(HOMES.get(id(member), path)), _module_of(path)]
    own = {path.rpartition(".")[2]}
    if kind in ("function", "method") or (kind == "class" and inspect.isfunction(member.__init__)):
        own |= inspect.signature(member).parameters.keys()

    def link(found):
        if page := found["page"]:
            return f":doc:`/{page}`"
        target = found["code"] not in own and _target(found["code"], modules)
        return f":py:obj:`{found['code']} <{target}>`" if target else found[0]

    lines[:] = [
        x if x.lstrip().startswith((">>>", "...")) else _MENTION.sub(link, x) for x in lines
    ]


def setup(app):
    app.connect("autodoc-process-docstring", _link, priority=600)  # after napoleon

"""A Sphinx extension that fills each page of docs/reference with autodoc's directives."""

import enum
import inspect
import re
import textwrap
import typing

from public_api import (
    HOMES,
    MODULES,
    RETURNED_ONLY,
    is_own_name,
    is_property,
    methods_of,
    public_bases,
)
from sphinx.ext.napoleon import GoogleDocstring

from imperative import Tensor

# What a page's source says in place of the names.
_PLACEHOLDER = re.compile(r"^```\{reference\} (\S+)\n.*?^```$", re.M | re.S)


def _rst(*blocks):
    return "```{eval-rst}\n" + "\n\n".join(blocks) + "\n```\n\n"


def _directive(name, argument, *content):
    return f".. {name}:: {argument}\n\n" + textwrap.indent("\n\n".join(content), "   ")


def _kind(member, is_in_class):
    """The word for it in the names of Sphinx's directives."""
    if inspect.isclass(member):
        return "class"
    if is_property(member):
        return "property"
    if callable(member) and not typing.get_origin(member):
        return "method" if is_in_class else "function"
    return "data"


def _described_at(path, name, members):
    """The path of a member's description. A class has only one, and a function one on each page."""
    member = members[name]
    if id(member) in HOMES and (inspect.isclass(member) or path not in MODULES):
        return HOMES[id(member)]
    own = (x for x, other in members.items() if other is member and is_own_name(x, other))
    return f"{path}.{next(own, name)}"


def _entry(path, name, members):
    """The description of a member of the module or class at `path`."""
    member, is_in_class = members[name], path not in MODULES
    kind, home = _kind(member, is_in_class), _described_at(path, name, members)
    title = f"{path.rpartition('.')[2]}.{name}" if is_in_class else name
    if kind == "data":
        is_plain = isinstance(member, int | float | None)
        return _directive("py:data", title + f"\n   :value: {member!r}" * is_plain)
    if home != f"{path}.{name}":
        is_function = kind == "method" and not home.startswith(f"{path}.")
        words = "The function {}, as a method." if is_function else "Another name for {}."
        title += _parameters(name, member, is_in_class)
        return _directive(f"py:{kind}", title, words.format(f":py:obj:`{home}`"))
    if is_in_class:
        return _directive(f"auto{kind}", f"{path.rpartition('.')[0]}::{title}")
    if kind != "class":
        return _directive(f"auto{kind}", title)
    bases = ", ".join(f":py:class:`{HOMES[id(base)]}`" for base in public_bases(member))
    notes = [
        bases and f"Extends {bases}.",
        "Its constructor is internal." * (name in RETURNED_ONLY),
    ]
    content = [" ".join(notes).strip(), *_entries(home, methods_of(member))]
    if not is_own_name(name, member):  # autodoc would only say that it is an alias
        text = str(GoogleDocstring(inspect.getdoc(member) or ""))
        return _directive("py:class", title + _parameters(name, member), text, *content)
    return _directive("autoclass", title, *content)


def _entries(path, members):
    return [_entry(path, name, members) for name in members if members[name] is not Tensor]


def _summary(path, members):
    """A table for each kind of member, and lists of the names that need no summary."""
    tables = {"Classes": [], "Properties": [], "Functions": [], "Methods": []}
    lists = {"Constants": [], "Forms in place": [], "Second names": []}
    titles = dict(zip(["class", "property", "function", "method"], tables, strict=True))
    for name, member in members.items():
        kind, own = _kind(member, path not in MODULES), getattr(member, "__name__", name)
        if kind == "data":
            lists["Constants"].append(name)
        elif own != name and members.get(own) is member:
            lists["Second names"].append(name)
        elif name.endswith("_") and name[:-1] in members:
            lists["Forms in place"].append(name)
        else:
            tables[titles[kind]].append(name if path in MODULES else f"~Tensor.{name}")
    for title, rows in tables.items():
        if rows:
            table = _directive("autosummary", "\n   :signatures: none", "\n".join(rows))
            yield f"## {title}\n\n{_rst(table)}"
    for title, names in lists.items():
        if names:
            links = ", ".join(f":py:obj:`~{path}.{name}`" for name in names)
            yield f"## {title}\n\n{_rst(links)}"


def _modules(paths, within=""):
    names = [path.removeprefix(within) for path in paths]
    pages = [path.removeprefix("imperative.") for path in paths]
    return "## Modules\n\n" + _rst(
        _directive("autosummary", "", "\n".join(names)),
        _directive("toctree", "\n   :hidden:", "\n".join(f"{page} <{page}>" for page in pages)),
    )


def _page(path):
    if path == "imperative.Tensor":
        members, inner = methods_of(Tensor), []
        opening = _rst(".. currentmodule:: imperative", ".. autoclass:: Tensor")
    else:
        members = {name: x for name, x in MODULES[path].items() if not inspect.ismodule(x)}
        inner = [f"{path}.{name}" for name in MODULES[path] if name not in members]
        opening = _rst(f".. automodule:: {path}")
    if inner and path != "imperative":  # whose modules the reference's index lists
        opening += _modules(inner, within=f"{path}.")
    if not members:
        return opening
    summary, entries = "".join(_summary(path, members)), _rst(*_entries(path, members))
    return f"{opening}{summary}## Descriptions\n\n{entries}"


def _fill(app, page, source):
    if page == "reference/kernels.gpu" and "imperative.kernels.gpu" not in MODULES:
        source[0] = "---\norphan: true\n---\n# imperative.kernels.gpu\n\nIt needs numba-cuda.\n"
    source[0] = _PLACEHOLDER.sub(lambda found: _page(found[1]), source[0])
    if page == "reference/index":
        source[0] += _modules(
            ["imperative", *(x for x in MODULES if x.count(".") == 1 and MODULES[x])]
        )


def _parameters(name, member, is_method=False):
    """A signature without annotations, most of which name internal types."""
    if name in RETURNED_ONLY or isinstance(member, enum.EnumType) or is_property(member):
        return ""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "_"  # an intrinsic's typing context
    ]
    return _with_plain_defaults(str(inspect.Signature(parameters[is_method:])))


def _with_plain_defaults(signature):
    """`<class 'a.B'>` becomes `B`, and `<Op.SUM: 0>` becomes `Op.SUM`."""
    signature = re.sub(r"<(?:function|class) '?(?:\w+\.)*(\w+)[^>]*>", r"\1", signature)
    return re.sub(r"<([\w.]+): [^>]*>", r"\1", signature).replace("<factory>", "...")


def _signature(app, kind, path, member, options, signature, result):
    if signature and kind in ("class", "function"):
        return _parameters(path.rpartition(".")[2], member), None
    return signature and (_with_plain_defaults(signature), None)


def setup(app):
    app.connect("source-read", _fill)
    app.connect("autodoc-process-signature", _signature)

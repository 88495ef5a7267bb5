"""Write docs/api.md from the code: python docs/generate_api.py"""

import inspect
import itertools
import re
import typing
from pathlib import Path

import imperative
from imperative import fluid
from imperative.ir.program import ProgramGraph

INTRODUCTION = """# API

Everything that is public. A name that is not here is internal, and may change. `help()` has the
whole of each description. `name` arguments are accepted for Paddle's sake and change nothing.
As in Paddle, functions that make a tensor also take `device` and `requires_grad`, and all take
[other spellings](tensors.md#other-spellings) of their keywords.

This page is written by `python docs/generate_api.py`.
"""

# Classes that functions return. Their constructors are internal.
RETURNED_ONLY = {
    "EOFException",
    "GradGraph",
    "Optimizer",
    "ReduceOp",
    "StaticFunction",
    "TranslatedLayer",
    "Variable",
    "dtype",
}


# Public, but not brought in by `from imperative import *`.
UNSTARRED = "complex distribution float incubate inference int range signal version"


def members_of(module):
    names = [*module.__all__, *(UNSTARRED.split() if module is imperative else ())]
    return {name: getattr(module, name) for name in sorted(names)}


def public_classes(module):
    for member in members_of(module).values():
        if inspect.ismodule(member):
            yield from public_classes(member)
        elif inspect.isclass(member):
            yield member


PUBLIC = {*public_classes(imperative), *public_classes(fluid)}


def call(name, function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "_")  # the second is an intrinsic's typing context
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{inspect.Signature(parameters)}")


def row(name, member):
    if typing.get_origin(member):
        return f"| `{name}` | An annotation for a kernel's parameter. |"
    is_described = callable(member) or isinstance(member, property)
    summary = inspect.cleandoc(member.__doc__ or "").split("\n\n")[0] if is_described else ""
    is_made_by_users = callable(member) and name not in RETURNED_ONLY
    spelling = call(name, member) if is_made_by_users else name
    cells = [f"`{spelling}`", " ".join(summary.split())]
    return "| {} | {} |".format(*(cell.replace("|", r"\|") for cell in cells))


def table(title, members):
    """Forms in place and second names are only listed."""
    first = {id(x): name for name, x in members.items() if getattr(x, "__name__", "") == name}
    seconds = {name: first[id(x)] for name, x in members.items() if first.get(id(x), name) != name}
    in_place = [name for name, x in members.items() if str(x.__doc__).endswith("`, in place.")]
    rows = [row(name, x) for name, x in members.items() if name not in {*seconds, *in_place}]
    lines = [f"## {title}", "", "| Name | |", "|---|---|", *rows, ""]
    if in_place:
        lines.append(f"[Forms in place](tensors.md#forms-in-place): `{'`, `'.join(in_place)}`.\n")
    if pairs := [f"`{name}` for `{own}`" for name, own in seconds.items() if name not in in_place]:
        lines.append(f"Second names: {', '.join(pairs)}.\n")
    return "\n".join(lines)


def own_methods(kind):
    """Its own, and those of the internal classes that it is built on, but for the engine's."""
    hidden = itertools.takewhile(lambda base: base not in PUBLIC, kind.__mro__[1:])
    return {
        name: getattr(kind, name)
        for owner in (kind, *hidden)
        if owner.__module__.startswith("imperative") and owner is not ProgramGraph
        for name, member in vars(owner).items()
        if not name.startswith("_") and (callable(member) or isinstance(member, property))
    }


def sections(module, seen):
    members = members_of(module)
    if own := {name: member for name, member in members.items() if not inspect.ismodule(member)}:
        yield table(module.__name__, own)
    for name, kind in members.items():
        if inspect.isclass(kind) and kind not in seen:
            seen.add(kind)
            methods = own_methods(kind)
            functions = [key for key, value in methods.items() if value in members.values()]
            methods = {key: value for key, value in methods.items() if key not in functions}
            if methods.keys() - {"forward", "extra_repr", "get_lr"}:
                yield table(f"{module.__name__}.{name}", methods)
            if functions:
                yield f"Functions that are methods too: `{'`, `'.join(functions)}`.\n"
    for member in filter(inspect.ismodule, members.values()):
        yield from sections(member, seen)


def page():
    return "\n".join([INTRODUCTION, *sections(imperative, seen := set()), *sections(fluid, seen)])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())

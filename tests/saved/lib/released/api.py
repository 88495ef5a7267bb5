"""Listing the public names, one to a line. `README.md` explains the lines."""

import argparse
import ast
import enum
import inspect
import pkgutil
import runpy
import sys
from pathlib import Path

import imperative
from imperative import fluid

# Python calls these itself, and pickles test what they do.
_PROTOCOL = {"init", "new", "init_subclass", "post_init", "getattr", "setattr", "delattr", "get"}
_PROTOCOL |= {"reduce", "deepcopy", "getstate", "setstate", "getnewargs", "class_getitem", "hash"}
# Its other attributes are the engine's.
_OF_CUSTOM_OPS = "infer", "cuda_kernel", "cuda_launch"


class _Source(str):
    __repr__ = str.__str__


def _spelled(value):
    """An expression for a value, which names no module."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    try:
        return ast.unparse(ast.parse(repr(value), mode="eval"))
    except SyntaxError:
        return "..."


def resolve(path):
    """By attributes from the top, as a user reaches it."""
    return pkgutil.resolve_name(path.replace(".", ":", 1))


def signature(path):
    member, (owner, _, name) = resolve(path), path.rpartition(".")
    parameters = list(inspect.signature(member).parameters.values())
    is_method = inspect.isclass(owner := resolve(owner)) and inspect.isfunction(
        inspect.getattr_static(owner, name)
    )
    if is_method and parameters[0].kind != parameters[0].VAR_POSITIONAL:
        del parameters[0]
    bare = [
        p.replace(
            annotation=p.empty,
            default=p.empty if p.default is p.empty else _Source(_spelled(p.default)),
        )
        for p in parameters
    ]
    return str(inspect.Signature(bare))


def _aliases(path, function):
    """Keywords that decorators add, and that a signature does not show."""
    while hasattr(function, "__wrapped__") and inspect.isfunction(function):
        spellings = inspect.getclosurevars(function).nonlocals.get("spellings", {})
        for alias, name in spellings.items():
            if name in inspect.signature(function).parameters:
                yield f"{path} alias {alias}={name}"
        yield from (f"{path} keyword {name}" for name in function.__kwdefaults__ or ())
        function = function.__wrapped__


def _walk(module, path):
    yield path, module
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from _walk(member, f"{path}.{name}")
        else:
            yield f"{path}.{name}", member


def public_members():
    members = dict([*_walk(imperative, "imperative"), *_walk(fluid, "imperative.fluid")])
    for path, module in sorted(sys.modules.items()):
        if path.startswith("imperative.fluid.") and module.__name__ != path:  # an old import path
            is_listed = any(module is member for member in members.values())
            members |= {path: module} if is_listed else dict(_walk(module, path))
    return members


def _class_members(kind, bases):
    """Those that it does not simply inherit from a public class."""
    ours = [owner for owner in kind.__mro__ if owner.__module__.startswith("imperative")]
    for name in sorted({name for owner in ours for name in vars(owner)}):
        member = inspect.getattr_static(kind, name)
        is_operator = name.startswith("__") and name.strip("_") not in _PROTOCOL
        is_public = not name.startswith("_") or (is_operator and inspect.isfunction(member))
        if kind is imperative.autograd.CustomOp:
            is_public = name in _OF_CUSTOM_OPS
        inherited = [inspect.getattr_static(base, name) for base in bases if hasattr(base, name)]
        if is_public and {id(other) for other in inherited} != {id(member)}:
            yield name, getattr(kind, name)


def lines():
    page = runpy.run_path(Path(imperative.__file__).parents[1] / "docs" / "public_api.py")
    members, first = public_members(), {}
    for path, member in members.items():
        first.setdefault(id(member), path)

    def describe(path, member):
        name = path.rpartition(".")[2]
        is_object = callable(member) or inspect.ismodule(member)
        if is_object and path in members and first[id(member)] != path:
            yield f"{path} is {first[id(member)]}"
        elif inspect.ismodule(member):
            yield f"{path} module"
        elif inspect.isclass(member):
            is_made = name not in page["RETURNED_ONLY"] and not issubclass(member, enum.Enum)
            is_ours = member.__module__.startswith("imperative")
            yield f"{path} class {signature(path)}" if is_made and is_ours else f"{path} class"
            bases = [base for base in member.__mro__[1:] if id(base) in first]
            bases = [base for base in bases if not any(base in b.__mro__[1:] for b in bases)]
            yield from (f"{path} extends {first[id(base)]}" for base in bases)
            builtin = next(base for base in member.__mro__ if base.__module__ == "builtins")
            if builtin is not object:
                yield f"{path} extends builtins.{builtin.__name__}"
            yield from _aliases(path, member.__init__)
            for key, value in _class_members(member, bases):
                yield from describe(f"{path}.{key}", value)
        elif name.startswith("__") and callable(member):
            yield f"{path} operator"
        elif path.startswith("imperative.kernels.") and not inspect.isfunction(member):
            yield f"{path} {'def' if callable(member) else 'attribute'}"  # only Numba reads them
        elif callable(member):
            yield f"{path} def {signature(path)}"
            yield from _aliases(path, member)
        elif inspect.isdatadescriptor(member) or name == "__version__":
            yield f"{path} {'settable' if getattr(member, 'fset', None) else 'attribute'}"
        else:
            yield f"{path} = {value_text(member)}"

    for path, member in members.items():
        yield from describe(path, member)
        if inspect.ismodule(member):
            yield f"{path if path in sys.modules else member.__name__} importable"
    from imperative.cli.main import _parser
    from imperative.core.flags import FLAGS

    yield from (f"{name} flag {value}" for name, value in FLAGS.items())
    yield from _commands(_parser(), "imperative")


def value_text(value):
    return _spelled(value) if isinstance(value, enum.Enum) else repr(value)


def _commands(parser, path):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _commands(command, f"{path}/{name}")
        else:
            word = action.option_strings[-1] if action.option_strings else action.metavar
            yield f"{path} option {word}"

"""The public modules, classes and methods, for the reference and for the tests of docstrings."""

import functools
import importlib.util
import inspect
import itertools

import imperative
from imperative.core.op import Op
from imperative.core.reference import public_names
from imperative.ir.program import Operation, ProgramGraph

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
# A subclass's docstring describes these, unless it gives them docstrings of their own.
_OVERRIDDEN = "forward", "extra_repr", "get_lr"
# Their methods are the engine's, although public classes inherit them.
_ENGINE_BASES = Op, ProgramGraph
# The other methods of `fluid.framework.Operator` are the engine's.
_OF_OPERATORS = {"all_attrs", "input_arg_names", "name", "output_arg_names", "type"}


def _walk(path, module):
    """A module comes before those within it, and fluid comes last."""
    names = sorted(public_names(module), key=lambda name: (name == "fluid", name.lower()))
    if path == "imperative.kernels" and not importlib.util.find_spec("numba_cuda"):
        names.remove("gpu")
    members = {name: getattr(module, name) for name in names}
    yield path, members
    for name, member in members.items():
        if inspect.ismodule(member):
            yield from _walk(f"{path}.{name}", member)


# The members of each module, by its path.
MODULES = dict(_walk("imperative", imperative))


def _homes():
    """Each function's and class's first path, preferring one that ends in its own name."""
    paths = [
        (f"{path}.{name}", member)
        for path, members in MODULES.items()
        for name, member in members.items()
        if callable(member)
    ]
    paths.sort(key=lambda x: ("fluid" in x[0], not is_own_name(x[0].rpartition(".")[2], x[1])))
    return {id(member): path for path, member in reversed(paths)}


def is_own_name(name, member):
    return getattr(member, "__name__", None) == name


def is_property(member):
    return isinstance(member, property | functools.cached_property)


HOMES = _homes()


def public_bases(kind):
    """The nearest public classes that it inherits from."""
    bases = [base for base in kind.__mro__[1:] if id(base) in HOMES]
    return [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]


def _is_left_out(name, member):
    """What `compat` attaches are Paddle's private names."""
    module = getattr(getattr(member, "fget", member), "__module__", "")
    return module.startswith("imperative.compat") or (name in _OVERRIDDEN and not member.__doc__)


def methods_of(kind):
    """Its own methods and properties, and those of the internal classes that it is built on."""
    internal = itertools.takewhile(lambda base: id(base) not in HOMES, kind.__mro__[1:])
    names = {
        name
        for owner in (kind, *internal)
        if owner.__module__.startswith("imperative") and owner not in _ENGINE_BASES
        for name in vars(owner)
        if not name.startswith("_") and (kind is not Operation or name in _OF_OPERATORS)
    }
    members = {
        name: getattr(kind, name, None) for name in sorted(names, key=lambda x: (x.lower(), x))
    }
    return {
        name: member
        for name, member in members.items()
        if (callable(member) or is_property(member)) and not _is_left_out(name, member)
    }

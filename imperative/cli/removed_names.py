"""Names that Python and other libraries have removed, which a fluid script gets back.

Each entry only turns an error into the old result. A library gets its names as it is imported.
"""

import collections.abc
import functools
import importlib
import importlib.abc
import importlib.util
import inspect
import math
import sys
import time
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from imperative.cli import old_images
from imperative.cli.import_hooks import after_import


class _ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _strtobool(val: str) -> int:
    if val.lower() in ("y", "yes", "t", "true", "on", "1"):
        return 1
    if val.lower() in ("n", "no", "f", "false", "off", "0"):
        return 0
    raise ValueError(f"expected a truth value, such as 'true' or '0', got {val!r}")


def _load_source(name: str, pathname: str) -> ModuleType:
    loader = SourceFileLoader(name, pathname)
    spec = ModuleSpec(name, loader, origin=pathname)
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _asfarray(a: Any, dtype: Any = float) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


# By module, each name with what it stands for. A string is the module's own new name for it.
_NAMES: dict[str, dict[str, Any]] = {
    "base64": {"encodestring": "encodebytes", "decodestring": "decodebytes"},
    "collections": {name: vars(collections.abc)[name] for name in collections.abc.__all__},
    "configparser": {"SafeConfigParser": "ConfigParser"},
    "distutils.util": {"strtobool": _strtobool},
    "fractions": {"gcd": math.gcd},
    "imp": {"load_source": _load_source, "reload": importlib.reload},
    "inspect": {
        "ArgSpec": _ArgSpec,
        "getargspec": lambda func: _ArgSpec(*inspect.getfullargspec(func)[:4]),
    },
    "numpy": {
        **{kind.__name__: kind for kind in (complex, float, int, object, str)},
        **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], math.inf),
        **dict.fromkeys(["NAN", "NaN"], math.nan),
        "NINF": -math.inf,
        "alltrue": "all",
        "asfarray": _asfarray,
        "asscalar": lambda a: a.item(),
        "bool8": "bool",
        "complex_": "complex128",
        "cumproduct": "cumprod",
        "float_": "float64",
        "in1d": lambda ar1, ar2, **options: np.isin(ar1, ar2, **options).ravel(),
        "int0": "intp",
        "mat": "asmatrix",
        "math": math,
        "product": "prod",
        "round_": "round",
        "row_stack": "vstack",
        "sometrue": "any",
        "string_": "bytes_",
        "trapz": "trapezoid",
        "unicode": str,
        "unicode_": "str_",
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning,
    },
    "PIL.Image": {"ANTIALIAS": "LANCZOS", "CUBIC": "BICUBIC", "LINEAR": "BILINEAR"},
    "scipy.integrate": {"cumtrapz": "cumulative_trapezoid", "trapz": "trapezoid"},
    "scipy.misc": {
        name: getattr(old_images, name)
        for name in ("bytescale", "imread", "imresize", "imsave", "toimage")
    },
    "scipy.ndimage": {"imread": old_images.imread},
    "time": {"clock": time.process_time},
}
# These modules are gone as a whole from Python 3.12 or SciPy 2.
_MODULES = "distutils", "distutils.util", "imp", "scipy.misc"


def _fromstring(
    own: Any, string: Any, dtype: Any = float, count: int = -1, sep: str = "", **options: Any
) -> Any:
    if sep:
        return own(string, dtype, count, sep=sep, **options)
    data = string.encode() if isinstance(string, str) else string
    return np.frombuffer(data, dtype, count, **options).copy()


def _sample(own: Any, population: Any, *args: Any, **options: Any) -> Any:
    is_set = isinstance(population, collections.abc.Set)
    return own(tuple(population) if is_set else population, *args, **options)


def _load_yaml(own: Any, stream: Any, Loader: Any = None) -> Any:  # noqa: N803
    return own(stream, Loader or sys.modules["yaml"].FullLoader)


# Functions that now refuse what they took. Each replacement is given today's function first.
_CALLS: dict[str, dict[str, Callable[..., Any]]] = {
    "numpy": {"fromstring": _fromstring},
    "random": {"sample": _sample},
    "yaml": {"load": _load_yaml, "load_all": _load_yaml},
}


class _EmptyModules(importlib.abc.MetaPathFinder):
    """The last finder to be asked."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, None, is_package=True) if fullname in _MODULES else None


def _widened(own: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(own)(lambda *args, **options: replacement(own, *args, **options))


def _restore(name: str, module: ModuleType) -> None:
    members = vars(module)
    for old, value in _NAMES.get(name, {}).items():
        if old not in members and (not isinstance(value, str) or value in members):
            members[old] = members[value] if isinstance(value, str) else value
    for old, replacement in _CALLS.get(name, {}).items():
        if old in members:  # a script may have a file of its own with the library's name
            members[old] = _widened(members[old], replacement)


def is_restored(path: str) -> bool:
    """Whether a dotted name, such as `numpy.float`, is one of those that are put back."""
    module, _, name = path.rpartition(".")
    return path in _MODULES or name in _NAMES.get(module, ()) or name in _CALLS.get(module, ())


def restore() -> None:
    sys.meta_path.append(_EmptyModules())
    for name in _NAMES.keys() | _CALLS.keys():
        after_import(name, functools.partial(_restore, name))

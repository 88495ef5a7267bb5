"""Telling a script of fluid's time, and the builtins and array methods that it expects."""

import builtins
import ctypes
import functools
import gc
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from imperative.cli import old_protobuf, removed_names
from imperative.core.errors import is_called_by_user

# The positions of tp_as_number in CPython's PyTypeObject, and of two entries in that table.
_TABLE, _ENTRIES = 10, {"__int__": 16, "__float__": 18}
_IMPORT = re.compile(rb"(?m)^\s*(import|from)\b[^#\n]*\b(paddle|imperative)\b[^#\n]*\bfluid\b")
_ANY_IMPORT = re.compile(rb"(?m)^(?:from +([\w.]+) +)?import +([\w.]+)")
_USE = re.compile(rb"(?m)^[^#\n]*\bpaddle\.fluid\.")
# Paddle 1.8 had none of these, so a script that uses one beside fluid is from Paddle 2's time.
_LATER = re.compile(
    rb"(?m)^[^#\n]*\bpaddle(\.| +import .*)\b"
    rb"(nn|optimizer|static|to_tensor|vision|(en|dis)able_static)\b"
)


def is_for_paddle_1(source: bytes) -> bool:
    return bool(imports_fluid(source) or _USE.search(source)) and not _LATER.search(source)


def imports_fluid(source: bytes) -> bool:
    return _IMPORT.search(source) is not None


def leads_to_fluid(source: bytes, folder: Path) -> bool:
    """Whether a script imports it, itself or through the files in its folder."""
    sources, seen = [source], set[Path]()
    for text in sources:  # which grows
        for package, name in _ANY_IMPORT.findall(text):
            parts = [part for part in (package + b"." + name).decode().split(".") if part]
            for stem in (folder.joinpath(*parts[: i + 1]) for i in range(len(parts))):
                files = {stem.with_suffix(".py"), stem / "__init__.py"} - seen
                sources += [file.read_bytes() for file in files if file.is_file()]
                seen |= files
    return any(map(imports_fluid, sources))


def has_loaded_paddle_2_code(excepted: Collection[str]) -> bool:
    """Whether a file that was imported, other than those of these modules, uses Paddle 2."""
    for name, module in list(sys.modules.items()):
        if name not in excepted and name.partition(".")[0] not in ("imperative", "paddle"):
            file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
            if b"paddle" in source and _LATER.search(source):
                return True
    return False


class _Lenient:
    def __float__(self: Any, strict: Any = np.ndarray.__float__) -> Any:
        return strict(np.asarray(self).reshape(()) if self.size == 1 else self)

    def __int__(self: Any, strict: Any = np.ndarray.__int__) -> Any:
        return strict(np.asarray(self).reshape(()) if self.size == 1 else self)


def _convert_one_element_arrays() -> None:
    """Scripts write `"%f" % np.array(loss)` for a loss of shape [1], which NumPy now refuses.

    Python does not let a C type be changed, so this replaces two entries of its table of numeric
    methods by those of a Python class, which look the method up by name.
    """
    word = ctypes.sizeof(ctypes.c_void_p)
    own, lenient = (
        ctypes.POINTER(ctypes.c_void_p).from_address(
            id(kind) + object.__basicsize__ + _TABLE * word
        )
        for kind in (np.ndarray, _Lenient)
    )
    (methods,) = gc.get_referents(vars(np.ndarray))
    methods.setdefault("tostring", methods["tobytes"])
    methods["ptp"] = lambda self, *args, **options: np.ptp(self, *args, **options)
    for name, entry in _ENTRIES.items():
        methods[name], own[entry] = vars(_Lenient)[name], lenient[entry]
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.ndarray))


class _RaggedArray:
    """`np.array`, which up to NumPy 1.23 made an array of objects from rows of unequal length.

    It equals the function that it replaces, so that Numba still knows it in compiled code.
    """

    def __init__(self, own: Any) -> None:
        self._own = own
        functools.update_wrapper(self, own)

    def __call__(self, *args: Any, **options: Any) -> Any:
        try:
            return self._own(*args, **options)
        except ValueError as error:
            has_dtype = len(args) > 1 or "dtype" in options
            if has_dtype or "inhomogeneous" not in str(error) or not is_called_by_user():
                raise
        return self._own(*args, dtype=object, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._own

    def __hash__(self) -> int:
        return hash(self._own)

    def __reduce__(self) -> str:
        return "array"


@functools.cache
def supply() -> None:
    vars(builtins).setdefault("xrange", range)
    removed_names.restore()
    old_protobuf.watch()
    vars(np)["array"] = _RaggedArray(np.array)
    _convert_one_element_arrays()

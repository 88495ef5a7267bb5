"""The types that a pickle from elsewhere may hold, and how each is made from what describes it.

A maker gets the pickled arguments, and as `state` what `__setstate__` would have got. It checks
whatever a constructor would trust, such as a size to allocate or a position in a buffer.
"""

import argparse
import collections
import datetime
import decimal
import fractions
import functools
import hashlib
import math
import os
import pathlib
import random
import re
import types
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core import dtypes
from imperative.core.trees import leaves
from imperative.serialization.files import FormatError

Maker = Callable[..., Any]

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_TWISTER_WORDS, _PHILOX_WORDS = 624, 4
_PADDLE_INTEGERS = {1: "bool", 2: "uint8", 3: "int8", 5: "int16", 7: "int32", 9: "int64"}
_PADDLE_DTYPES = _PADDLE_INTEGERS | {10: "float32", 11: "float64", 15: "float16", 16: "bfloat16"}
_PADDLE_DTYPES |= {12: "complex64", 13: "complex128"}


def refusal(what: str) -> FormatError:
    return FormatError(
        f"holds a {what}, and only arrays, containers and plain standard types are read, since "
        "anything else could run code. Save it again without that."
    )


def _from(kind: Maker, *accepted: Any) -> Maker:
    """For a constructor that would also take a huge length or range, and allocate that much."""

    def make(*arguments: Any) -> Any:
        if wrong := [x for x in arguments if not isinstance(x, accepted)]:
            raise ValueError(f"it makes a {kind.__name__} of a {type(wrong[0]).__name__}")
        return kind(*arguments)

    return make


def _without_attributes(make: Maker) -> Maker:
    """PyTorch's state dicts, for one, have private attributes."""
    return lambda *arguments, state=None: make(*arguments)


def _dtype(code: str, *_: Any, state: Any) -> np.dtype[Any]:
    if code in ("M8", "m8"):  # dates and durations
        unit, count = state[-1][1][:2]
        code = f"{code}[{count:d}{unit.decode()}]"
    elif not re.fullmatch(r"[biufcSU]\d{1,6}", code):
        raise FormatError(f"holds an array of {code!r}, and only numbers and text are read")
    return np.dtype(code).newbyteorder(state[1])


def _array(*_: Any, state: tuple[Any, ...]) -> Any:
    shape, dtype, is_column_major, raw = state[-4:]
    if not isinstance(shape, tuple) or not isinstance(dtype, np.dtype):
        raise ValueError("an array has no shape or no dtype")
    raw = raw.encode("latin-1") if isinstance(raw, str) else raw  # from Python 2
    if (size := math.prod(map(int, shape)) * dtype.itemsize) != len(raw):
        raise ValueError(f"{dtype}{list(shape)} needs {size:,} bytes, not {len(raw):,}")
    array = np.frombuffer(raw, dtype).reshape(shape, order="F" if is_column_major else "C")
    return array.astype(dtype.newbyteorder("="))


def _bytearray(raw: Any = b"", _: Any = None) -> bytearray:
    return bytearray(raw.encode("latin-1") if isinstance(raw, str) else memoryview(raw))


def _deque(items: Any = (), most: int | None = None) -> Any:
    return collections.deque(_from(list, list, tuple)(items), most)


def _partial(*_: Any, state: tuple[Any, ...]) -> Any:
    """Only as the factory of nested defaultdicts."""
    function, arguments, keywords = state[:3]
    if function is not collections.defaultdict or keywords:
        raise refusal("functools.partial")
    return functools.partial(function, *arguments)


def _fraction(*parts: Any) -> fractions.Fraction:
    numbers = parts[0].split("/") if isinstance(parts[0], str) else parts  # before Python 3.10
    return fractions.Fraction(*map(int, _from(lambda *x: x, int, str)(*numbers)))


def _namespace(kind: Any) -> Maker:
    return lambda state=None: kind(**(state or {}))


def _path(pure: Any, is_native: bool) -> Maker:
    """Another system's path cannot be opened here, and is only a name."""
    return _from(pathlib.Path if is_native else pure, str)


def _python_random(*, state: Any) -> random.Random:
    (generator := random.Random()).setstate(state)
    return generator


def _expect_numbers(state: Any) -> None:
    """NumPy would expand a range, of any length."""
    if not all(isinstance(x, int | float | str | np.number | np.ndarray) for x in leaves(state)):
        raise ValueError("a random state holds something other than numbers")


def _seed_sequence(*_: Any, state: Any) -> Any:
    entropy, spawned, pool, _size, key = state[:5]
    _expect_numbers((entropy, key))
    return np.random.SeedSequence(
        entropy, spawn_key=key, pool_size=pool.size, n_children_spawned=spawned
    )


def _bit_generator(*_: Any, state: Any) -> Any:
    """NumPy 2 adds the seed sequence, which `spawn` draws from."""
    state, seeds = state if isinstance(state, tuple) else (state, None)
    if (name := state["bit_generator"]) not in _BIT_GENERATORS:
        raise FormatError(f"holds the state of a {name!r:.40}, which is not one of NumPy's")
    _expect_numbers(state)
    positions = state["state"].get("pos", 0), state.get("buffer_pos", 0)
    if not (0 <= positions[0] <= _TWISTER_WORDS and 0 <= positions[1] <= _PHILOX_WORDS):
        raise ValueError(f"the position of a {name} is outside its state")
    bits = getattr(np.random, name)(seeds if isinstance(seeds, np.random.SeedSequence) else None)
    bits.state = state
    return bits


def _generator(bits: Any = None, *_: Any, state: Any = None) -> Any:
    return np.random.Generator(bits if state is None else _bit_generator(state=state))


def _random_state(*_: Any, state: Any) -> Any:
    (generator := np.random.RandomState(_bit_generator(state=state))).set_state(state)
    return generator


def _paddle_random_state(*, state: Any) -> Any:
    """As an entry of our `get_rng_state`. Our generator is another, so the values differ."""
    seed = hashlib.sha256(repr(state).encode()).digest()[:8]
    return np.array([int.from_bytes(seed, "little", signed=True), 0], np.int64)


def _paddle_dtype(*, state: int) -> Any:
    return dtypes.PUBLIC[dtypes.named(_PADDLE_DTYPES[state])]


def _static_tensor(source: Any, names: Any = None) -> Any:
    """Paddle spells a static program's tensor as eval("data", {"data": array})."""
    if not (isinstance(source, str) and source == "data" and isinstance(names, dict)):
        raise refusal("builtins.eval")
    return names["data"]


# What may occur as a value: the factory of a defaultdict, or a type among the settings.
CLASSES: dict[str, Any] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (
        *(bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset),
        *(collections.OrderedDict, collections.Counter, collections.deque, collections.defaultdict),
        *(np.dtype(code).type for code in "?bhilBHILefdFD"),
    )
} | {"numpy.bool_": np.bool_, "builtins.long": int, "builtins.unicode": str}

# What NumPy's pickles pass to its constructors, and which ours have no use for.
IGNORED = {
    "numpy.ndarray",
    "numpy.random._pickle.__bit_generator_ctor",
    "numpy.random.bit_generator.SeedSequence",
    *(f"numpy.random._{name.lower().removesuffix('dxsm')}.{name}" for name in _BIT_GENERATORS),
}

MAKERS: dict[str, Maker] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    "argparse.Namespace": _namespace(argparse.Namespace),
    "builtins.bytearray": _bytearray,
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.eval": _static_tensor,
    "builtins.frozenset": _from(frozenset, list, tuple),
    "builtins.range": range,
    "builtins.set": _from(set, list, tuple),
    "builtins.slice": slice,
    "builtins.tuple": _from(tuple, list, tuple),
    "builtins.xrange": range,
    "collections.Counter": _from(collections.Counter, dict),
    "collections.OrderedDict": _without_attributes(_from(collections.OrderedDict, list, tuple)),
    "collections.defaultdict": _from(
        collections.defaultdict, type, types.NoneType, functools.partial
    ),
    "collections.deque": _deque,
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.time": datetime.time,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "decimal.Decimal": _from(decimal.Decimal, str),
    "fractions.Fraction": _fraction,
    "functools.partial": _partial,
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": lambda dtype, raw: _array(state=((), dtype, False, raw))[()],
    "numpy.dtype": _dtype,
    "numpy.ndarray": _array,
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": _generator,
    "numpy.random._pickle.__randomstate_ctor": _random_state,
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": _seed_sequence,
    "paddle.base.libpaddle.GeneratorState": _paddle_random_state,
    "paddle.base.libpaddle.Size": _from(list, list, tuple),
    "paddle.dtype": _paddle_dtype,
    "paddle.fluid.libpaddle.GeneratorState": _paddle_random_state,
    "pathlib.Path": _from(pathlib.Path, str),
    "pathlib.PosixPath": _path(pathlib.PurePosixPath, os.name != "nt"),
    "pathlib.PurePosixPath": _from(pathlib.PurePosixPath, str),
    "pathlib.PureWindowsPath": _from(pathlib.PureWindowsPath, str),
    "pathlib.WindowsPath": _path(pathlib.PureWindowsPath, os.name == "nt"),
    "random.Random": _python_random,
    "types.SimpleNamespace": _namespace(types.SimpleNamespace),
    "uuid.UUID": lambda state: uuid.UUID(int=state["int"]),
}

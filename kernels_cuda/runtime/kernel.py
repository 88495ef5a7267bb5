"""Declaring and launching kernels. A card and the emulator are given the same bytes.

Annotations are a kernel's signature (see `language.py`), so it is compiled once for each choice of
dtypes and never for a shape. NamedTuples of integers carry the shapes.
"""

import functools
import math
import struct
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numba import types

from kernels_cuda.runtime.array import DeviceArray
from kernels_cuda.runtime.compilation import Variant, fingerprint_of
from kernels_cuda.runtime.device import Device, Triple, selected
from kernels_cuda.runtime.language import BLOCK, In, Out, cuda
from kernels_cuda.runtime.pointers import Pointer, pointer_type
from kernels_cuda.runtime.unrolling import expand

SLOT = 8  # bytes for each parameter
_SCALARS = {int: types.int32, float: types.float64, bool: types.boolean}
_CODES = {"bool": "?", "float32": "f", "float64": "d", "uint8": "B", "uint32": "I", "uint64": "Q"}
_CODES |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}


def _hints(annotated: Any) -> list[Any]:
    hints = typing.get_type_hints(annotated, include_extras=True)
    return [hint for name, hint in hints.items() if name != "return"]


def _numba_type(hint: Any, real: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return real if hint.__metadata__ == ("real",) else getattr(types, hint.__metadata__[0])
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(item, real) for item in hint.__args__])
    return _SCALARS.get(hint) or types.BaseTuple.from_types(
        [_numba_type(field, real) for field in _hints(hint)], hint
    )


def parameter_codes(kind: Any) -> str:
    """Numba passes a tuple as its items. This has a `struct` code for each parameter."""
    if isinstance(kind, types.BaseTuple):
        return "".join(map(parameter_codes, kind))
    if isinstance(kind, types.Array):  # two unused pointers, size, itemsize, data, shape, strides
        return "QQqqQ" + "qq" * kind.ndim
    return "Q" if isinstance(kind, Pointer | types.NoneType) else _CODES[kind.name]


def addresses_among(signature: Sequence[Any]) -> dict[int, int]:
    """From the position of each array to the parameter that is its address."""
    found, first = {}, 0
    for position, kind in enumerate(signature):
        if isinstance(kind, Pointer | types.Array):
            found[position] = first + (0 if isinstance(kind, Pointer) else 4)
        first += len(parameter_codes(kind))
    return found


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _encoder(kind: Any) -> Callable[[Any], bytes]:
    codes = parameter_codes(kind)
    pack = struct.Struct("".join(f"{c}{SLOT - struct.calcsize(c)}x" for c in codes)).pack
    if isinstance(kind, types.BaseTuple):
        return functools.lru_cache(maxsize=512)(lambda value: pack(*_leaves(value)))
    if isinstance(kind, types.Array):
        return lambda x: pack(
            *(0, 0, x.size, x.dtype.itemsize, x.address, *x.shape),
            *[stride * x.dtype.itemsize for stride in x.strides],
        )
    if codes == "Q" and kind != types.uint64:
        return lambda x: pack(0 if x is None else x.address)
    if codes == "f":  # struct refuses what rounds to infinity
        return lambda x: pack(x if abs(x) < 2.0**128 - 2.0**103 else x * math.inf)
    return pack


class Loaded:
    """A variant on one device, with the memory from which the driver takes its parameters."""

    def __init__(self, variant: Variant, device: Device) -> None:
        self.variant, self._device, self.function = variant, device, device.load(variant)
        self._encoders = [_encoder(kind) for kind in variant.signature]
        self.addresses = addresses_among(variant.signature)
        count = sum(len(parameter_codes(kind)) for kind in variant.signature)
        slots = np.zeros(count, np.uint64)
        self._bytes = slots.data.cast("B")
        self._pointers = np.arange(count, dtype=np.uint64) * SLOT + slots.ctypes.data
        self._address = self._pointers.ctypes.data

    @functools.cached_property
    def _shared_room(self) -> int:
        return self._device.shared_room(self.function)

    def pack(self, args: Sequence[Any]) -> bytes:
        try:
            return b"".join([pack(arg) for pack, arg in zip(self._encoders, args, strict=True)])
        except struct.error as error:
            raise ValueError(
                f"a size or setting is too large for {self.variant.label} on a GPU ({error}), "
                f"among {args}. Run this op on the CPU."
            ) from None

    def launch(
        self,
        grid: Triple,
        block: Triple,
        args: Sequence[Any],
        arrays: list[tuple[Any, bool]],
        shared_bytes: int = 0,
    ) -> None:
        if shared_bytes and shared_bytes > self._shared_room:
            raise ValueError(
                f"{self.variant.label} asks for {shared_bytes:,} bytes of dynamic shared memory, "
                f"and {self._device.name} has {self._shared_room:,} for it; use smaller tiles"
            )
        packed = self.pack(args)
        with self._device.lock:
            self._bytes[:] = packed
            self._device.launch(self.function, grid, block, self._address, arrays, shared_bytes)


class Kernel:
    """`kernel(blocks, *args)` queues it on the device of its arrays, compiling on first use.

    The first argument is an array. Any other array may be None, and then has the first one's dtype.
    """

    def __init__(self, function: Callable[..., None], threads: int, resident: int) -> None:
        self.function, self.name = function, function.__name__.lstrip("_")
        self.description = function.__doc__ or ""
        self.block, self.bounds = (threads, 1, 1), (threads, resident)
        self.hints = _hints(function)
        self.takes_record = "record" in function.__annotations__
        self.may_report_error = function.__annotations__.get("record") == Out
        self._arrays = [(i, hint == Out) for i, hint in enumerate(self.hints) if hint in (In, Out)]

    def named_after(self, formula: Callable[..., Any]) -> Self:
        """Take the name and docstring of the helper that tells this kernel from its siblings."""
        self.name += f" {formula.__name__.lstrip('_')}"
        self.description += formula.__doc__ or ""
        return self

    def __call__(self, blocks: int, *args: Any) -> None:
        arrays = [(args[i], is_written) for i, is_written in self._arrays if args[i] is not None]
        device: Any = getattr(args[0], "device", None)
        for array, _ in arrays:
            if type(array) is not DeviceArray or array.device is not device:
                raise TypeError(f"{self.name} needs arrays on one GPU, got {array!r:.80}")
        if blocks and selected.capture is not None:
            selected.capture.launch(self, blocks, args, arrays)
        elif blocks:
            loaded = self.loaded(args)
            with device.lock:
                device.may_have_error |= self.may_report_error
                loaded.launch((blocks, 1, 1), self.block, args, arrays)

    def loaded(self, args: Sequence[Any]) -> Loaded:
        device, dtypes = (
            args[0].device,
            tuple([(args[i] or args[0]).dtype for i, _ in self._arrays]),
        )
        if (self, dtypes) not in device.functions:
            device.functions[self, dtypes] = Loaded(self.variant(dtypes), device)
        return device.functions[self, dtypes]

    def variant(self, dtypes: tuple[np.dtype[Any], ...]) -> Variant:
        pointers = {i: pointer_type(x) for (i, _), x in zip(self._arrays, dtypes, strict=True)}
        real = pointer_type(dtypes[0]).dtype
        signature = tuple(
            pointers.get(i) or _numba_type(hint, real) for i, hint in enumerate(self.hints)
        )
        jitted = cuda.jit(launch_bounds=self.bounds)(expand(self.function))
        label = f"{self.name} for {dtypes[0]}"
        return Variant(jitted, signature, label, fingerprint_of(jitted, signature))


def kernel(function: Callable[..., None]) -> Kernel:
    """For blocks of BLOCK threads."""
    return Kernel(function, BLOCK, resident=1)


def kernel_with(threads: int, resident: int) -> Callable[[Callable[..., None]], Kernel]:
    """Its registers are limited so that a multiprocessor can hold `resident` blocks at once."""
    return lambda function: Kernel(function, threads, resident)

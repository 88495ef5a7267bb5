"""Users' own kernels: compiled and launched as ours are, with their arguments checked first."""

import dis
import functools
import inspect
import numbers
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types

from kernels_cpu.dtypes import is_floating
from kernels_cpu.registry import kernels
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.checked_builds import checked_build
from kernels_cpu.runtime.compilation import OPTIONS, compile_cached
from kernels_cpu.runtime.diagnosis import explaining
from kernels_cpu.runtime.kernel import Array, Floats, Real
from kernels_cpu.runtime.watching import call_checked, watchers

# For each annotation of a number: what may be passed, and what that is converted to.
_NUMBERS: dict[Any, tuple[Any, type]] = {
    int: (numbers.Integral, int),
    float: (numbers.Real, float),
    Real: (numbers.Real, float),
    bool: (bool | np.bool_, bool),
}
_ANNOTATIONS = [Floats, Array, *_NUMBERS]
_OF_ARRAYS = _ANNOTATIONS[:2]


def _annotations(function: Callable[..., None]) -> dict[str, Any]:
    """Those of the parameters after `part` and `parts`."""
    name, parameters = function.__qualname__, inspect.signature(function).parameters
    if list(parameters)[:2] != ["part", "parts"]:
        raise TypeError(f"the first parameters of {name} must be `part, parts`")
    given, hints = typing.get_type_hints(function, include_extras=True), {}
    for each in list(parameters.values())[2:]:
        if each.kind != each.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"a kernel's parameters cannot follow a `*`, as {each.name} of {name}")
        if (hint := given.get(each.name)) not in _ANNOTATIONS:
            found = "no annotation" if hint is None else f"the annotation {hint}"
            raise TypeError(
                f"{each.name} of {name} has {found}. A kernel's annotations are its signature: "
                "use Floats or Array for an array, and Real, float, int or bool for a number."
            )
        hints[each.name] = _ANNOTATIONS[_ANNOTATIONS.index(hint)]  # so that `is` compares them
    if Real in hints.values() and Floats not in hints.values():
        raise TypeError(f"a Real has the dtype of the Floats, and {name} has none; use float")
    return hints


class CheckedKernel:
    """`kernel(*args, parts=None)` runs all the parts, compiling on first use."""

    def __init__(self, function: Callable[..., None]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"kernel takes a plain Python function, got {function!r:.80}")
        # One from `exec` may have no module, and Numba would then pickle all its globals.
        function.__module__ = function.__module__ or "__main__"
        self.function, self.name = function, function.__qualname__.rpartition("<locals>.")[2]
        self._hints = _annotations(function)
        if any(step.opname == "RAISE_VARARGS" for step in dis.get_instructions(function)):
            raise TypeError(
                f"{self.name} has a raise or an assert, which another thread would lose; "
                "check before calling it, or have it write a status to an array"
            )
        functools.update_wrapper(self, function, updated=())
        whole = inspect.signature(function)
        self.__signature__ = whole.replace(parameters=list(whole.parameters.values())[2:])
        self._launchers: dict[tuple[Any, ...], Callable[[int, tuple[Any, ...]], None]] = {}
        self._checked_builds: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *args: Any, parts: int | None = None, **keywords: Any) -> None:
        if keywords or len(args) != len(self._hints):
            args = self._bound(args, keywords)
        values = tuple(map(self._checked, self._hints.items(), args))
        arrays = [x for x in values if type(x) is np.ndarray]
        if parts is None:
            parts = threads.parts_for(sum([x.size for x in arrays]))
        elif not isinstance(parts, numbers.Integral) or parts < 1:
            raise ValueError(f"{self.name}: parts must be a positive integer, got {parts!r}")
        dtypes = tuple([x.dtype for x in arrays])
        if watchers:
            build = self._checked_builds.get(dtypes) or self._compile_checked(dtypes)
            for part in range(parts):
                call_checked(build, part, int(parts), *values)
        else:
            (self._launchers.get(dtypes) or self._compile(dtypes))(int(parts), values)

    def _bound(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self.__signature__.bind(*args, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.name} takes ({', '.join(self._hints)}): {error}") from None
        bound.apply_defaults()
        return bound.args

    def _checked(self, parameter: tuple[str, Any], x: Any) -> Any:
        name, hint = parameter
        if hint is not Floats and hint is not Array:
            allowed, kind = _NUMBERS[hint]
            if type(x) is not kind and not isinstance(x, allowed):
                raise TypeError(
                    f"{self.name}: {name} must be a Python {kind.__name__}, got {x!r:.80}"
                )
            return kind(x)
        if not isinstance(x, np.ndarray):
            raise TypeError(
                f"{self.name}: {name} must be a NumPy array, got a {type(x).__name__}. "
                "To run a kernel on tensors, make it the cpu_kernel of a CustomOp."
            )
        if not x.flags.carray:
            fault = "read-only" if not x.flags.writeable else "not C-contiguous and aligned"
            raise ValueError(
                f"{self.name}: {name}, {x.dtype}{list(x.shape)}, is {fault}; pass {name}.copy()"
            )
        return np.asarray(x).ravel()

    def _signature(self, dtypes: tuple[Any, ...]) -> tuple[Any, str]:
        """Numba's signature for arrays of these dtypes, and a label for that build."""
        hints = self._hints
        given = dict(zip([n for n in hints if hints[n] in _OF_ARRAYS], dtypes, strict=True))
        for name, dtype in given.items():
            if dtype.char not in "?bBhHiIlLqQfd" or not dtype.isnative:
                raise TypeError(f"{self.name}: a kernel cannot read {name}, which is {dtype}")
        floats = {name: dtype for name, dtype in given.items() if hints[name] is Floats}
        real = next(iter(floats.values()), np.dtype(float))
        if not is_floating(real) or len(set(floats.values())) > 1:
            raise TypeError(
                f"{self.name}: its Floats must be all float32 or all float64, got "
                f"{', '.join(f'{dtype} for {name}' for name, dtype in floats.items())}. "
                "Convert with astype, or annotate those with a dtype of their own as Array."
            )
        scalars = {int: np.intp, float: np.float64, bool: np.bool_, Real: real}
        kinds = [
            numba.from_dtype(given[name])[::1]
            if name in given
            else numba.from_dtype(np.dtype(scalars[hint]))
            for name, hint in hints.items()
        ]
        label = f"{self.name} for {real}" if floats else self.name
        return types.void(types.intp, types.intp, *kinds), label

    def _compile(self, dtypes: tuple[Any, ...]) -> Callable[[int, tuple[Any, ...]], None]:
        signature, label = self._signature(dtypes)
        with explaining(label):
            compiled = compile_cached(self.function, signature, label)
        return self._launchers.setdefault(dtypes, threads.Launcher(compiled, [*signature.args[2:]]))

    def _compile_checked(self, dtypes: tuple[Any, ...]) -> Any:
        signature, label = self._signature(dtypes)
        build = checked_build(numba.njit(**OPTIONS)(self.function))
        with explaining(label):
            build.compile(signature)
        build.disable_compile()
        return self._checked_builds.setdefault(dtypes, build)


def kernel(function: Callable[..., None]) -> CheckedKernel:
    """Compile a serial function `(part, parts, ...)` into a kernel that runs on several threads.

    The function does share number `part` of a job that is split into `parts` shares, and writes
    its results into arrays that it is given. It cannot return a value, raise or allocate. Each
    further parameter needs an annotation:

    - `Floats`: an array of float32 or float64, the same for all the `Floats` of a call;
    - `Array`: an array of booleans, integers or floats, with a dtype of its own;
    - `Real`: a number, converted to the dtype of the `Floats`;
    - `int`, `float` or `bool`: a number, as int64, float64 or a boolean.

    Call the kernel without `part` and `parts`. Arrays must be C-contiguous and writable, and are
    flat within it. The keyword `parts` sets the number of shares, which by default follows from
    the arrays' sizes. The first call with each choice of dtypes compiles, through the disk cache.
    Indices are checked only during `check_trace` and `gradcheck`, or with `NUMBA_BOUNDSCHECK=1`.

    >>> from imperative.kernels import cpu
    >>> @cpu.kernel
    ... def scale(part, parts, x: cpu.Floats, factor: cpu.Real):
    ...     first, last = cpu.share(len(x), part, parts)
    ...     for i in range(first, last):
    ...         x[i] *= factor
    >>> x = np.array([1, 2, 3], "float32")
    >>> scale(x, 10)
    >>> x.tolist()
    [10.0, 20.0, 30.0]
    """
    return CheckedKernel(function)


def _dense(x: Array) -> Array:
    return kernels.copy(x, order=tuple(range(x.ndim)))  # type: ignore[no-any-return]


def arrays_for(
    inputs: Sequence[Array | None], results: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]
) -> tuple[list[Array | None], list[Array]]:
    """What a user's kernel is given: its inputs in C's layout, and zeros for its results."""
    zeros = [pool.empty(shape, dtype) for shape, dtype in results]
    for out in zeros:
        out.ravel().view(np.uint8).fill(0)  # as bytes, it takes a third of the time
    return [x if x is None or x.flags.carray else _dense(x) for x in inputs], zeros

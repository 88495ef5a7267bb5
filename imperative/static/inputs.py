"""Declaring what a program or a trace takes."""

from collections.abc import Sequence
from typing import Any, Self

from imperative.core import dtypes
from imperative.core.arguments import integers
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import modes
from imperative.core.op import Spec
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import StaticBuilder


def _sizes(shape: Sequence[int | None]) -> Shape:
    """The -1 of another variable's shape is an ordinary -1 here."""
    plain = [-1 if size is None else int(size) if isinstance(size, int) else size for size in shape]
    return integers(plain, "a size in shape", minimum=-1)


def fits(declared: Shape, shape: Shape) -> bool:
    return len(declared) == len(shape) and all(
        a in (-1, b) for a, b in zip(declared, shape, strict=True)
    )


class InputSpec:
    """Describes an input for `jit.to_static`, `jit.save` or `onnx.export`, without its values.

    Args:
        shape: The sizes. One that is None or -1 may vary from call to call, as a batch size does.
        name: What the input is called in the saved model.
        stop_gradient: It has no effect. Whether an input gets a gradient is up to the tensor that
            is passed.

    >>> paddle.static.InputSpec([None, 3, 32, 32], "float32", name="image").shape
    (-1, 3, 32, 32)
    """

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape, self.dtype = _sizes(shape), dtypes.PUBLIC[dtypes.resolve(dtype)]
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> Self:
        """The spec with the shape and dtype of `tensor`."""
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_numpy(cls, ndarray: Any, name: str | None = None) -> Self:
        """The spec with the shape and dtype of a NumPy array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"


def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Tensor:
    """Declare an input of the program that is being built, and return its variable.

    `Executor.run` feeds it by `name`. A size of None or -1 may vary from run to run.
    """
    builder = modes.builder
    if not isinstance(builder, StaticBuilder):
        raise RuntimeError(
            f"data({name!r}) needs static mode: call enable_static, or use program_guard"
        )
    if lod_level:
        raise ValueError(
            f"data({name!r}): lod_level={lod_level} is not supported; pad the sequences"
        )
    if not isinstance(name, str) or not name:
        raise TypeError(f"data: the name must be a string that is not empty, got {name!r}")
    if name in builder.program.values:
        raise ValueError(
            f"the program already has a variable called {name!r}; choose another name, or build "
            "a new Program under program_guard"
        )
    spec = Spec(_sizes(shape), dtypes.resolve(dtype))
    return builder.variable(builder.declare(name, spec, None, is_input=True))

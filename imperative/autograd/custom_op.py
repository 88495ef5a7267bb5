"""Users' own primitives: a kernel, a shape rule and gradient rules."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from imperative.core import devices, dtypes
from imperative.core.arguments import integers
from imperative.core.dispatch import apply_all
from imperative.core.op import Op, Spec
from imperative.core.symbols import Unknown, substitute
from imperative.core.tensor import Tensor


def _checked(name: str, infer: Callable[..., Any]) -> Callable[..., Spec]:
    @functools.wraps(infer)
    def checked(*inputs: Spec, **attributes: Any) -> Spec:
        result = infer(*inputs, **attributes)
        if not isinstance(result, Spec):
            raise TypeError(f"{name}.infer must return one Spec(shape, dtype), got {result!r}")
        return Spec(integers(result.shape, "a size", minimum=0), dtypes.resolve(result.dtype))

    return checked


def _missing_rule(name: str, input_name: str) -> Callable[[Tensor], Tensor]:
    def rule(dout: Tensor) -> Tensor:
        raise NotImplementedError(
            f"{name} has no grad_{input_name}; define it, or detach() that input"
        )

    return rule


class CustomOp(Op):
    """Subclass it with these static methods, and call `apply`.

    `infer(*inputs, **attributes)` gets a `Spec` for each tensor, raises for any that the kernel
    must not see, and returns the result's `Spec`. Attributes are its keyword-only parameters.

    `cpu_kernel(*inputs, out, **attributes)` gets C-contiguous arrays, and fills `out`.

    `cuda_kernel(*inputs, out, *attributes)` is optional, and a `cuda.jit` kernel. It gets
    C-contiguous device arrays, with `out` zeroed. `cuda_launch(*inputs, out, **attributes)` gets
    their `Spec`s and returns its (grid, block); by default there is at least a thread for each
    element of `out`, along x. Without it, tensors on a GPU go to `cpu_kernel` and back.

    `grad_NAME(dout, ...)` gives the gradient of input NAME, computed with tensors. Its other
    parameters are filled by name: an input, `out`, an attribute, or `NAME_spec`.
    """

    cpu_kernel: ClassVar[Callable[..., object]]
    cuda_kernel: ClassVar[Any] = None
    cuda_launch: ClassVar[Callable[..., Any] | None] = None

    @staticmethod
    def infer(*inputs: Spec, **attributes: Any) -> Spec:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if cls.infer is CustomOp.infer or not hasattr(cls, "cpu_kernel"):
            raise TypeError(f"{cls.__name__} must define infer and cpu_kernel")
        super().__init_subclass__()
        if "infer" in vars(cls):
            cls.infer = staticmethod(_checked(cls.__name__, cls.infer))  # type: ignore[method-assign]
        for name in () if hasattr(cls, "grad") else filter(None, (*cls.inputs, cls.starred)):
            if not hasattr(cls, f"grad_{name}"):
                setattr(cls, f"grad_{name}", staticmethod(_missing_rule(cls.__name__, name)))
        cls.compute, cls.follows_inputs = cls._compute, False

    @classmethod
    def _compute(cls, *arrays: Any, **attributes: Any) -> Any:
        specs = [None if x is None else Spec(x.shape, x.dtype) for x in arrays]
        result, device = cls.infer(*specs, **attributes), devices.current()  # type: ignore[arg-type]
        if device != devices.CPU and cls.cuda_kernel is not None:
            sizes = cls.cuda_launch and cls.cuda_launch(*specs, result, **attributes)
            return devices.run_users_kernel(cls.cuda_kernel, sizes, arrays, result, attributes)
        out = np.empty(*result)
        hosted = (x if x is None else devices.moved(x, devices.CPU) for x in arrays)
        inputs = [None if x is None else np.require(x, requirements=["C", "W"]) for x in hosted]
        cls.cpu_kernel(*inputs, out, **attributes)
        return devices.moved(out, device)

    @classmethod
    def apply(cls, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        """Tensors go by position, and attributes, which must be hashable, by keyword."""
        for name, value in attributes.items():
            if isinstance(value, Tensor | list | dict | set | np.ndarray):
                raise TypeError(
                    f"{cls.__name__}: attribute {name} is a {type(value).__name__}; use numbers, "
                    "strings and tuples, and pass tensors by position"
                )
        sizes = substitute(attributes, lambda item: item.dim if type(item) is Unknown else item)
        return apply_all(cls, inputs, sizes)[0]

"""Users' own primitives: a kernel, a shape rule and gradient rules."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from imperative.autograd.custom_rules import complete_rules, filled_by
from imperative.core import dtypes
from imperative.core.arguments import integers
from imperative.core.dispatch import apply_all
from imperative.core.op import Call, Op, Spec
from imperative.core.symbolic_sizes import Unknown, substitute
from imperative.core.tensor import Tensor


def _checked(op: type[Op], infer: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(infer)
    def checked(*inputs: Spec, **attributes: Any) -> Any:
        result, count = infer(*inputs, **attributes), len(op.outputs)
        specs = result if count > 1 and type(result) in (list, tuple) else [result]
        if len(specs) != count or not all(isinstance(spec, Spec) for spec in specs):
            wanted = "one Spec(shape, dtype)" + f" for each of {op.outputs}" * (count > 1)
            raise TypeError(f"{op.__name__}.infer must return {wanted}, got {result!r}")
        specs = [
            Spec(integers(x.shape, "a size", minimum=0), dtypes.resolve(x.dtype)) for x in specs
        ]
        return tuple(specs) if count > 1 else specs[0]

    checked.written = infer  # type: ignore[attr-defined]
    return checked


def _takes(function: Any, name: str, default: Any) -> bool:
    parameter = inspect.signature(function).parameters.get(name)
    return parameter is not None and parameter.default in (parameter.empty, default)


class CustomOp(Op, abstract=True):
    """Subclass it with these static methods, and call `apply`.

    `infer(*inputs, **attributes)` gets a `Spec` for each tensor, raises for any that the kernel
    must not see, and returns the result's `Spec`. Attributes are its keyword-only parameters.

    `cpu_kernel(*inputs, out, **attributes)` gets C-contiguous arrays, and fills `out`, which starts
    as zeros. `imperative.kernels` has tools for it.

    `cuda_kernel(*inputs, out, *attributes)` is optional, and the same as a `cuda.jit` kernel.
    `cuda_launch(*inputs, out, **attributes)` gets their `Spec`s and returns (grid, block), and
    perhaps the bytes of dynamic shared memory. By default there is at least a thread for each
    element of `out`, along x. With no `cuda_kernel`, tensors on a GPU go to the CPU and back.

    For several results, name them in `outputs`. `intermediates` names further ones, which are kept
    for the gradient and which `apply` leaves out. `infer` and `decompose` return them all, in that
    order, and kernels get an array for each.

    `grad_NAME(dout, ...)` gives the gradient of input NAME, computed with tensors. Its parameters
    are filled by name: `dOUTPUT`, an input, output, intermediate or attribute, or `NAME_spec`.
    Or else `cpu_grad_kernel`, with `cuda_grad_kernel` and `cuda_grad_launch` if wanted, gives all
    the gradients at once. It names what it reads in the same way, and `dNAME` for each to fill.

    `decompose(*inputs, **attributes)` is optional: the same, computed with tensors. It lets the op
    be saved and exported, and gives the derivatives that the rules and kernels do not.
    """

    cpu_kernel: ClassVar[Callable[..., object]]
    cuda_kernel: ClassVar[Any] = None
    cuda_launch: ClassVar[Callable[..., Any] | None] = None
    cpu_grad_kernel: ClassVar[Callable[..., object] | None] = None
    cuda_grad_kernel: ClassVar[Any] = None
    cuda_grad_launch: ClassVar[Callable[..., Any] | None] = None

    @staticmethod
    def infer(*inputs: Spec, **attributes: Any) -> Any:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if cls.infer is CustomOp.infer or not hasattr(cls, "cpu_kernel"):
            raise TypeError(f"{cls.__name__} must define infer and cpu_kernel")
        for name in "outputs", "intermediates", "auxiliary":
            if isinstance(names := getattr(cls, name), str):
                raise TypeError(f"{cls.__name__}.{name} must be a tuple, such as ({names!r},)")
        owner: Any = next(base for base in cls.__mro__ if "outputs" in vars(base))
        hidden = {*owner.intermediates, *cls.intermediates}
        cls.outputs = *(name for name in cls.outputs if name not in hidden), *cls.intermediates
        super().__init_subclass__(abstract=True)  # so that names may repeat, as in a notebook
        cls.infer = staticmethod(_checked(cls, getattr(cls.infer, "written", cls.infer)))  # type: ignore[method-assign]
        complete_rules(cls)
        cls.compute, cls.follows_inputs = cls._compute, False
        cls.defaults = {  # a kernel may have other defaults
            name: x for name, x in cls.defaults.items() if _takes(cls.cpu_kernel, name, x)
        }

    @classmethod
    def _compute(cls, *arrays: Any, **attributes: Any) -> Any:
        specs = [None if x is None else Spec(x.shape, x.dtype) for x in arrays]
        results = Call(cls, specs, attributes).outputs

        def run(inputs: list[Any], outs: list[Any], launch: Any) -> None:
            if launch is None:
                cls.cpu_kernel(*inputs, *outs, **attributes)
                return
            sizes = cls.cuda_launch and cls.cuda_launch(*specs, *results, **attributes)
            launch(cls.cuda_kernel, sizes, outs, *inputs, *outs, **attributes)

        return filled_by(run, arrays, results, cls.cuda_kernel is not None)

    @classmethod
    def apply(cls, *inputs: Tensor | None, **attributes: Any) -> Any:
        """Tensors go by position, and attributes, which must be hashable, by keyword."""
        for name, value in attributes.items():
            if isinstance(value, Tensor | list | dict | set | np.ndarray):
                raise TypeError(
                    f"{cls.__name__}: attribute {name} is a {type(value).__name__}; use numbers, "
                    "strings and tuples, and pass tensors by position"
                )
        sizes = substitute(attributes, lambda item: item.dim if type(item) is Unknown else item)
        outputs = apply_all(cls, inputs, sizes)[: len(cls.outputs) - len(cls.intermediates)]
        return outputs if len(outputs) > 1 else outputs[0]

"""Users' own primitives: a kernel, a shape rule and gradient rules."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from imperative.core import devices, dtypes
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

    return checked


def _missing_rule(name: str, input_name: str) -> Callable[[Tensor], Tensor]:
    def rule(douts: Any) -> Tensor:
        raise NotImplementedError(
            f"{name} has no grad_{input_name}; define it, or detach() that input"
        )

    return rule


def _takes(function: Any, name: str, default: Any) -> bool:
    parameter = inspect.signature(function).parameters.get(name)
    return parameter is not None and parameter.default in (parameter.empty, default)


class CustomOp(Op, abstract=True):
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

    For several results, name them in `outputs`. `infer` and `apply` then give a tuple, kernels get
    an array for each, and a rule starts with `dNAME` for each gradient that it reads.

    `decompose(*inputs, **attributes)` is optional: the same, computed with tensors. It lets the op
    be saved and exported, and gives its gradients if it has no rule.
    """

    cpu_kernel: ClassVar[Callable[..., object]]
    cuda_kernel: ClassVar[Any] = None
    cuda_launch: ClassVar[Callable[..., Any] | None] = None

    @staticmethod
    def infer(*inputs: Spec, **attributes: Any) -> Any:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if cls.infer is CustomOp.infer or not hasattr(cls, "cpu_kernel"):
            raise TypeError(f"{cls.__name__} must define infer and cpu_kernel")
        super().__init_subclass__(abstract=True)  # so that names may repeat, as in a notebook
        if "infer" in vars(cls):
            cls.infer = staticmethod(_checked(cls, cls.infer))  # type: ignore[method-assign]
        is_complete = "grad" in cls.rules or (cls.decompose and not cls.rules)
        for name in () if is_complete else filter(None, (*cls.inputs, cls.starred)):
            if f"grad_{name}" not in cls.rules:
                setattr(cls, f"grad_{name}", staticmethod(_missing_rule(cls.__name__, name)))
                cls.rules.append(f"grad_{name}")
        cls.compute, cls.follows_inputs = cls._compute, False
        cls.defaults = {  # a kernel may have other defaults
            name: x for name, x in cls.defaults.items() if _takes(cls.cpu_kernel, name, x)
        }

    @classmethod
    def _compute(cls, *arrays: Any, **attributes: Any) -> Any:
        specs = [None if x is None else Spec(x.shape, x.dtype) for x in arrays]
        results, device = Call(cls, specs, attributes).outputs, devices.current()
        if device != devices.CPU and cls.cuda_kernel is not None:
            sizes = cls.cuda_launch and cls.cuda_launch(*specs, *results, **attributes)
            return devices.run_users_kernel(cls.cuda_kernel, sizes, arrays, results, attributes)
        outs = [np.empty(*spec) for spec in results]
        hosted = (x if x is None else devices.moved(x, devices.CPU) for x in arrays)
        inputs = [None if x is None else np.require(x, requirements=["C", "W"]) for x in hosted]
        cls.cpu_kernel(*inputs, *outs, **attributes)
        return tuple(devices.moved(out, device) for out in outs)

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
        outputs = apply_all(cls, inputs, sizes)
        return outputs if len(outputs) > 1 else outputs[0]

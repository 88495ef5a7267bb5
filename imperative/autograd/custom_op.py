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
from imperative.core.kernel_checks import listener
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
    """The base class of a primitive op with kernels of your own.

    Define the static methods below in a subclass, and call its `apply`. Only `infer` and
    `cpu_kernel` are required. The op then works eagerly, in programs and in traces.

    - `infer(*inputs, **attributes)` is the shape rule.
    - `cpu_kernel(*inputs, out, **attributes)` gets C-contiguous NumPy arrays and fills `out`, which
      starts as zeros. It must not change its inputs. It may be any function, such as one from
      `numba.njit` or `imperative.kernels.cpu.kernel`.
    - `cuda_kernel(*inputs, out, *attributes)` does the same as a `numba.cuda.jit` kernel. Without
      one, tensors on a GPU are copied to the CPU and back.
    - `cuda_launch(*inputs, out, **attributes)` gets a `Spec` for each array, and returns
      `(grid, block)` or `(grid, block, shared_bytes)`. By default there is at least one thread,
      along x, for each element of `out`.
    - `grad_NAME(dout, ...)` computes the gradient of the input `NAME` with tensors. Its parameters
      are filled by name: an output's gradient `dOUTPUT`, an input, output, intermediate or
      attribute, or an input's `NAME_spec`. Only the values that it names are saved.
    - `cpu_grad_kernel(dout, ..., dNAME, ...)` can take the place of those rules, and fills all the
      gradients at once. It names what it reads in the same way. `cuda_grad_kernel` and
      `cuda_grad_launch` are its counterparts for a GPU.
    - `decompose(*inputs, **attributes)` computes the same results with tensors. It lets the op be
      saved and exported, and supplies the derivatives that the rules and kernels do not.

    For several results, name them in the class attribute `outputs`. `intermediates` names further
    results, which are saved for the gradient and which `apply` does not return. `infer` and
    `decompose` return the outputs and then the intermediates, and kernels get an array for each.

    `check_trace` and `gradcheck` run the kernels with bounds checks, and compare the CPU's with the
    CUDA kernels and with `decompose`.

    >>> class Cube(paddle.autograd.CustomOp):
    ...     @staticmethod
    ...     def infer(x):
    ...         return x  # the result has the shape and dtype of x
    ...     @staticmethod
    ...     def cpu_kernel(x, out):
    ...         out[...] = x**3
    ...     @staticmethod
    ...     def grad_x(dout, x):
    ...         return dout * 3 * x * x
    >>> x = to_tensor([1.0, 2.0], stop_gradient=False)
    >>> y = Cube.apply(x)
    >>> y.tolist(), paddle.grad(y, x)[0].tolist()
    ([1.0, 8.0], [3.0, 12.0])
    """

    cpu_kernel: ClassVar[Callable[..., object]]
    cuda_kernel: ClassVar[Any] = None
    cuda_launch: ClassVar[Callable[..., Any] | None] = None
    cpu_grad_kernel: ClassVar[Callable[..., object] | None] = None
    cuda_grad_kernel: ClassVar[Any] = None
    cuda_grad_launch: ClassVar[Callable[..., Any] | None] = None

    @staticmethod
    def infer(*inputs: Spec, **attributes: Any) -> Any:
        """The shape rule: return the result's `Spec(shape, dtype)`, or one for each of several.

        It gets a `Spec` for each tensor, or None for an absent one. Its keyword-only parameters are
        the op's attributes. Kernels check no bounds, so it must raise for any shape, dtype or
        attribute that they cannot handle. In a program, sizes may be symbolic, and it is called
        again with the real ones.
        """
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

        return filled_by(cls, run, arrays, results, cls.cuda_kernel is not None)

    @classmethod
    def apply(cls, *inputs: Tensor | None, **attributes: Any) -> Any:
        """Run the op, and return its output, or a tuple if it has several.

        Pass tensors by position, with None for an optional one that is absent. Pass attributes by
        keyword, as numbers, strings or tuples.
        """
        for name, value in attributes.items():
            if isinstance(value, Tensor | list | dict | set | np.ndarray):
                raise TypeError(
                    f"{cls.__name__}: attribute {name} is a {type(value).__name__}; use numbers, "
                    "strings and tuples, and pass tensors by position"
                )
        sizes = substitute(attributes, lambda item: item.dim if type(item) is Unknown else item)
        if listener.on_apply:
            listener.on_apply(cls, inputs, sizes)
        outputs = apply_all(cls, inputs, sizes)[: len(cls.outputs) - len(cls.intermediates)]
        return outputs if len(outputs) > 1 else outputs[0]

"""What an op is: a shape rule, gradient rules and the name of a kernel."""

import inspect
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from imperative.core.arguments import Shape
from imperative.core.dtypes import NumpyDType
from imperative.core.errors import refusal
from imperative.core.modes import eagerly
from imperative.core.symbols import broadcast_size


class Spec(NamedTuple):
    """All of a tensor but its values: a tuple of sizes and a NumPy dtype."""

    shape: Shape
    dtype: NumpyDType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Op:
    """A primitive. Subclasses are never instantiated; they hold static methods.

    `infer(*inputs, **attributes)` gets a Spec for each input (None for an absent one), refuses
    whatever the kernel must not see, and returns the Spec of each output.

    `grad_NAME(...)` gives the gradient of input NAME, written in ops. The engine sums it over any
    broadcast axes. A rule asks for what it needs by the names of its parameters, and the forward
    pass saves just the values that the rules for the wanted inputs ask for:

        dout                        the gradient of the first output; others have no gradient
        an input's or output's name its value, or a tuple of them for a starred input
        NAME_spec                   the Spec of an input, or a tuple of them; saves nothing
        an attribute's name         its value; `**attributes` takes all that remain

    Where gradients share work, one rule called `grad` returns a tuple with an entry for each input.
    It may ask for `wanted`, which says for each input whether its entry will be read.
    """

    kernel: ClassVar[str]  # by default the class's name in snake case
    outputs: ClassVar[tuple[str, ...]] = ("out",)
    writes: ClassVar[tuple[str, ...]] = ()  # inputs that the kernel changes in place
    caches: ClassVar[str | None] = None  # the input for which the kernel takes a `cache`
    returns_written: ClassVar[bool] = True  # the output is the first of those inputs
    host_input: ClassVar[str | None] = None  # an input that every device's kernel reads on the host
    shares: ClassVar[int | None] = None  # the input whose memory the output may be
    buffer: ClassVar[str | None] = None  # the kernel's keyword for an array to put the result in
    absorbs_relu: ClassVar[bool] = False  # `relu=True` gives the very bits of a ReLU after it
    # If set, the first output is a token for the rule to read, all the others carry gradients,
    # and `dout` is a list with an entry for each output.
    is_joint: ClassVar[bool] = False
    compute: ClassVar[Callable[..., Any] | None] = None  # a kernel from outside the interface
    infer: ClassVar[Callable[..., Any]]

    inputs: ClassVar[tuple[str, ...]]
    starred: ClassVar[str | None]
    follows_inputs: ClassVar[bool]  # with all of them on the CPU, it runs there

    def __init_subclass__(cls) -> None:
        if "kernel" not in vars(cls):
            cls.kernel = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        signature = inspect.getfullargspec(inspect.unwrap(cls.infer))
        cls.inputs, cls.starred = tuple(signature.args), signature.varargs
        has_data = bool(cls.starred or set(cls.inputs) - {cls.host_input})
        cls.follows_inputs = has_data and cls.compute is None

    @classmethod
    def rerun(cls, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> tuple[Any, ...]:
        """Do with tensors what a program's op stands for."""
        from imperative.core.dispatch import apply_all  # which imports this module

        return apply_all(cls, inputs, attributes)


def common_dtype(*specs: Spec | None) -> NumpyDType:
    present = [spec for spec in specs if spec is not None]
    if any(spec.dtype != present[0].dtype for spec in present):
        raise refusal(
            TypeError,
            f"the inputs must have one dtype, got {', '.join(map(str, present))}; "
            "convert with astype",
        )
    return present[0].dtype


def common_float(*specs: Spec | None) -> NumpyDType:
    dtype = common_dtype(*specs)
    if dtype.kind != "f":
        raise refusal(TypeError, f"expected float32 or float64, got {dtype}; convert with astype")
    return dtype


def broadcast_shape(*shapes: Shape) -> Shape:
    """It leaves no guard in a trace, since the op that broadcasts is checked in each run."""
    return eagerly(_broadcast_shape, shapes)


def _broadcast_shape(shapes: tuple[Shape, ...]) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise refusal(
                    ValueError,
                    f"shapes {listed} do not broadcast; from the last axis on, sizes must be "
                    "equal or 1",
                )
            result[axis] = broadcast_size(result[axis], size)
    return tuple(result)


def expect_shape(spec: Spec | None, name: str, shape: Shape) -> None:
    if spec is not None and spec.shape != shape:
        raise refusal(ValueError, f"{name} must have shape {list(shape)}, got {list(spec.shape)}")


def expect_to_fit(value: Spec, shape: Shape) -> None:
    """`value` must broadcast to `shape` without enlarging it."""
    sizes = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(size not in (1, target) for size, target in sizes):
        raise refusal(
            ValueError,
            f"shape {list(value.shape)} does not broadcast to {list(shape)}; "
            "from the last axis on, sizes must be equal or 1",
        )

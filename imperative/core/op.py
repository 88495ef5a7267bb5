"""What an op is: one class, with a shape rule, gradient rules and the name of a kernel."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from imperative.core.callers import function_of, note_call
from imperative.core.dtypes import NumpyDType, is_complex, is_inexact, is_native
from imperative.core.errors import op_error
from imperative.core.modes import eagerly
from imperative.core.symbolic_sizes import broadcast_size
from imperative.core.trees import map_leaves
from kernels_cpu.formula import TAKING_HALF


class Spec(NamedTuple):
    """The `shape` and `dtype` of a tensor, without its values, as an op's `infer` gets and gives
    them.

    The shape is a tuple of sizes, and the dtype is NumPy's.
    """

    shape: tuple[int, ...]
    dtype: NumpyDType

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


TOKEN = Spec((), np.dtype(object))  # an array that carries one Python object between two ops


class Op:
    """A primitive. Subclassing registers it. It is never instantiated, so its rules take no `self`.

    `infer(*inputs, **attributes)` gets a Spec for each input (None for an absent one), refuses
    whatever the kernel must not see, and returns the Spec of each output. Its annotations are the
    op's schema (`schema.py`), and its defaults serve calls and files that lack an attribute.

    `grad_NAME(...)` is the VJP for input NAME, written in ops. The engine sums it over any
    broadcast axes. A rule asks for what it needs by the names of its parameters, and the forward
    pass saves just the values that the rules for the wanted inputs ask for:

        dNAME                       first: the gradient of output NAME, or zeros if it was not used
        douts                       or all of those, in a list, with None for the unused
        an input's or output's name its value, or a tuple of them for a starred input
        NAME_spec                   the Spec of an input, or a tuple of them; saves nothing
        an attribute's name         its value; `**attributes` takes all that remain

    Where gradients share work, one rule called `grad` returns a tuple with an entry for each input.
    It may ask for `wanted`, which says for each input whether its entry will be read.
    A `joint_grad` is like that, but takes the place of the `grad_NAME` rules if all are wanted.

    `decompose(*inputs, **attributes)` is optional: the same, in other ops. It is what is saved and
    exported, what runs on a device with no kernel, and what is differentiated if there is no rule.

    An op gets half precision as float32 unless it `sees_half`, and complex numbers are refused
    unless it says how it takes them. The gradient of a complex z is dL/dRe(z) + i dL/dIm(z). If the
    op is complex differentiable, that comes from the real rule at the conjugates of what it reads.
    `ops/lowering.py` declares all this for the basic ops.
    """

    name: ClassVar[str]  # by default the class's, in snake case
    kernel: ClassVar[str]  # by default its name
    saved_as: ClassVar[str | None]  # its name in files. None if it is not `savable`, or decomposed
    outputs: ClassVar[tuple[str, ...]] = ("out",)
    auxiliary: ClassVar[tuple[str, ...]] = ()  # float outputs that are constants to the gradient
    intermediates: ClassVar[tuple[str, ...]] = ()  # last outputs, which only rules read
    writes: ClassVar[tuple[str, ...]] = ()  # inputs that the kernel changes in place
    returns_written: ClassVar[bool] = True  # the output is the first of those inputs
    shares: ClassVar[int | None] = None  # the input whose memory the output may be
    buffer: ClassVar[str | None] = None  # the kernel's keyword for an array to put the result in
    caches: ClassVar[str | None] = None  # the input for which the kernel takes a `cache`
    weight_order: ClassVar[tuple[int, ...] | None] = None  # the best layout for input `weight`
    host_input: ClassVar[str | None] = None  # an input that every device's kernel reads on the host
    host_output: ClassVar[bool] = False  # its result stays on the host, to be such an input
    on_host: ClassVar[bool] = False  # a GPU sends it to the CPU's kernel and back
    is_elementwise: ClassVar[bool] = False  # each element comes from those at its own position
    reads_views: ClassVar[bool] = False  # like those, it needs no deferred copy to be made
    is_opaque: ClassVar[bool] = False  # its attributes are Python objects that belong to one call
    keeps_inputs: ClassVar[bool] = False  # what it saved is copied before a write spoils it
    absorbs_relu: ClassVar[bool] = False  # `relu=True` gives the very bits of a ReLU after it
    is_product: ClassVar[bool] = False  # it takes `schema.Rounding`; `decompose` need not
    moves_data: ClassVar[bool] = False  # it computes nothing, and so takes every dtype
    takes_half: ClassVar[bool] = False  # its kernels widen and round it by themselves
    takes_complex: ClassVar[bool] = False  # its CPU kernel does, and its rules are written for that
    is_holomorphic: ClassVar[bool] = False  # likewise, but its rules are given conjugates
    # For an activation, from its input's Spec and its attributes: what a batch norm takes for it.
    absorbed_as: ClassVar[Callable[..., dict[str, Any] | None] | None] = None
    infer: ClassVar[Callable[..., Any]]
    decompose: ClassVar[Callable[..., Any] | None] = None
    joint_grad: ClassVar[Callable[..., Any] | None] = None
    compute: ClassVar[Callable[..., Any] | None] = None  # one kernel, in Python, for all devices
    share: ClassVar[Callable[..., None] | None] = None  # marks a view op: see `views.ViewOp`

    inputs: ClassVar[tuple[str, ...]]
    starred: ClassVar[str | None]
    defaults: ClassVar[dict[str, Any]]
    rules: ClassVar[list[str]]
    follows_inputs: ClassVar[bool]  # with all of them on the CPU, it runs there

    def __init_subclass__(cls, abstract: bool = False, savable: bool = True) -> None:
        """An `abstract` class is not registered. An op whose kernel trusts more than its shape
        rule and schema can check, as gradient kernels do, must not be `savable`."""
        if abstract and not hasattr(cls, "infer"):
            return
        own, signature = vars(cls), inspect.getfullargspec(inspect.unwrap(cls.infer))
        cls.name = own.get("name") or re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.kernel = own.get("kernel", cls.name)
        is_plain = savable and not (abstract or cls.decompose or cls.compute)
        cls.saved_as = own.get("saved_as", cls.name if is_plain else None)
        cls.inputs, cls.starred = tuple(signature.args), signature.varargs
        cls.defaults = signature.kwonlydefaults or {}
        candidates = "grad", *(f"grad_{name}" for name in (*cls.inputs, cls.starred))
        cls.rules = [name for name in candidates if hasattr(cls, name)]
        has_data = bool(cls.starred or set(cls.inputs) - {cls.host_input})
        cls.follows_inputs = has_data and cls.compute is None
        if not abstract:
            if taken := OPS.get(cls.name) or SAVED_OPS.get(cls.saved_as):
                raise ValueError(f"{cls.__name__} has the name of {taken}; give it another `name`")
            OPS[cls.name] = cls
            SAVED_OPS.update({cls.saved_as: cls} if cls.saved_as else {})

    @classmethod
    def sees_half(cls) -> bool:
        """Whether it gets half precision as it is, with no casts around it."""
        return cls.moves_data or cls.is_opaque or cls.takes_half or cls.kernel in TAKING_HALF

    @classmethod
    def known_as(cls, attributes: dict[str, Any], function: str) -> str:
        """Its name in messages: its PyLayer's, that of the public `function` that it serves, or
        that of the function that was fused into it."""
        if isinstance(layer := attributes.get("layer"), type):
            return layer.__name__
        return function or getattr(attributes.get("formula"), "name", "").lstrip("_") or cls.kernel

    @classmethod
    def printed_as(cls, function: str) -> str:
        """Its name in a printed program, and the stem of its values' names."""
        return cls.kernel

    @classmethod
    def written_positions(cls, count: int) -> list[int]:
        """Which inputs the kernel changes in place, in a call with `count` of them."""
        return [cls.inputs.index(name) for name in cls.writes]


OPS: dict[str, type[Op]] = {}
SAVED_OPS: dict[str | None, type[Op]] = {}  # by their names in files


def unchanged(dout: Any) -> Any:
    """The gradient rule of an input that reaches the output as it is."""
    return dout


def common_dtype(*specs: Spec | None) -> NumpyDType:
    present = [spec for spec in specs if spec is not None]
    for spec in present:
        if spec.dtype != present[0].dtype:
            raise op_error(
                TypeError,
                f"the inputs must have one dtype, got {', '.join(map(str, present))}; "
                "convert with astype",
            )
    return present[0].dtype


def common_float(*specs: Spec | None) -> NumpyDType:
    """It may be complex, if the op takes that."""
    dtype = common_dtype(*specs)
    if not is_inexact(dtype):
        raise op_error(TypeError, f"expected float32 or float64, got {dtype}; convert with astype")
    return dtype


def _expect_dtypes(op: type[Op], specs: Sequence[Spec | None]) -> None:
    for spec in specs:
        if spec is None or is_native(spec.dtype) or op.moves_data or op.is_opaque:
            continue
        if not (is_complex(spec.dtype) or op.sees_half()):  # in a program that was edited
            raise op_error(TypeError, f"{op.name} has no kernel for {spec}; cast it to float32")
        if is_complex(spec.dtype) and not (op.takes_complex or op.is_holomorphic):
            name = function_of(note_call()) or op.name
            raise op_error(
                TypeError, f"{name} needs real numbers, got {spec}; use real(), imag() or abs()"
            )


def broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """It leaves no guard in a trace, since the op that broadcasts is checked in each run."""
    return eagerly(_broadcast_shape, shapes)


def _broadcast_shape(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise op_error(
                    ValueError,
                    f"shapes {listed} do not broadcast; from the last axis on, sizes must be "
                    "equal or 1",
                )
            result[axis] = broadcast_size(result[axis], size)
    return tuple(result)


def expect_shape(spec: Spec | None, name: str, shape: tuple[int, ...]) -> None:
    if spec is not None and spec.shape != shape:
        raise op_error(ValueError, f"{name} must have shape {list(shape)}, got {list(spec.shape)}")


def expect_to_fit(value: Spec, shape: tuple[int, ...]) -> None:
    """`value` must broadcast to `shape` without enlarging it."""
    sizes = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(size not in (1, target) for size, target in sizes):
        raise op_error(
            ValueError,
            f"shape {list(value.shape)} does not broadcast to {list(shape)}; "
            "from the last axis on, sizes must be equal or 1",
        )


def are_as_promised(specs: Sequence[Spec], promised: Sequence[Spec]) -> bool:
    """A promised size of -1 may be any."""
    return len(specs) == len(promised) and all(
        (spec.ndim, spec.dtype) == (promise.ndim, promise.dtype)
        and all(n == -1 or n == size for size, n in zip(spec.shape, promise.shape, strict=True))
        for spec, promise in zip(specs, promised, strict=True)
    )


Wanted = tuple[bool, ...]
CALL = "<call>"  # by which a generated rule asks for its `Call`


class Rule(NamedTuple):
    """A gradient rule, bound to a call. A *slot* numbers the call's inputs, then its outputs."""

    function: Callable[..., Any]
    position: int | None  # the input whose gradient it gives, or None for all of them
    constants: dict[str, Any]
    values: list[tuple[str, int | range]]  # parameters to fill from saved slots
    douts: dict[str, int]  # parameters to fill from outputs' gradients, if it `has_ports`


@dataclass(slots=True)
class GradRecipe:
    """How to get the gradients of some of a call's inputs."""

    rules: list[Rule]
    slots: list[int]  # the values that the rules read
    holds_only_constants: bool  # such as the 2 of x * 2, which is not worth releasing
    replay: Any = None  # takes the place of the rules: see `autograd/replay.py`
    passes: float = 0  # that have run the rules, and could have run that


def parameters_of(rule: Any) -> tuple[str, ...]:
    """A rule that is generated lists them itself."""
    code = inspect.unwrap(rule).__code__
    declared = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return getattr(rule, "parameters", declared)  # type: ignore[no-any-return]


def _at_conjugates(rule: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    def conjugate(x: Any) -> Any:
        return x.conj() if x is not None and is_complex(x._data.dtype) else x

    def _call(*douts: Any, **arguments: Any) -> Any:
        conjugates = {name: map_leaves(conjugate, arguments[name]) for name in names}
        return rule(*douts, **arguments | conjugates)

    return _call


class Call:
    """An op with checked shapes and attributes. All that follows from those is worked out once."""

    def __init__(
        self, op: type[Op], inputs: Sequence[Spec | None], attributes: dict[str, Any]
    ) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), attributes
        _expect_dtypes(op, inputs)
        outputs = op.infer(*inputs, **attributes)
        self.outputs: tuple[Spec, ...] = (outputs,) if type(outputs) is Spec else outputs
        _expect_dtypes(op, self.outputs)
        constant = [op.outputs.index(name) for name in op.auxiliary]
        self.carriers = [  # of gradients
            i for i, out in enumerate(self.outputs) if is_inexact(out.dtype) and i not in constant
        ]
        self.has_ports = any(self.carriers)  # an output other than the first is among them
        self.written = op.written_positions(len(inputs))
        self.recipes: dict[Wanted, GradRecipe] = {}

    @functools.cached_property
    def differentiable(self) -> list[bool]:
        """For each input, whether a gradient can flow to it."""
        return [self._has_gradient(i) for i in range(len(self.inputs))]

    def name_of(self, slot: int) -> str:
        if slot >= len(self.inputs):
            return self.op.outputs[slot - len(self.inputs)]
        return self.op.inputs[slot] if slot < len(self.op.inputs) else str(self.op.starred)

    def recipe(self, wanted: Wanted) -> GradRecipe:
        return self.recipes.get(wanted) or self.recipes.setdefault(wanted, self._recipe(wanted))

    def _has_gradient(self, position: int) -> bool:
        spec, rules = self.inputs[position], self.op.rules
        has_rule = "grad" in rules or f"grad_{self.name_of(position)}" in rules
        return has_rule and spec is not None and is_inexact(spec.dtype) and bool(self.carriers)

    def _recipe(self, wanted: Wanted) -> GradRecipe:
        positions: list[int | None] = [i for i, is_wanted in enumerate(wanted) if is_wanted]
        is_joint = "grad" in self.op.rules or (self.op.joint_grad is not None and all(wanted))
        rules = [self._bind(i, wanted) for i in ([None] if is_joint else positions)]
        specs = [*self.inputs, *self.outputs]
        read = {
            slot
            for rule in rules
            for _, slots in rule.values
            for slot in (slots if isinstance(slots, range) else [slots])
            if specs[slot] is not None
        }
        constants = {
            i for i, spec in enumerate(self.inputs) if spec and not spec.ndim and not wanted[i]
        }
        return GradRecipe(rules, sorted(read), read <= constants)

    def _bind(self, position: int | None, wanted: Wanted) -> Rule:
        op, count = self.op, len(self.inputs)
        joint = "grad" if "grad" in op.rules else "joint_grad"
        function = getattr(op, joint if position is None else f"grad_{self.name_of(position)}")
        slots: dict[str, int | range] = {name: i for i, name in enumerate(op.inputs)}
        slots |= {name: count + i for i, name in enumerate(op.outputs)}
        ports = {"douts": 0, "dout": 0} | {f"d{name}": i for i, name in enumerate(op.outputs)}
        known = {f"{name}_spec": spec for name, spec in zip(op.inputs, self.inputs, strict=False)}
        others: dict[str, Any] = {**known, **self.attributes, "wanted": wanted}
        if op.starred:
            slots[op.starred] = range(len(op.inputs), count)
            others[f"{op.starred}_spec"] = self.inputs[len(op.inputs) :]
        names = parameters_of(function)
        others |= {CALL: self} if CALL in names else {}
        douts = {name: ports[name] for name in names if name in ports} if self.has_ports else {}
        names = tuple(name for name in names if name not in douts) if self.has_ports else names[1:]
        if unknown := [name for name in names if name not in slots and name not in others]:
            offered = ", ".join([*ports, *slots, *others])
            raise TypeError(f"{function.__qualname__} asks for {unknown}; it may ask for {offered}")
        constants = {name: others[name] for name in names if name not in slots}
        if inspect.unwrap(function).__code__.co_flags & inspect.CO_VARKEYWORDS:
            constants |= self.attributes
        values = [(name, slots[name]) for name in names if name in slots]
        if op.is_holomorphic and any(is_complex(out.dtype) for out in self.outputs):
            function = _at_conjugates(function, dict(values))
        return Rule(function, position, constants, values, douts)

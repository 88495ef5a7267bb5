"""How a rule is registered, and how an op's inputs and attributes become its arguments.

A rule is a function of tensors and plain values, for an op's legacy and PIR spellings alike:

    @rule("reshape", legacy="reshape2", shape="ShapeTensor Shape shape")
    def _reshape(x: Tensor, shape: Shape) -> Tensor: ...

PIR's inputs go to its first parameters, in order. Any other parameter takes the first input or
attribute that the op has among its spellings, or else of its own name, whatever the case and the
underscores. Its annotation says how that is converted. An input or attribute that no parameter
takes is refused, unless it changes no result. The annotations `Node`, `Frame` and `Declaration` ask
for the op itself, the variables, and what the file says of the result.
"""

import inspect
import operator
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, get_args

import numpy as np

from imperative.core.arguments import integer, integers
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.shape_folding import maker_of
from imperative.ir.static_builder import Variable
from imperative.serialization.paddle_programs.description import PIR, Block, Declaration, Node
from imperative.serialization.tensor_streams import dtype_numbered

Function = TypeVar("Function", bound=Callable[..., Any])
DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = float | Tensor  # a number, unless the program computes it

# Attributes that change no result, as do those that are false or empty.
_HINTS = {
    *("op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "struct_name"),
    *("is_test", "place", "place_type", "force_cpu", "stop_gradient", "persistable", "name"),
    *("use_cudnn", "use_mkldnn", "use_onednn", "mkldnn_data_type", "onednn_data_type"),
    *("workspace_size_MB", "exhaustive_search", "use_addto", "with_quant_attr", "out_threshold"),
    *("Scale_in", "Scale_in_eltwise", "Scale_weights", "Scale_out", "Scale_x", "Scale_y"),
    *("scale_x", "scale_y", "scale_out", "fuse_brelu_threshold", "infer_flags", "inplace"),
    *("skip_quant", "quantization_type", "activation_bits", "weight_bits", "bit_length"),
    *("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@", "@ENABLE_CACHE_RUNTIME_CONTEXT@"),
    "fuse_activation_scale",
}
_RANGE = re.compile(r"\w+\d_threshold")  # of an input or output, as noted for quantization
# And those that change none at these values.
_NEUTRAL = {"data_format": "AnyLayout", "head_number": 1}
_MOST_STEPS = 4096


class Frame(Protocol):
    """For a rule with blocks: the variables as they are at its op."""

    values: dict[str, Any]
    variables: dict[str, Declaration]

    def __getitem__(self, name: str) -> Any: ...
    def run(self, block: Block, given: Mapping[str, Any]) -> "Frame":
        """The variables after a block, which also sees `given`. This frame is unchanged."""


def constant(x: Any) -> Any:
    """The number in a tensor that was filled with one. Anything else stays as it is."""
    if isinstance(x, Variable) and all(not is_symbolic(n) and n == 1 for n in shape_of(x)):
        maker = maker_of(x._builder.program, x._binding.value)
        if maker is not None and maker.type == "full":
            value = maker.attributes["value"]
            return value if is_symbolic(value) or dtype_of(x).kind not in "iu" else int(value)
    return x


def looked_through(x: Tensor, *kinds: str) -> Tensor | None:
    """The one input of the op that made `x`, if that op is of one of these kinds."""
    if not isinstance(x, Variable):
        return None
    maker = maker_of(x._builder.program, x._binding.value)
    return x._builder.variable(*maker.reads()) if maker and maker.type in kinds else None


def few(count: int, what: str) -> int:
    """A count that a rule loops over, which a damaged file could make endless."""
    if not 0 <= (count := operator.index(count)) <= _MOST_STEPS:
        raise ValueError(f"it has {count} {what}, and may have up to {_MOST_STEPS}")
    return count


def _one(given: Any) -> Any:
    return given[0] if isinstance(given, list) and len(given) == 1 else given


def _integer(given: Any) -> int:
    value = constant(_one(given))
    return integer(int(value) if type(value) is float and value.is_integer() else value, "a size")


def _shape(given: Any) -> Shape:
    if isinstance(given, list) and len(given) != 1:
        return tuple(map(_integer, given))
    sizes = _one(given)
    if isinstance(sizes, Tensor) and sizes.ndim > 1:  # a stack of tensors of one element
        sizes = sizes.flatten() if (flat := looked_through(sizes, "reshape")) is None else flat
    return integers(sizes, "a size")


def _dtype(given: Any) -> Any:
    if type(given) is not int:
        return given
    return None if given == -1 else dtype_numbered(given)


_CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    Tensor: _one,
    list[Tensor]: lambda given: given if isinstance(given, list) else [given],
    Shape: _shape,
    int: _integer,
    float: lambda given: float(constant(_one(given))),
    Scalar: lambda given: constant(_one(given)),
    DType: _dtype,
}


def _converted(given: Any, annotation: Any) -> Any:
    if isinstance(annotation, types.UnionType) and types.NoneType in get_args(annotation):
        first, *others = (kind for kind in get_args(annotation) if kind is not types.NoneType)
        annotation = first | others[0] if others else first
    return _CONVERSIONS[annotation](given) if annotation in _CONVERSIONS else given


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: list[inspect.Parameter]
    spellings: dict[str, list[str]]
    outputs: list[str]  # the slots of a legacy op that get the results, in order
    ignored: list[str]

    def _ignores(self, key: str) -> bool:
        return key in _HINTS or key in self.ignored or bool(_RANGE.fullmatch(key))

    def _arguments(self, node: Node, frame: Frame) -> dict[str, Any]:
        def value_of(key: Any) -> Any:
            if key not in node.inputs:
                return node.attributes[key]
            values = [frame[name] for name in node.inputs[key]]
            return values[0] if len(values) == 1 else values

        given, arguments = node.attributes | node.inputs, dict[str, Any]()
        by_plain_name = {_plain(key): key for key in given if isinstance(key, str)}
        unused = {key for key in given if not self._ignores(str(key))}
        for position, parameter in enumerate(self.parameters):
            name, annotation = parameter.name, parameter.annotation
            own = name if name in given else by_plain_name.get(_plain(name))
            slot = None if parameter.kind is parameter.KEYWORD_ONLY else position
            keys = [x for x in (slot, *self.spellings.get(name, ()), own) if x in given]
            keys.sort(key=lambda key: given[key] == [])
            unused.difference_update(keys)
            if annotation in (Node, Frame):
                arguments[name] = node if annotation is Node else frame
            elif annotation is Declaration:
                arguments[name] = frame.variables[next(iter(node.outputs.values()))[0]]
            elif keys:
                arguments[name] = _converted(value_of(keys[0]), annotation)
        if any(parameter.annotation is Node for parameter in self.parameters):
            return arguments  # the rule sees to the rest
        for key in sorted(unused, key=str):
            if key in node.inputs:
                raise ValueError(f"its input {key} is not supported")
            if given[key] and given[key] != _NEUTRAL.get(key):
                raise ValueError(f"{key}={given[key]!r} is not supported")
        return arguments

    def call(self, node: Node, frame: Frame) -> Iterator[tuple[str, Any]]:
        """The variables that the op sets. One that the rule does not give stays unset."""
        returned = self.function(**self._arguments(node, frame))
        results = returned if isinstance(returned, tuple) else (returned,)
        slots = list(node.outputs) if node.is_pir or len(node.outputs) == 1 else self.outputs
        for slot, result in zip(slots, results, strict=False):
            if result is not None and slot in node.outputs:
                is_spread = isinstance(result, list) and not node.is_pir
                yield from zip(node.outputs[slot], result if is_spread else [result], strict=True)
        if node.type not in RULES:  # PIR's form in place
            yield node.inputs[0][0], results[0]


RULES: dict[str, Rule] = {}


def rule(
    both: str = "",
    *,
    legacy: str = "",
    pir: str = "",
    outputs: str = "Out",
    ignores: str = "",
    **spellings: str,
) -> Callable[[Function], Function]:
    """Register a function for op types. Every argument is a list of words.

    It returns a value, or a tuple in the order of PIR's outputs, whose legacy slots are `outputs`.
    `ignores` names or numbers inputs and attributes that change no result of these ops.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())
        spelled = {name: words.split() for name, words in spellings.items()}
        made = Rule(function, parameters, spelled, outputs.split(), ignores.split())
        in_pir = [name if "." in name else PIR + name for name in f"{both} {pir}".split()]
        RULES.update(dict.fromkeys([*f"{both} {legacy}".split(), *in_pir], made))
        return function

    return register


def namesakes(module: types.ModuleType, names: str) -> None:
    """Register functions that have their ops' names, and take their attributes as they are."""
    for name in names.split():
        rule(name)(getattr(module, name))

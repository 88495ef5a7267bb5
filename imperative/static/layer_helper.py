"""`LayerHelper`, with which code appends one of Paddle's ops by name, eagerly or to a program."""

from collections.abc import Mapping
from typing import Any

from imperative.core import dtypes
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.rebinding import rebind
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves
from imperative.nn.functional.activation import activation_named
from imperative.nn.initializer import Initializer
from imperative.nn.parameter import AttrLike, Parameter, as_attr, initialized_parameter
from imperative.ops.creation import zeros
from imperative.serialization.paddle_programs.description import Declaration, Node
from imperative.static.importer.rules import all_rules

Slots = dict[str, list[Tensor]]


def _slots(given: Mapping[str, Any] | None) -> Slots:
    listed = {slot: [x for x in leaves(xs) if x is not None] for slot, xs in (given or {}).items()}
    return {slot: tensors for slot, tensors in listed.items() if tensors}


def _names(slots: Slots) -> dict[str, list[str]]:
    return {slot: [str(id(x)) for x in tensors] for slot, tensors in slots.items()}


class _Frame:
    """An op's tensors, as the importer's rules look them up."""

    def __init__(self, *all_slots: Slots) -> None:
        tensors = [x for slots in all_slots for listed in slots.values() for x in listed]
        self.values = {str(id(x)): x for x in tensors}
        self.variables = {str(id(x)): Declaration(shape_of(x), dtype_of(x)) for x in tensors}

    def __getitem__(self, name: str) -> Tensor:
        return self.values[name]


class LayerHelper:
    """Keeps a function's arguments, and makes its parameters and results."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.param_attr, self.bias_attr = kwargs.get("param_attr"), kwargs.get("bias_attr")

    @property
    def name(self) -> str:
        self.kwargs["name"] = self.kwargs.get("name") or unique_name(self.layer_type)
        return self.kwargs["name"]  # type: ignore[no-any-return]

    def multiple_input(self, input_param_name: str = "input") -> list[Tensor]:
        return list(leaves(self.kwargs.get(input_param_name, [])))

    def input(self, input_param_name: str = "input") -> Tensor:
        (only,) = self.multiple_input(input_param_name)
        return only

    def input_dtype(self, input_param_name: str = "input") -> dtypes.DType | None:
        return next((x.dtype for x in self.multiple_input(input_param_name)), None)

    def create_parameter(
        self,
        attr: AttrLike,
        shape: list[int],
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Parameter | None:
        if attr is False:
            return None
        return initialized_parameter(
            shape, dtype, self.name, as_attr(attr), is_bias, default_initializer
        )

    def create_variable_for_type_inference(
        self, dtype: DTypeLike | None, stop_gradient: bool = False
    ) -> Tensor:
        """An empty tensor, for `append_op` to turn into a result."""
        return zeros([0], dtype)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> None:
        """`type` is any without blocks that a model which Paddle saved may have."""
        if type not in all_rules() or "sub_block" in (attrs or {}):
            raise NotImplementedError(
                f"LayerHelper cannot append {type!r}. Call the op's public function, which works "
                "in every mode, or write an autograd.CustomOp."
            )
        operands, results = _slots(inputs), _slots(outputs)
        settings = {name: x for name, x in (attrs or {}).items() if x is not None}
        node = Node(type, _names(operands), _names(results), settings)
        frame: Any = _Frame(operands, results)
        for name, result in list(all_rules()[type].call(node, frame)):
            self._store(frame[name], result.detach() if stop_gradient else result)

    def _store(self, out: Tensor, result: Tensor) -> None:
        rebind(out, result)

    def append_activation(self, input_var: Tensor) -> Tensor:
        act = self.kwargs.get("act")
        return input_var if act is None else activation_named(act)(input_var)

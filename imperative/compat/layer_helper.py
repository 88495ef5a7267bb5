"""`LayerHelper`, with which code appends one of Paddle's ops by name, eagerly or to a program."""

from collections.abc import Mapping
from typing import Any

from imperative.compat import c_ops
from imperative.core import dtypes
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.rebinding import rebind
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.nn.functional.activation import activation_named
from imperative.nn.initializer import Initializer
from imperative.nn.parameter import AttrLike, Parameter, as_attr, initialized_parameter
from imperative.ops.creation import zeros

# For each op, the names of the inputs and of the results of its function in `c_ops`.
_SLOTS = {
    "anchor_generator": ("Input", "Anchors Variances"),
    "box_coder": ("PriorBox PriorBoxVar TargetBox", "OutputBox"),
    "distribute_fpn_proposals": ("FpnRois RoisNum", "MultiFpnRois MultiLevelRoIsNum RestoreIndex"),
    "generate_proposals_v2": (
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
    ),
    "matrix_nms": ("BBoxes Scores", "Out Index RoisNum"),
    "multiclass_nms3": ("BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "prior_box": ("Input Image", "Boxes Variances"),
    "spectral_norm": ("Weight U V", "Out"),
}


class LayerHelper:
    """Keeps a function's arguments, and makes its parameters and results."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.param_attr, self.bias_attr = kwargs.get("param_attr"), kwargs.get("bias_attr")

    def input_dtype(self, input_param_name: str = "input") -> dtypes.DType | None:
        return next((x.dtype for x in leaves(self.kwargs.get(input_param_name, []))), None)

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
        owner = self.kwargs["name"] = self.kwargs.get("name") or unique_name(self.layer_type)
        return initialized_parameter(
            shape, dtype, owner, as_attr(attr), is_bias, default_initializer
        )

    def create_variable_for_type_inference(
        self, dtype: DTypeLike | None, stop_gradient: bool = False
    ) -> Tensor:
        """An empty tensor, for `append_op` to turn into a result."""
        return zeros([0], dtype)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type not in _SLOTS:
            raise NotImplementedError(
                f"LayerHelper cannot append {type!r}, only {list(_SLOTS)}. Call the op's public "
                "function, which works in every mode."
            )
        operands, names = map(str.split, _SLOTS[type])
        given = [next(iter(leaves(inputs.get(name)))) for name in operands]
        results = getattr(c_ops, type)(*given, **attrs or {})
        by_name = dict(zip(names, results if len(names) > 1 else [results], strict=True))
        for name, empties in outputs.items():
            for empty, result in zip(leaves(empties), leaves(by_name[name]), strict=True):
                rebind(empty, result)

    def append_activation(self, input_var: Tensor) -> Tensor:
        act = self.kwargs.get("act")
        return input_var if act is None else activation_named(act)(input_var)

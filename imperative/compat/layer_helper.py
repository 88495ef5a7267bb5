"""`LayerHelper`, with the ops that detection code appends by name."""

from collections.abc import Mapping
from typing import Any

from imperative.compat import c_ops
from imperative.core.trees import leaves
from imperative.static import layer_helper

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


class LayerHelper(layer_helper.LayerHelper):
    def append_op(
        self,
        type: str,
        inputs: Any = None,
        outputs: Any = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if type not in _SLOTS:
            return super().append_op(type, inputs, outputs, attrs, stop_gradient)
        operands, names = map(str.split, _SLOTS[type])
        given = [next(iter(leaves(inputs.get(name)))) for name in operands]
        results = getattr(c_ops, type)(*given, **attrs or {})
        by_name = dict(zip(names, results if len(names) > 1 else [results], strict=True))
        for name, empties in outputs.items():
            for empty, result in zip(leaves(empties), leaves(by_name[name]), strict=True):
                self._store(empty, result.detach() if stop_gradient else result)
        return None

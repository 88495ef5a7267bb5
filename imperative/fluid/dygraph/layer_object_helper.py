"""A layer's `_helper`, with which its `forward` appends Paddle's ops by name."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.fluid import layers
from imperative.fluid.custom_layers import LayerHelper
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.elementwise import activated

__all__ = ["LayerObjectHelper"]


def _tagging_results(kind: str, x: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
    """By slot, for the ops of sequence labelling, which Paddle 1.8 had no eager layers for."""
    length = x.get("Length", x.get("SeqLength"))
    if kind == "chunk_eval":
        slots = "Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks"
        scores = layers.chunk_eval(x["Inference"], x["Label"], **attrs, seq_length=length)
        return zip(slots.split(), scores, strict=True)
    if kind == "crf_decoding":
        path = layers.crf_decoding(x["Emission"], x["Transition"], x.get("Label"), length)
        return [("ViterbiPath", path)]
    loss = layers.linear_chain_crf(x["Emission"], x["Label"], x["Transition"], length)
    return [("LogLikelihood", loss)]


def _firsts(slots: Mapping[str, Any] | None) -> dict[str, Any]:
    return {slot: next(iter(leaves(given)), None) for slot, given in (slots or {}).items()}


class LayerObjectHelper(LayerHelper):
    """As `LayerHelper`, but its methods are given the arguments that that one keeps."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    def input_dtype(self, inputs_in: Any) -> Any:  # type: ignore[override]
        return next((x.dtype for x in leaves(inputs_in)), None)

    def iter_inputs_and_params(
        self, inputs_in: Any, param_attr_in: Any = None
    ) -> Iterator[tuple[Tensor, Any]]:
        """Each input with its attr. One attr may stand for all."""
        inputs = list(leaves(inputs_in))
        attrs = list(param_attr_in) if isinstance(param_attr_in, list | tuple) else [param_attr_in]
        return zip(inputs, attrs * len(inputs) if len(attrs) == 1 else attrs, strict=True)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if type in ("chunk_eval", "crf_decoding", "linear_chain_crf"):
            for slot, result in _tagging_results(type, _firsts(inputs), attrs or {}):
                if (out := _firsts(outputs).get(slot)) is not None:
                    self._store(out, result.detach() if stop_gradient else result)
        else:
            super().append_op(type, inputs, outputs, attrs, stop_gradient)

    def append_activation(
        self,
        input_var: Tensor,
        act: str | None = None,
        use_cudnn: bool | None = None,
        use_mkl_dnn: bool | None = None,
    ) -> Tensor:
        return activated(input_var, act)


def attach() -> None:
    """It cannot be in the class's body, since a helper makes its parameters with a `Layer`."""
    kind: Any = Layer
    kind._helper = functools.cached_property(lambda layer: LayerObjectHelper(layer.full_name()))  # noqa: SLF001
    kind._helper.__set_name__(Layer, "_helper")  # noqa: SLF001

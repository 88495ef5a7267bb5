"""Saving a model with its ops, so that it runs without its source."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.dispatch import dtype_of, shape_of, spec_of
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building
from imperative.core.program import Value
from imperative.core.symbols import declared_shape
from imperative.core.trees import leaves
from imperative.jit.capture import Model, capture
from imperative.jit.replay import Replay
from imperative.nn import Layer, Parameter
from imperative.ops.creation import to_tensor
from imperative.serialization import programs
from imperative.serialization.files import PathLike
from imperative.static.inputs import InputSpec, fits
from imperative.static.passes import REUSE_BUFFERS, optimized
from imperative.static.saving import read_model, state_of


def save(layer: Model, path: PathLike, input_spec: Sequence[Any] | None = None) -> None:
    """Trace a layer or function, and write PATH.json and PATH.pdiparams.

    `input_spec` has an `InputSpec`, a tensor or a plain value for each argument. After `to_static`
    it may be left out. A layer is traced for evaluation, and if that can be done for training too.
    """
    graphs = {"eval": capture(layer, input_spec, is_training=False, with_grad=True)}
    if isinstance(layer, Layer):
        with contextlib.suppress(Exception):  # it may need labels, say; loading will tell
            graph = capture(layer, input_spec, is_training=True, with_grad=True)
            graphs |= {} if programs.unsavable(graph.program) else {"train": graph}
    state = layer.state_dict() if isinstance(layer, Layer) else state_of(graphs["eval"].program)
    with building(None):
        programs.write(programs.SavedModel(graphs, state), path)


def _replay(graph: programs.Graph) -> Replay:
    keep = [leaf for leaf in leaves(graph.outputs) if isinstance(leaf, Value)]
    return Replay(optimized(graph.program, keep, [REUSE_BUFFERS]), graph.outputs)


class TranslatedLayer(Layer):
    """What `load` gives. It has the saved layer's state keys, and can be trained further.

    It takes the tensors that `input_spec` described, in order or by name.
    """

    def __init__(self, model: programs.SavedModel) -> None:
        super().__init__()
        self._take(model.graphs)
        self._input_spec = [
            InputSpec(declared_shape(value.spec.shape), value.spec.dtype, value.name)
            for value in model.graphs["eval"].program._inputs
        ]
        for key, tensor in model.state.items():
            if isinstance(tensor, Parameter):
                self.add_parameter(key, tensor)
            else:
                self.register_buffer(key, tensor)
        self.training = False

    def _take(self, graphs: dict[str, programs.Graph]) -> None:
        self._replays = {mode: _replay(graph) for mode, graph in graphs.items()}

    def __getstate__(self) -> dict[str, Any]:
        graphs = {mode: programs.Graph(x.program, x.outputs) for mode, x in self._replays.items()}
        return vars(self) | {"_replays": programs.encoded(graphs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take(programs.decoded(*state["_replays"]))

    def forward(self, *inputs: Any, **named: Any) -> Any:
        given = [leaf for leaf in leaves(inputs) if leaf is not None]
        names = [spec.name for spec in self._input_spec]
        if len(given) > len(names) or set(named) != set(names[len(given) :]):
            raise TypeError(f"the model takes {names}, got {len(given)} inputs and {list(named)}")
        given += [named[str(name)] for name in names[len(given) :]]
        tensors = [to_tensor(x) if isinstance(x, np.ndarray) else x for x in given]
        for x, spec in zip(tensors, self._input_spec, strict=True):
            if spec.dtype != dtype_of(x) or not fits(spec.shape, shape_of(x)):
                raise ValueError(f"the model was saved for {spec}, got {spec_of(x)}")
        if self.training and "train" not in self._replays:
            warn_at_caller("this model was saved for evaluation only, and runs as in that mode")
        return self._replays.get("train" if self.training else "eval", self._replays["eval"])(
            tensors
        )


def load(path: PathLike) -> TranslatedLayer:
    """A layer, in evaluation mode, from `save` or `static.save_inference_model`. No code is run."""
    with building(None):
        return TranslatedLayer(read_model(path))

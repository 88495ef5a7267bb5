"""Saving a model with its ops, so that it runs without its source."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import expect_hints
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building
from imperative.core.names import unique_name
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.trees import leaves
from imperative.ir.program import Value
from imperative.ir.run import Replay
from imperative.jit.branches import warn_of_branches
from imperative.jit.export import Model, capture
from imperative.nn import Layer, Parameter
from imperative.nn.layer.state_dicts import own_state
from imperative.ops.creation import to_tensor
from imperative.serialization import programs
from imperative.serialization.files import PathLike
from imperative.static.inputs import InputSpec, fits
from imperative.static.passes import FUSIONS, REUSE_BUFFERS, optimized
from imperative.static.saving import read_model

_ABSENT = object()


def save(
    layer: Model, path: PathLike, input_spec: Sequence[Any] | None = None, **hints: Any
) -> None:
    """Trace a layer or function, and write its program and weights, to run without its source.

    A layer is traced for evaluation, and if that can be done, for training too. Read the files with
    `jit.load` or with `inference.Config`.

    Args:
        layer: A layer, or a function of tensors.
        path: The files' prefix. They are `PATH.json` and `PATH.pdiparams`.
        input_spec: An `InputSpec`, a tensor or a plain value for each argument. A size of None may
            vary from call to call. After `to_static`, it may be left out.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     spec = paddle.static.InputSpec([None, 4])
    ...     paddle.jit.save(nn.Linear(4, 2), f"{folder}/net", input_spec=[spec])
    ...     sorted(os.listdir(folder))
    ['net.json', 'net.pdiparams']
    """
    expect_hints(hints, "combine_params", "skip_prune_program", "clip_extra")
    graphs = {"eval": capture(layer, input_spec, is_training=False, with_grad=True)}
    warn_of_branches(graphs["eval"].program, "the saved model runs", checks_guards=True)
    if isinstance(layer, Layer):
        with contextlib.suppress(Exception):  # it may need labels, say; loading will tell
            graph = capture(layer, input_spec, is_training=True, with_grad=True)
            graphs |= {} if programs.unsavable(graph.program) else {"train": graph}
    state = own_state(layer) if isinstance(layer, Layer) else graphs["eval"].program.state_dict()
    with building(None):
        programs.write(programs.SavedModel(graphs, state), path)


def _replay(graph: programs.Graph) -> Replay:
    keep = [leaf for leaf in leaves(graph.outputs) if isinstance(leaf, Value)]
    return Replay(optimized(graph.program, keep, [*FUSIONS, REUSE_BUFFERS]), graph.outputs)


def _matched(saved: Any, given: Any) -> Iterator[Any]:
    """The tensors within arguments, in the order of those that were traced. Plain values, which the
    trace has fixed, may be left out."""
    if given is _ABSENT and not any(isinstance(leaf, Value) for leaf in leaves(saved)):
        return
    if isinstance(saved, Value) and isinstance(given, Tensor | np.ndarray):
        yield given
    elif isinstance(saved, dict) and isinstance(given, dict) and given.keys() <= saved.keys():
        for key, part in saved.items():
            yield from _matched(part, given.get(key, _ABSENT))
    elif (
        isinstance(saved, list | tuple)
        and isinstance(given, list | tuple)
        and len(given) <= len(saved)
    ):
        for part, item in itertools.zip_longest(saved, given, fillvalue=_ABSENT):
            yield from _matched(part, item)
    elif type(saved) is not type(given) or isinstance(saved, dict | list | tuple) or saved != given:
        shown = "nothing" if given is _ABSENT else f"{given!r:.80}"
        raise TypeError(f"the model was saved for the argument {saved!r}, got {shown}")


class TranslatedLayer(Layer):
    """The layer that `jit.load` returns. It has the saved layer's state keys, and can be trained.

    It takes the arguments that `input_spec` described, or just their tensors, in order or by name.
    """

    _opened_for: Callable[[list[Shape]], dict[str, programs.Graph]] | None = None

    def __init__(self, model: programs.SavedModel) -> None:
        super().__init__()
        self._take(model.graphs)
        self._opened_for = model.opened_for
        for key, tensor in model.state.items():
            if isinstance(tensor, Parameter):
                self.add_parameter(key, tensor)
            else:
                self.register_buffer(key, tensor)
        for parameter in self.parameters():  # optimizers go by name, and others may have these
            parameter.name = unique_name(parameter.name)
        self.training = False

    def _take(self, graphs: dict[str, programs.Graph]) -> None:
        self._graphs = graphs
        distinct = {id(graph): graph for graph in graphs.values()}
        replays = {key: _replay(graph) for key, graph in distinct.items()}
        self._replays = {mode: replays[id(graph)] for mode, graph in graphs.items()}
        self._input_spec = [
            InputSpec(declared_shape(value.spec.shape), value.spec.dtype, value.name)
            for value in graphs["eval"].program.inputs
        ]

    def _expect_fit(self, tensors: list[Tensor]) -> None:
        pairs = list(zip(tensors, self._input_spec, strict=True))
        is_alike = all(x.dtype == spec.dtype and x.ndim == len(spec.shape) for x, spec in pairs)
        for x, spec in pairs:
            if spec.dtype != dtype_of(x) or not fits(spec.shape, shape_of(x)):
                if not (is_alike and self._opened_for):
                    raise ValueError(f"the model was saved for {spec}, got {spec_of(x)}")
                with building(None):
                    self._take(self._opened_for(list(map(shape_of, tensors))))
                return

    def __getstate__(self) -> dict[str, Any]:
        left_out = dict.fromkeys(["_replays", "_opened_for"])
        return vars(self) | left_out | {"_graphs": programs.encoded(self._graphs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take(programs.decoded(*state["_graphs"]))

    def _in_order(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        names, given = [str(spec.name) for spec in self._input_spec], [*inputs, *named.values()]
        is_flat = all(isinstance(x, Tensor | np.ndarray) for x in given)
        if is_flat and len(given) == len(names) and set(named) == set(names[len(inputs) :]):
            return [*inputs, *(named[name] for name in names[len(inputs) :])]
        if is_flat or self._graphs["eval"].arguments is None:
            raise TypeError(f"the model takes {names}, got {len(inputs)} inputs and {list(named)}")
        return list(_matched(self._graphs["eval"].arguments, (inputs, named)))

    def forward(self, *inputs: Any, **named: Any) -> Any:
        given = self._in_order(inputs, named)
        tensors = [to_tensor(x) if isinstance(x, np.ndarray) else x for x in given]
        self._expect_fit(tensors)
        if self.training and "train" not in self._replays:
            warn_at_caller("this model was saved for evaluation only, and runs as in that mode")
        return self._replays.get("train" if self.training else "eval", self._replays["eval"])(
            tensors
        )


def load(
    path: PathLike, *, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """Read a model that `jit.save` or `save_inference_model` wrote, here or in Paddle.

    It returns a layer in evaluation mode, which can be called or trained further. `path` is the
    files' prefix, or a folder that has files called `model_filename` and `params_filename`. Loading
    runs no code from the files.

    >>> import tempfile
    >>> net = nn.Linear(4, 1, weight_attr=nn.initializer.Constant(0.5))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     paddle.jit.save(net, f"{folder}/net", [paddle.static.InputSpec([None, 4])])
    ...     loaded = paddle.jit.load(f"{folder}/net")
    >>> loaded(paddle.ones([3, 4])).tolist()
    [[2.0], [2.0], [2.0]]
    """
    with building(None):
        return TranslatedLayer(read_model(path, model_filename, params_filename, True))

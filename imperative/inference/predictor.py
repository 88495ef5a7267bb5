"""Running a saved model on handles."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from imperative.core import devices, place
from imperative.core.arguments import integer
from imperative.core.modes import building, call_with_grad, eagerly
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.trees import leaves
from imperative.device.cuda import empty_cache
from imperative.inference import handles
from imperative.inference.config import Config
from imperative.ir.program import Value
from imperative.ops.transfer import on_device
from imperative.serialization.programs import Graph, SavedModel
from imperative.static.freezing import FrozenProgram
from imperative.static.inputs import fits
from kernels_cpu.runtime import pool, threads


def _handle(among: dict[str, handles.Tensor], name: str, kind: str) -> handles.Tensor:
    if name not in among:
        raise ValueError(f"the model has no {kind} {name!r}; it has {list(among)}")
    return among[name]


def _converted(value: Value, x: Tensor) -> Tensor:
    """Paddle's ops take int32 for int64, so scripts feed either."""
    dtype, wanted = dtype_of(x), value.spec.dtype
    is_narrower = dtype.kind == wanted.kind == "i" and dtype.itemsize < wanted.itemsize
    if not (dtype == wanted or is_narrower) or x.ndim != value.spec.ndim:
        raise _misfit(value, x)
    return on_device(x.astype(wanted) if is_narrower else x, devices.current())


def _misfit(value: Value, x: Tensor) -> ValueError:
    return ValueError(f"the input {value.name!r} must be {value.spec}, got {spec_of(x)}")


class _Model:
    """What a predictor shares with its clones."""

    def __init__(self, saved: SavedModel, precision: str | None) -> None:
        self._opened_for, self._precision = saved.opened_for, precision
        self.frozen = self._freeze(saved.graphs)

    def _freeze(self, graphs: dict[str, Graph]) -> FrozenProgram:
        program, outputs, _ = graphs["eval"]
        fetches = [x for x in leaves(outputs) if isinstance(x, Value)]
        return FrozenProgram(program, fetches, self._precision)

    def __call__(self, given: list[Tensor]) -> list[Tensor]:
        """Paddle does not hold inputs to their saved sizes, so its models may be opened further."""
        frozen = self.frozen
        inputs = list(map(_converted, frozen.inputs, given))
        declared = [declared_shape(value.spec.shape) for value in frozen.inputs]
        shapes = list(map(shape_of, inputs))
        if not all(fitting := list(map(fits, declared, shapes))):
            if self._opened_for is None:
                raise _misfit(frozen.inputs[i := fitting.index(False)], inputs[i])
            frozen = self.frozen = self._freeze(self._opened_for(shapes))
        return frozen(inputs)


class Predictor:
    """A model that is optimized for inference, with a handle for each input and output.

    Each thread needs its own, from `clone`.
    """

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"expected an inference.Config, got {type(config).__name__}")
        execution = config._execution  # noqa: SLF001
        self._device, self._threads = place.resolve(execution.place), execution.threads
        with devices.on(self._device), building(None):
            self._model = _Model(config._read(), execution.precision)  # noqa: SLF001
        self._feeds, self._fetches = self._model.frozen.inputs, self._model.frozen.outputs
        self._make_handles()

    def _make_handles(self) -> None:
        self._inputs, self._outputs = (
            {value.name: handles.Tensor(value, self._device) for value in values}
            for values in (self._feeds, self._fetches)
        )

    def get_input_names(self) -> list[str]:
        """The names of the inputs, in the order in which `run` takes a list of them."""
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        """The names of the outputs, in the order in which `run` returns a list of them."""
        return [value.name for value in self._fetches]

    def get_input_handle(self, name: str) -> handles.Tensor:
        """The handle into which to copy the input of this name, before `run`."""
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> handles.Tensor:
        """The handle in which each `run` leaves the output of this name."""
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run the model on a list with a tensor or array for each input, and return its outputs.

        Without a list, it reads the input handles, fills the output handles, and returns True.
        """
        if inputs is not None:
            if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
                got = len(inputs) if isinstance(inputs, list | tuple) else type(inputs).__name__
                raise ValueError(f"run takes a list for {self.get_input_names()}, got {got}")
            for handle, x in zip(self._inputs.values(), inputs, strict=True):
                is_array = isinstance(x, np.ndarray)
                (handle.copy_from_cpu if is_array else handle.share_external_data)(x)
        given = [handle._data() for handle in self._inputs.values()]
        with devices.on(self._device), threads.at_most(self._threads):
            results = eagerly(call_with_grad, False, self._model, given)
        for value, result in zip(self._fetches, results, strict=True):
            self._outputs[value.name].share_external_data(result)
        return True if inputs is None else results

    def clone(self, stream: None = None) -> Self:
        """A predictor with handles of its own, which shares this one's weights and graphs."""
        twin = copy.copy(self)
        twin._make_handles()  # noqa: SLF001
        return twin

    def clear_intermediate_tensor(self) -> None:
        """There is nothing to clear, since a run keeps only its outputs."""

    def try_shrink_memory(self) -> None:
        """Give the memory that is cached for later runs back to the system."""
        pool.POOL.release()
        if self._device != devices.CPU:
            empty_cache()


def create_predictor(config: Config) -> Predictor:
    """Load and optimize the model that `config` names, and return its `Predictor`.

    Loading runs no code from the files. Later changes to `config` have no effect.

    >>> import tempfile
    >>> net = nn.Linear(4, 1, weight_attr=nn.initializer.Constant(0.5))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     paddle.jit.save(net, f"{folder}/net", [paddle.static.InputSpec([None, 4])])
    ...     predictor = create_predictor(paddle.inference.Config(f"{folder}/net"))
    >>> predictor.run([np.ones([2, 4], "float32")])[0].tolist()
    [[2.0], [2.0]]
    """
    return Predictor(config)


class PredictorPool:
    """Predictors for `size` threads, which share one model."""

    def __init__(self, config: Config, size: int = 1) -> None:
        size, first = integer(size, "size", minimum=1), Predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        """The predictor for thread number `index`."""
        if not 0 <= index < len(self._predictors):
            raise IndexError(f"the pool has {len(self._predictors)} predictors, and no {index}")
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2 spelt it

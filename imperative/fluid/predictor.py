"""Paddle 1.8's names for `inference`, which scripts import from `fluid.core`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imperative.core.symbolic_sizes import declared_shape
from imperative.fluid.namespaces import LOD
from imperative.inference import Config, DataType, Predictor

AnalysisConfig = Config
PaddleDType = DataType


class PaddleBuf:
    """The elements of a `PaddleTensor`, as a flat copy of a list or an array."""

    def __init__(self, data: Any = ()) -> None:
        self.reset(data)

    def reset(self, data: Any) -> None:
        """Replace the elements with a flat copy of `data`."""
        self._array = np.array(data).ravel()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def empty(self) -> bool:
        """Whether there are no elements."""
        return not self._array.size

    def length(self) -> int:
        """The size in bytes, not in elements."""
        return self._array.nbytes

    def tolist(self, dtype: str | None = None) -> list[Any]:
        """The elements as a flat list, converted to `dtype` if that is given."""
        return np.asarray(self._array, dtype).tolist()  # type: ignore[no-any-return]

    float_data = int32_data = int64_data = tolist


class PaddleTensor:
    """A named array, which the predictor of `create_paddle_predictor` takes and returns.

    Make one from an array, or make an empty one and set its `name`, `shape`, `dtype` and `data`,
    which is a `PaddleBuf`. The array is always copied, and a predictor refuses any `lod`.
    """

    def __init__(
        self,
        data: NDArray[Any] | None = None,
        name: str = "",
        lod: Sequence[Any] = (),
        copy: bool = True,
    ) -> None:
        array = np.zeros(0, np.float32) if data is None else np.asarray(data)
        self.data, self.shape = PaddleBuf(array), list(array.shape)
        self.name, self.lod, self.dtype = name, list(lod), DataType[array.dtype.name.upper()]

    def as_ndarray(self) -> NDArray[Any]:
        """A copy of the values, as a NumPy array of this tensor's shape and dtype."""
        return np.array(self.data, self.dtype.name.lower()).reshape(self.shape)


class AnalysisPredictor(Predictor):
    """An `inference.Predictor` that runs on `PaddleTensor` objects, or else by `zero_copy_run`."""

    get_input_tensor, get_output_tensor = Predictor.get_input_handle, Predictor.get_output_handle

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        """Each input's declared shape by its name, with -1 for a size that may vary."""
        return {value.name: list(declared_shape(value.spec.shape)) for value in self._feeds}

    def zero_copy_run(self) -> bool:
        """Run on what was copied into the handles of `get_input_tensor`, and return True."""
        return bool(super().run())

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:  # type: ignore[override]
        """Run the model. Inputs go by their names if those are the model's, or else by position."""
        if any(x.lod for x in inputs):
            raise NotImplementedError(f"{LOD}.")
        names = self.get_input_names()
        if sorted(x.name for x in inputs) == sorted(names):
            inputs = sorted(inputs, key=lambda x: names.index(x.name))
        super().run([x.as_ndarray() for x in inputs])
        names = self.get_output_names()
        return [PaddleTensor(self.get_output_handle(name).copy_to_cpu(), name) for name in names]


def create_paddle_predictor(config: Config) -> AnalysisPredictor:
    """Load the model that an `AnalysisConfig` names, and return a predictor for it.

    The predictor's `run` takes a list of `PaddleTensor` objects and returns another. Today's form
    is `inference.create_predictor`.
    """
    return AnalysisPredictor(config)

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
    """The elements of a `PaddleTensor`, in a row."""

    def __init__(self, data: Any = ()) -> None:
        self.reset(data)

    def reset(self, data: Any) -> None:
        self._array = np.array(data).ravel()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def empty(self) -> bool:
        return not self._array.size

    def length(self) -> int:
        return self._array.nbytes

    def tolist(self, dtype: str | None = None) -> list[Any]:
        return np.asarray(self._array, dtype).tolist()  # type: ignore[no-any-return]

    float_data = int32_data = int64_data = tolist


class PaddleTensor:
    """An array for `AnalysisPredictor.run`. Scripts also fill in an empty one's attributes."""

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
        return np.array(self.data, self.dtype.name.lower()).reshape(self.shape)


class AnalysisPredictor(Predictor):
    """It runs on `PaddleTensor`s, or with `zero_copy_run` on handles."""

    get_input_tensor, get_output_tensor = Predictor.get_input_handle, Predictor.get_output_handle

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {value.name: list(declared_shape(value.spec.shape)) for value in self._feeds}

    def zero_copy_run(self) -> bool:
        return bool(super().run())

    def run(self, inputs: Sequence[PaddleTensor]) -> list[PaddleTensor]:  # type: ignore[override]
        """Inputs go by their names if those are the model's, and otherwise by position."""
        if any(x.lod for x in inputs):
            raise NotImplementedError(f"{LOD}.")
        names = self.get_input_names()
        if sorted(x.name for x in inputs) == sorted(names):
            inputs = sorted(inputs, key=lambda x: names.index(x.name))
        super().run([x.as_ndarray() for x in inputs])
        names = self.get_output_names()
        return [PaddleTensor(self.get_output_handle(name).copy_to_cpu(), name) for name in names]


def create_paddle_predictor(config: Config) -> AnalysisPredictor:
    """Load the model that an `AnalysisConfig` names."""
    return AnalysisPredictor(config)

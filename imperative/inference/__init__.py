"""Serving a saved model, with Paddle's deployment API.

A `Config` names the files that `jit.save` wrote, `create_predictor` loads and optimizes them, and
`Predictor.run` computes the outputs.
"""

from imperative._version import __version__
from imperative.core.errors import not_offered
from imperative.inference.config import Config, PlaceType, PrecisionType
from imperative.inference.handles import DataType, Tensor, get_num_bytes_of_data_type
from imperative.inference.predictor import Predictor, PredictorPool, create_predictor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]
__getattr__ = not_offered(__name__)


def get_version() -> str:
    """This package's version, as a line of text for a log."""
    return f"version: {__version__}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, which mean that there is no TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version

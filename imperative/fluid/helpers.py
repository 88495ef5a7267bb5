"""Small things that scripts import, each from a module of its own in Paddle."""

from contextlib import contextmanager as signature_safe_contextmanager

from imperative.fluid.custom_layers import LayerHelper
from imperative.fluid.metric_classes import (
    Accuracy,
    Auc,
    ChunkEvaluator,
    CompositeMetric,
    EditDistance,
    MetricBase,
    Precision,
    Recall,
    WeightedAverage,
)
from imperative.fluid.namespaces import missing
from imperative.fluid.profiling import (
    cuda_profiler,
    profiler,
    reset_profiler,
    start_profiler,
    stop_profiler,
)
from imperative.nn.parameter import ParamAttr

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "EditDistance",
    "LayerHelper",
    "MetricBase",
    "ParamAttr",
    "Precision",
    "Recall",
    "WeightedAverage",
    "cuda_profiler",
    "profiler",
    "reset_profiler",
    "signature_safe_contextmanager",
    "start_profiler",
    "stop_profiler",
]
__getattr__ = missing(__name__)

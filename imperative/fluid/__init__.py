"""Paddle's retired API: old spellings and old defaults, over the same ops. See docs/fluid.md."""

from imperative.fluid import (
    backward,
    clip,
    contrib,
    core,
    dygraph,
    executor,
    framework,
    helpers,
    imperative,
    initializer,
    io,
    layers,
    nets,
    optimizer,
    reader,
    regularizer,
    unique_name,
)
from imperative.fluid.backward import gradients
from imperative.fluid.core import CPUPlace, CUDAPlace, LoDTensor, create_lod_tensor
from imperative.fluid.core import LoDTensor as Tensor
from imperative.fluid.dygraph import (
    BatchNorm,
    Conv2D,
    Conv2DTranspose,
    Embedding,
    GroupNorm,
    Layer,
    LayerNorm,
    Linear,
    Pool2D,
    PRelu,
    disable_dygraph,
    enable_dygraph,
    load_dygraph,
    save_dygraph,
)
from imperative.fluid.executor import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Executor,
    ParallelExecutor,
    Scope,
    global_scope,
    memory_optimize,
    scope_guard,
)
from imperative.fluid.framework import (
    Program,
    Variable,
    cpu_places,
    cuda_places,
    default_main_program,
    default_startup_program,
    get_flags,
    in_dygraph_mode,
    is_compiled_with_cuda,
    name_scope,
    program_guard,
    require_version,
    set_flags,
)
from imperative.fluid.helpers import ParamAttr
from imperative.fluid.io import load, load_program_state, save, set_program_state
from imperative.fluid.layers.parameters import appended_embedding as embedding
from imperative.fluid.layers.shaping import appended_one_hot as one_hot
from imperative.fluid.layers.variables import checked_data as data
from imperative.fluid.namespaces import also_at as _also_at
from imperative.fluid.namespaces import missing as _missing
from imperative.fluid.reader import DataFeeder

__all__ = [
    "BatchNorm",
    "BuildStrategy",
    "CPUPlace",
    "CUDAPlace",
    "CompiledProgram",
    "Conv2D",
    "Conv2DTranspose",
    "DataFeeder",
    "Embedding",
    "ExecutionStrategy",
    "Executor",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "LoDTensor",
    "PRelu",
    "ParallelExecutor",
    "ParamAttr",
    "Pool2D",
    "Program",
    "Scope",
    "Tensor",
    "Variable",
    "backward",
    "clip",
    "contrib",
    "core",
    "cpu_places",
    "create_lod_tensor",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "disable_dygraph",
    "dygraph",
    "embedding",
    "enable_dygraph",
    "executor",
    "framework",
    "get_flags",
    "global_scope",
    "gradients",
    "imperative",
    "in_dygraph_mode",
    "initializer",
    "io",
    "is_compiled_with_cuda",
    "layers",
    "load",
    "load_dygraph",
    "load_program_state",
    "memory_optimize",
    "name_scope",
    "nets",
    "one_hot",
    "optimizer",
    "program_guard",
    "reader",
    "regularizer",
    "require_version",
    "save",
    "save_dygraph",
    "scope_guard",
    "set_flags",
    "set_program_state",
    "unique_name",
]
__getattr__ = _missing(__name__)

_PATHS = {
    executor: ["compiler", "parallel_executor"],
    reader: ["data_feeder"],
    helpers: ["average", "layer_helper", "metrics", "param_attr", "profiler", "wrapped_decorator"],
}
for _module, _names in _PATHS.items():
    _also_at(_module.__name__, *(f"{__name__}.{name}" for name in _names))

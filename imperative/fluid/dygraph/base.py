"""Entering eager mode, and its tensors and checkpoints."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from imperative import autograd
from imperative.core.modes import Context, GradMode, no_grad
from imperative.core.tensor import Tensor
from imperative.fluid.mode import disable_dygraph, enable_dygraph, guard
from imperative.fluid.mode import in_dygraph_mode as enabled
from imperative.fluid.namespaces import missing
from imperative.nn import Parameter
from imperative.ops.creation import to_tensor
from imperative.serialization import checkpoints, loading, model_files
from imperative.serialization.files import PathLike, as_path

__all__ = [
    "BackwardStrategy",
    "disable_dygraph",
    "enable_dygraph",
    "enabled",
    "grad",
    "guard",
    "load_dygraph",
    "no_grad",
    "save_dygraph",
    "to_variable",
]
__getattr__ = missing(__name__)


@dataclasses.dataclass
class BackwardStrategy:
    """Settings that a script may pass to `backward`, and that have no effect.

    In Paddle, `sort_sum_gradient` fixed the order in which gradients add up. Here it is always
    fixed.
    """

    sort_sum_gradient: bool = False


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    backward_strategy: BackwardStrategy | None = None,
) -> list[Any]:
    """The gradients of `outputs` with respect to each of `inputs`, in a list: `paddle.grad`.

    It takes that function's arguments, and `backward_strategy`, which has no effect.
    """
    how = retain_graph, create_graph, only_inputs, allow_unused
    return autograd.grad(outputs, inputs, grad_outputs, *how, no_grad_vars)


def _switch_tracer_mode_guard_(is_train: bool = True) -> Context:
    """What `no_grad` was made of, and scripts used while that was only a decorator."""
    return GradMode(is_train)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Tensor:
    """Copy an array, a list or a number into a tensor: today's `to_tensor`.

    A tensor is returned as it is, and a scalar gets the shape `[1]`. `zero_copy` has no effect.
    """
    if isinstance(value, Tensor):
        return value
    x = to_tensor(value if isinstance(value, list | tuple | float) else np.asarray(value))
    x = x if x.ndim else x.reshape([1]).clone()
    if name is not None:
        x.name = name
    return x


def save_dygraph(state_dict: Mapping[str, Any], model_path: PathLike) -> None:
    """Save a layer's state dict as `model_path + ".pdparams"`, or an optimizer's with `".pdopt"`.

    The dict's contents tell which it is. Today's form is `paddle.save`, which adds no suffix.
    """
    has_weights = any(isinstance(x, Parameter) for x in state_dict.values())
    is_optimizers = not has_weights and all(
        key.endswith(("_0", "global_step", "LR_Scheduler", "_with_state")) for key in state_dict
    )
    checkpoints.save(state_dict, as_path(model_path, ".pdopt" if is_optimizers else ".pdparams"))


def save_persistables(model_dict: Mapping[str, Any], dirname: PathLike = "save_dir") -> None:
    """Save a state dict in the folder `dirname`. This is Paddle 1.5's form of `save_dygraph`."""
    save_dygraph(model_dict, Path(dirname, "model"))


def load_persistables(dirname: PathLike = "save_dir") -> tuple[Any, Any]:
    """Load a folder from `save_persistables`, here or in Paddle 1.5, as `load_dygraph` does."""
    return load_dygraph(Path(dirname, "model") if any(Path(dirname).glob("model.pd*")) else dirname)


def load_dygraph(model_path: PathLike, keep_name_table: bool = False) -> tuple[Any, Any]:
    """Load what `save_dygraph` wrote, as a pair of the layer's state dict and the optimizer's.

    They hold the arrays in `model_path + ".pdparams"` and `".pdopt"`, and one whose file is missing
    is None. The path may also be that of a saved model, or of a folder with a file for each
    variable. With `keep_name_table`, one more entry gives the parameter's name for each key.
    """
    prefix = os.fspath(model_path).removesuffix(".pdparams").removesuffix(".pdopt")
    paths = [Path(prefix + suffix).expanduser() for suffix in (".pdparams", ".pdopt")]
    if not any(path.exists() for path in paths):
        if not (Path(prefix).is_dir() or model_files.find(prefix)):
            raise FileNotFoundError(f"there is neither {paths[0]} nor {paths[1]}")
        return loading.load(prefix, return_numpy=True), None
    weights, moments = (loading.load(x, return_numpy=True) if x.exists() else None for x in paths)
    if keep_name_table and weights is not None:
        tensors = loading.load(paths[0]).items()
        names = {key: x.name for key, x in tensors if isinstance(x, Tensor)}
        weights["StructuredToParameterName@@"] = names
    return weights, moments

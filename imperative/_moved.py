"""Opening the pickles of earlier releases, which name modules and attributes that have moved.

A pickle may name any public function or class, and any op. So when one moves, add it here.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from imperative import methods  # noqa: F401 - it gives Tensor its methods
from imperative.core.tensor import Tensor
from imperative.ir.program import Program
from imperative.nn.functional import attention, features
from imperative.nn.layer import hooks, layers, state_dicts
from imperative.ops import inplace
from imperative.serialization import checkpoints, loading

# Each module that is gone, and those that have its names now.
_MODULES = {
    "autograd.gradients": "autograd.api",
    "autograd.lazy": "autograd.grad_graph",
    "autograd.symbolic": "autograd.api autograd.engine",
    "core.drawing": "ir.drawing",
    "core.graph": "core.grad_node",
    "core.methods": "methods",
    "core.one_element": "fluid.dialect",
    "core.plan": "ir.plan",
    "core.program": "ir.program core.schema",
    "core.replicas": "comm.sync",
    "core.scope": "ir.scope",
    "core.source": "core.errors",
    "core.symbols": "core.symbolic_sizes",
    "core.variable": "ir.static_builder",
    "core.world": "comm.world",
    "fluid.layers.more_classes": "fluid.dygraph",
    "fluid.layers.more_parameters": "fluid.layers",
    "fluid.optimizer.kept": "fluid.optimizer.standard",
    "hapi.team": "hapi.data_parallel",
    "jit.replay": "ir.run",
    "ops.derived": "core.dtypes ops.arithmetic ops.linalg ops.logic ops.ordering ops.rearranging "
    "ops.unary",
    "ops.normalization": "ops.batch_norm",
    "ops.norms": "ops.linalg ops.reduction",
    "ops.resampling": "ops.interpolate",
    "ops.sample_norm": "ops.group_norm",
    "ops.sampling": "ops.random",
    "ops.shared_normalization": "ops.sync_batch_norm",
    "ops.sharing": "ops.dlpack",
    "ops.transposed_convolution": "ops.convolution",
    "ops.updates": "ops.optimizers",
    "serialization.op_forms": "core.schema",
    "vision.transforms.pillow_based": "vision.transforms",
}
_NAMES = {
    "OpMethods": "TensorMethods",
    "Team": "RankSync",
    "_trust": "check_schema",
    "check": "check_schema",
}


class _Forwarder:
    """Makes one of those modules when it is imported."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_moved = name.startswith("imperative.") and name.partition(".")[2] in _MODULES
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        names: dict[str, Any] = {}
        for home in _MODULES[module.__name__.partition(".")[2]].split():
            names |= vars(importlib.import_module(f"imperative.{home}"))
        names |= {old: names[new] for old, new in _NAMES.items() if new in names}
        vars(module).update({key: x for key, x in names.items() if not key.startswith("__")})


def _restore_program(program: Program, state: dict[str, Any]) -> None:
    """d8dccfc had underscores before the fields, and flags in place of a dialect."""
    fields = vars(Program())
    vars(program).update(fields, **{k[1:] if k[1:] in fields else k: x for k, x in state.items()})
    vars(program).pop("_check_op", None)
    is_fluid = vars(program).pop("_is_fluid", False)
    for value in program.values.values():
        if not (is_checked := vars(value).pop("is_checked", True)) or is_fluid:
            dialects = importlib.import_module("imperative.fluid.dialect")  # as late as may be
            value.dialect = dialects.FluidDialect(checks_feeds=is_checked)


sys.meta_path.append(_Forwarder())
Program.__setstate__ = _restore_program  # type: ignore[attr-defined]
vars(features)["scaled_dot_product_attention"] = attention.scaled_dot_product_attention
vars(layers).update(_Keys=vars(state_dicts)["_Keys"], _WithKeywords=vars(hooks)["_WithKeywords"])
vars(checkpoints)["load"] = loading.load
for _name in "add", "subtract", "multiply", "divide", "scale", "clip", "masked_fill", "floor":
    setattr(inplace, f"{_name}_", getattr(Tensor, f"{_name}_"))
for _name in "normal_", "set_value", "uniform_":
    setattr(inplace, _name, getattr(Tensor, _name))

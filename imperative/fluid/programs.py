"""The members that fluid's programs, blocks and variables have beyond those of today's."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from imperative.core import dtypes
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import Context, building, no_grad
from imperative.core.names import unique_name
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of, wrap
from imperative.core.trees import leaves
from imperative.fluid.custom_layers import LayerHelper
from imperative.fluid.layers import variables
from imperative.fluid.layers.parameters import create_parameter
from imperative.ir.lookup import Named, find
from imperative.ir.program import BACKWARD, OPTIMIZE, Program
from imperative.ir.scope import ScopedPlaceholder
from imperative.ir.static_builder import (
    StaticBuilder,
    Variable,
    default_main_program,
    default_startup_program,
)
from imperative.nn.parameter import ParamAttr
from imperative.static.passes import pruned


def _building(program: Program) -> Context:
    """The default program may be in the middle of a branch or loop."""
    if program is default_main_program():
        return contextlib.nullcontext()
    return building(StaticBuilder(program, default_startup_program()))


def _state(program: Program, name: str, spec: Spec) -> Tensor:
    """With no first value: some program, a file or the script is to put one into the scope."""
    state = wrap(ScopedPlaceholder(spec))  # type: ignore[arg-type]
    state.name, state.persistable = name, True
    if spec.shape != (0,):
        StaticBuilder(program).capture(state)
    return state


@contextlib.contextmanager
def _in_role(program: Program, role: str) -> Iterator[None]:
    """A clone for testing has none of the ops that are appended in this block."""
    first = len(program.ops)
    with no_grad():
        yield
    for operation in program.ops[first:]:
        operation.role = role


class _Members:
    """They become those of `Program`, which is also its own only block."""

    idx, parent_idx = 0, -1
    program = desc = property(lambda self: self, doc="The program itself, which is its only block.")

    def create_var(
        self: Any,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: DTypeLike = "float32",
        persistable: bool = False,
        stop_gradient: bool = False,
        lod_level: int = 0,
        type: object = None,
    ) -> Tensor:
        """Add a variable to the program, or return the one that already has this name.

        With a `shape` it is an input to feed, and without one it is empty, for an op to write to. A
        `persistable` variable is state, whose first value must come from a file, another program or
        the scope. This method is fluid's, and exists once `fluid` has been imported.
        """
        if name in self.values:
            return self.var(name)  # type: ignore[no-any-return]
        name = name or unique_name("_generated_var")
        if persistable:
            return _state(self, name, Spec(tuple(shape or [0]), dtypes.resolve(dtype)))  # type: ignore[arg-type]
        with _building(self):
            if shape is None:
                return variables.create_tensor(dtype, name)
            return variables.data(name, shape, False, dtype, lod_level)

    def create_parameter(
        self: Any, shape: Sequence[int], dtype: DTypeLike, **settings: Any
    ) -> Tensor:
        """Add a parameter to the program. `settings` are the arguments of a `ParamAttr`."""
        with _building(self):
            return create_parameter(shape, dtype, attr=ParamAttr(**settings))  # type: ignore[no-any-return]

    def _clone_variable(self: Any, var: Tensor, force_persistable: bool = True) -> Tensor:
        """Another program's state, or state of the same name as its variable."""
        if not isinstance(var, Variable):
            StaticBuilder(self).capture(var)
            return var
        if "_as_state" not in vars(var):
            vars(var)["_as_state"] = _state(self, var.name, Spec(shape_of(var), dtype_of(var)))
        return vars(var)["_as_state"]  # type: ignore[no-any-return]

    def append_op(
        self: Any,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> None:
        """Add the Paddle op called `type`, whose slots `inputs` and `outputs` map to variables.

        It takes any op without blocks that an imported Paddle model may have, with its `attrs`.
        """
        with _building(self):
            LayerHelper(type).append_op(type, inputs, outputs, attrs, stop_gradient)

    def iter_parameters(self: Any) -> Iterator[Tensor]:
        """An iterator over `all_parameters()`."""
        yield from self.all_parameters()

    _var_recursive = Program.var

    def _prune(self: Any, targets: Named | Sequence[Named]) -> Program:
        """A copy with only the ops that `targets` need, and so with no other updates."""
        keep = [self.latest(find(self, target, "keep")) for target in leaves(targets)]
        twin, needed = self.clone(), self.slice_for(keep)[0]
        made = {value for operation in needed for value in operation.makes()}
        twin.updates = {source: end for source, end in self.updates.items() if end in made}
        return pruned(twin, keep)

    def _inference_optimize(self: Any, prune_read_op: bool = True) -> Program:
        return self.clone(for_test=True)  # type: ignore[no-any-return]

    def _optimized_guard(self: Any, param_and_grads: Sequence[Named]) -> Context:
        return _in_role(self, OPTIMIZE)

    def _lr_schedule_guard(self: Any, is_with_opt: bool = False) -> Context:
        return _in_role(self, OPTIMIZE)

    def _backward_role_guard(self: Any) -> Context:
        return _in_role(self, BACKWARD)


class _Description:
    """Fluid's description of a variable, with the methods `name()`, `shape()` and `dtype()`."""

    def __init__(self, variable: Tensor) -> None:
        self._variable = variable

    def name(self) -> str:
        return self._variable.name

    def shape(self) -> list[int]:
        return list(self._variable.shape)

    def dtype(self) -> Any:
        return self._variable.dtype

    def set_shape(self, shape: Sequence[int]) -> None:
        """Scripts hide a size from Paddle's checks. Ours accept a known size wherever -1 fits."""
        own = self.shape()
        if len(shape) != len(own) or any(n not in (-1, m) for n, m in zip(shape, own, strict=True)):
            raise ValueError(f"{self.name()} has shape {own}. For {list(shape)}, use reshape")


def attach() -> None:
    tensor: Any = Tensor
    tensor.desc, tensor.lod_level = property(_Description), 0
    for name, member in vars(_Members).items():
        if not name.startswith("__"):
            setattr(Program, name, member)

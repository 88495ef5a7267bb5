"""Running tensor code for a list of its ops, from which formulas are made."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imperative.core import instrumentation
from imperative.core.dispatch import Inputs, RunOp, builder_for, decomposed
from imperative.core.errors import is_users, user_location
from imperative.core.modes import building, changed, eagerly, modes
from imperative.core.op import Op, Spec
from imperative.core.tensor import Placeholder, Tensor, dtype_of, shape_of, wrap
from imperative.core.trees import leaves, map_leaves
from imperative.core.views import Detach
from imperative.ops.formula_plans import Entry, Plan, plan_for, refusal, unfusable
from kernels_cpu.formula import EXPRESSIONS, REDUCTIONS

_KEPT = "uses a tensor that the function kept; return it instead"


class _Recorded(Placeholder):
    """What a tensor holds while it is recorded."""

    position: int

    def resolve(self, tensor: Tensor) -> Tensor:
        what = "reads a tensor's value; use `where` in place of `if`"
        raise self.builder.refusal(what if self.builder.is_open else _KEPT)


class _Slot:
    """A leaf of what a function returns: one of its plan's results."""

    def __init__(self, number: int) -> None:
        self.number = number


class Recording(NamedTuple):
    plan: Plan
    result: Any

    def is_plain(self, kinds: tuple[type, ...]) -> bool:
        """Whether all that it returns besides tensors is of these types."""
        return all(type(x) in (_Slot, *kinds) for x in leaves(self.result))

    def run(self, inputs: Sequence[Tensor], before: Callable[..., None] | None = None) -> Any:
        made = self.plan.run(inputs, before)
        if type(self.result) is _Slot:
            return made[0]
        return map_leaves(lambda x: made[x.number] if type(x) is _Slot else x, self.result)


def _is_its_parts(op: type[Op]) -> bool:
    """A user's gradient rule need not be that of the parts, and a transfer's part only copies."""
    is_basic = op.kernel in EXPRESSIONS or op.kernel in REDUCTIONS
    is_more = op.name == "transfer" or (op.rules and is_users(op.__module__))
    return op.decompose is not None and not is_basic and not is_more


class Recorder:
    """A builder. If it `is_strict`, an op that would need a kernel of its own is an error."""

    is_static = is_eager = True  # there are no values, but the code need not know
    is_in_trace, layers = False, ()

    def __init__(self, name: str, is_strict: bool = False) -> None:
        self._name, self._is_strict, self.is_open = name, is_strict, True
        self.outer, self._has_grad = modes.builder, modes.grad
        self.is_repeatable = True  # the same ops would do for other values
        self._has_alternative = False
        self._entries: list[Entry] = []
        self._positions: dict[int, int] = {}  # of the inputs, by their ids
        self.inputs: list[Tensor] = []

    def refusal(self, what: str) -> TypeError:
        return refusal(self._name, user_location(), what)

    def _tensor(self, entry: Entry) -> Tensor:
        data: Any = _Recorded(entry.spec, self)
        data.position = len(self._entries)
        self._entries.append(entry)
        return wrap(data)

    def stand_in(self, spec: Spec) -> Tensor:
        """For the next input."""
        return self._tensor(Entry(spec))

    def _position_of(self, x: Tensor) -> int:
        if isinstance(data := x._data, _Recorded):
            if data.builder is not self or not self.is_open:
                raise data.builder.refusal(_KEPT)
            return data.position
        if id(x) not in self._positions:
            self.is_repeatable &= not isinstance(data, Placeholder)
            self._positions[id(x)] = len(self._entries)
            self._entries.append(Entry(Spec(shape_of(x), dtype_of(x))))
            self.inputs.append(x)
        return self._positions[id(x)]

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        if op.kernel == "fused" or (self._is_strict and _is_its_parts(op)):
            return decomposed(op, inputs, attributes)
        if self._is_strict and modes.grad and not self._has_grad:
            raise self.refusal("turns gradients on under no_grad; do that outside")
        location = user_location() if self._is_strict else None
        is_draw = op.writes == (op.host_input,)
        if (op.writes and not is_draw) or op.is_opaque or any(x is None for x in inputs):
            raise unfusable(self._name, location, op)
        operands = tuple([self._position_of(x) for x in inputs])  # type: ignore[arg-type]
        spec = eagerly(op.infer, *[self._entries[i].spec for i in operands], **attributes)
        if type(spec) is not Spec:
            raise unfusable(self._name, location, op)
        out = self._tensor(Entry(spec, op, operands, tuple(attributes.items()), location))
        if self._has_grad and not modes.grad:
            out = self._tensor(Entry(spec, Detach, (len(self._entries) - 1,)))
        return (out,)

    def record(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Recording:
        try:
            with building(self), changed(modes, "dialect", None):
                result = function(*args, **kwargs)
            wanted = tuple([self._position_of(x) for x in leaves(result) if isinstance(x, Tensor)])
        finally:
            self.is_open = False
        if self._has_alternative and getattr(builder_for(*self.inputs), "is_static", False):
            raise self.refusal("has dropout, which a clone for testing would keep; call it outside")
        numbers = iter(range(len(wanted)))
        tree = map_leaves(lambda x: _Slot(next(numbers)) if isinstance(x, Tensor) else x, result)
        return Recording(plan_for(self._name, self._is_strict, self._entries, wanted), tree)

    # The rest of what code may ask of a builder

    def assume(self, *comparison: Any) -> None:
        if self.outer is not None:
            self.outer.assume(*comparison)

    def graph_break(self, what: str, seen: Any = None) -> None:
        self.is_repeatable = False
        if self.outer is not None:
            self.outer.graph_break(what, seen)

    def inside(self, layer: Any) -> Any:
        return (self.outer or instrumentation).inside(layer)

    def train_or_test(self, training: Callable[[], Tensor], testing: Any) -> Tensor:
        self._has_alternative = True
        return training()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("on_", "follows_", "closes_")):
            raise AttributeError(name)
        raise self.refusal(
            "does more than compute tensors: a formula cannot keep one in a layer, take or stop a "
            "gradient, add a hook or call a PyLayer. Do that outside."
        )

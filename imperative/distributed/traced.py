"""Averaging gradients within a traced step.

One op after the backward pass makes the very exchanges of an eager pass, so a rank that replays
keeps in step with one that is tracing, as for a short last batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imperative.autograd.engine import BackwardPass, deposit, gradient_builder
from imperative.core import devices
from imperative.core.dispatch import apply_all
from imperative.core.modes import call_with_grad, eagerly
from imperative.core.op import Op, Spec
from imperative.core.tensor import Tensor, is_statistic
from imperative.distributed.averaging import Averaged, AveragingPass, Member, exchanged_spec


@dataclass(eq=False)
class _Exchange:
    """Each tensor is a parameter, which stands for its gradient, or a running statistic."""

    replicas: Sequence[Averaged]
    given: list[Tensor]  # by this rank
    wanted: list[Tensor]
    received: set[Tensor] | None = None  # when it was traced

    def __repr__(self) -> str:
        return " and ".join(map(str, self.replicas))


class _OnArrays(AveragingPass):
    def __init__(self, exchange: _Exchange, arrays: Sequence[Any]) -> None:
        replicas = exchange.replicas
        super().__init__(replicas, any(x.has_changed(x.layer.parameters()) for x in replicas))
        self._given, self._wanted = (
            dict(zip(exchange.given, arrays, strict=True)),
            {*exchange.wanted},
        )
        self.means: dict[Tensor, Any] = {}

    def offer(self, member: Member) -> tuple[Any, bool]:
        if member.tensor not in self._wanted:
            return member.offer()
        return self._given.get(member.tensor), member.tensor in self._given

    def take(self, member: Member, mean: Any) -> None:
        if member.tensor not in self._wanted:
            member.take(mean)
        else:
            self.means[member.tensor] = devices.moved(mean, member.tensor._data.device)


class AverageGradients(Op):
    """A parameter for which no rank has a gradient gets zeros."""

    is_opaque = True

    def infer(*arrays: Spec, of: _Exchange) -> tuple[Spec, ...]:
        return tuple(map(exchanged_spec, of.wanted))

    def compute(*arrays: Any, of: _Exchange) -> tuple[Any, ...]:
        averaging = _OnArrays(of, arrays)
        eagerly(averaging.exchange)
        if of.received is None:
            of.received = set(averaging.means)
        if new := [x.name for x in averaging.means if x not in of.received]:
            raise RuntimeError(
                f"another rank now has a gradient for {new[0]}, and none had when this step was "
                "traced. Use each parameter in the first step, or run the step eagerly."
            )
        return tuple(
            averaging.means[x] if x in averaging.means else _zeros_for(x) for x in of.wanted
        )


def _zeros_for(x: Tensor) -> Any:
    kernels = devices.kernels_of(x._data)
    return kernels.cast(kernels.full_like(x._data, value=0), dtype=exchanged_spec(x).dtype)


def trace_pass(replicas: Sequence[Averaged], backward: BackwardPass, retain_graph: bool) -> None:
    for node, grad in backward.run(retain_graph).items():
        deposit(node, grad)
    tracer, grads, moved = backward.builder, dict[Tensor, Any](), []
    for x in (x for replica in replicas for x in replica.layer.parameters()):
        if is_statistic(x):
            moved += [x] if tracer.captured(x) in tracer.program.updates else []
        elif node := x._source():
            gradient_builder("averages a gradient", node)
            grads[x] = node.grad
    given = {x: grad for x, grad in grads.items() if grad is not None} | {x: x for x in moved}
    exchange = _Exchange(replicas, list(given), [*grads, *moved])
    operands = AverageGradients, tuple(given.values()), {"of": exchange}
    means = call_with_grad(False, apply_all, *operands)
    tracer.kept.append(tracer.value_of(means[0]))
    for x, mean in zip(exchange.wanted, means, strict=True):
        if x not in grads:
            x.set_value(mean)
        elif x in (exchange.received or ()):
            x._node.grad, x._node.is_averaged = mean, True  # type: ignore[union-attr]

"""The static side of a check: a program, its backward pass, and runs that keep every value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from imperative.autograd.api import differentiate
from imperative.core import devices
from imperative.core.dtypes import is_inexact
from imperative.core.modes import no_grad
from imperative.core.symbolic_sizes import Sizes
from imperative.core.tensor import Tensor, resolved, spec_of, wrap
from imperative.ir.interpreter import interpret
from imperative.ir.plan import Plan, Step
from imperative.ir.program import Program, Value
from imperative.ir.static_builder import StaticBuilder
from imperative.verify.eager import EagerRun, same_draws


@dataclass
class StaticRun:
    sizes: Sizes
    steps: list[Step] = field(default_factory=list)
    values: dict[Value, Tensor] = field(default_factory=dict)  # as they were when they were made
    ends: dict[Value, Tensor] = field(default_factory=dict)  # as they are when the run is over
    error: Exception | None = None


def run_program(program: Program, sources: dict[Value, Tensor]) -> StaticRun:
    """Gets as far as it can, on copies of the sources."""
    plan = Plan(program, {value: spec_of(x) for value, x in sources.items()}, is_lenient=True)
    run = StaticRun(plan.sizes)
    try:
        with same_draws(), no_grad():
            arrays = {value: x.clone()._data for value, x in sources.items()}
            for operation, attributes, _, results in interpret(plan, arrays):
                run.steps.append((operation, attributes))
                copies = map(wrap, map(devices.copied, results))
                run.values.update(zip(operation.outputs, copies, strict=True))
            run.ends = {value: wrap(array) for value, array in arrays.items() if value}
    except Exception as error:
        run.error = error
    run.values = run.ends | run.values
    return run


class Subject:
    """The program under test. One that the user gave has no `trace`, and no `outputs` as yet."""

    def __init__(self, forward: Program, trace: EagerRun | None = None) -> None:
        self.forward, self.trace = forward, trace
        self.outputs = trace.output_values if trace else None
        self.whole = forward  # until the backward pass is appended
        self.grads: dict[Value, Value] = {}
        self._weights: dict[int, Value] = {}  # the input that weights each float output

    def append_backward(self) -> None:
        whole, outputs = self.forward.clone(), self.outputs or []
        targets = [value for value in whole.inputs if is_inexact(value.spec.dtype)]
        targets += [value for value, x in whole.state.items() if not x.stop_gradient]
        for i, out in enumerate(outputs):
            if is_inexact(out.spec.dtype):
                self._weights[i] = whole.new_value("weights", out.spec)
        whole.inputs += self._weights.values()
        builder = StaticBuilder(whole)
        seeds = [(outputs[i], builder.variable(value)) for i, value in self._weights.items()]
        grads = differentiate(whole, seeds, targets)
        self.whole, self.grads = whole, {v: builder.value_of(grad) for v, grad in grads.items()}

    def sources(
        self, inputs: Sequence[Tensor], weights: Sequence[Tensor | None] = ()
    ) -> dict[Value, Tensor]:
        sources = dict(zip(self.forward.inputs, inputs, strict=True))
        sources |= {value: resolved(x) for value, x in self.forward.state.items()}
        return sources | {self._weights[i]: w for i, w in enumerate(weights) if w is not None}

    def results(self) -> list[Value]:
        """What a user would fetch."""
        trained = [value for value in self.forward.sources() if value in self.grads]
        return [*(self.outputs or ()), *[self.grads[value] for value in trained]]

"""Warning that an exported model took a branch which other sizes would not take.

Each comparison of an open size leaves a guard. One that the user's code made is a branch if any
sizes answer it otherwise, even 0. Most that our functions make only refuse bad sizes, so one of
those is a branch if it fails for sizes that all the ops accept.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache, partial

from imperative.core.errors import warn_at_caller
from imperative.core.op import Call, Spec
from imperative.core.schema import check_schema
from imperative.core.symbolic_sizes import Guard, Sizes, dims_in, is_symbolic
from imperative.ir.plan import concrete
from imperative.ir.program import Program

# Every small size, and then ever wider steps, to more elements than any memory holds.
_USUAL = {*range(70), *(int(70 * 1.3**i) for i in range(100))}
_LONGEST_PERIOD = 10_000


class _Trial(Sizes):
    """The traced sizes, but with the `varied` ones at `size`."""

    def __init__(self, traced: dict[str, int], varied: Container[str] = (), size: int = 0) -> None:
        super().__init__()
        self._traced, self._varied, self._size = traced, varied, size

    def __missing__(self, name: str) -> int:
        return self._size if name in self._varied else self._traced[name]


def warn_of_branches(program: Program, consequence: str, checks_guards: bool = False) -> None:
    """Once for each line that branches.

    A model that `checks_guards` refuses sizes that should be equal just as our functions do.
    """
    programs = list(program.with_nested())
    found = {id(guard) for each in programs for guard in _branches(each)}
    guards = [guard for each in programs for guard in each.guards]
    guards = [guard for guard in guards if not (checks_guards and _matches_sizes(guard))]
    firsts = {g.location: g for g in reversed(guards) if id(g) in found}
    for guard in reversed(firsts.values()):
        warn_at_caller(f"{consequence} only while {guard}, as {guard.location} assumes")


def _matches_sizes(guard: Guard) -> bool:
    is_equality = (guard.relation, guard.answer) == ("==", True)
    return (
        is_equality and not guard.is_users and is_symbolic(guard.left) and is_symbolic(guard.right)
    )


def _symbols(guard: Guard) -> set[str]:
    return {name for dim in dims_in((guard.left, guard.right)) for name in dim.symbols}


def _branches(program: Program) -> Iterator[Guard]:
    """Sizes are varied alone, with those that may have to equal them, and all together."""
    traced = {
        dim.operands[0]: dim.hint
        for value in program.definers.values()
        for dim in dims_in(value.spec.shape)
        if dim.function is None
    }
    alike = defaultdict(set)
    for name, size in traced.items():
        alike[size].add(name)
    groups = {size: frozenset(names) for size, names in alike.items()}
    everything = frozenset(traced)
    affected: dict[frozenset[str], list[Guard]] = defaultdict(list)
    for guard in program.guards:
        sets = {s for name in _symbols(guard) for s in (frozenset([name]), groups[traced[name]])}
        for varied in sets | {everything}:
            affected[varied].append(guard)
    for varied, guards in affected.items():
        yield from _branches_along(program, guards, traced, varied)


def _branches_along(
    program: Program, guards: list[Guard], traced: dict[str, int], varied: frozenset[str]
) -> Iterator[Guard]:
    """Ours are judged at the nearest size that fails them. That is 1 only if no other is as near,
    since ops broadcast a 1 even where their function has refused it."""
    before, start = _Trial(traced), traced[min(varied)]
    for size in sorted(_sizes_to_try(guards), key=lambda size: (abs(size - start), -size)):
        sizes = _Trial(traced, varied, size)
        undecided, is_valid = [], cache(partial(_ops_accept, program, sizes))
        for guard in guards:
            if not _may_fail(guard, before, sizes) or not (size or guard.is_users):
                undecided.append(guard)
            elif guard.is_users or is_valid():
                yield guard
        if not (guards := undecided):
            return


def _sizes_to_try(guards: list[Guard]) -> set[int]:
    """Also those at the numbers that the user wrote, and a whole period of a remainder by one."""
    parts = [side for guard in guards if guard.is_users for side in (guard.left, guard.right)]
    seen: set[int] = set()
    for part in parts:
        if is_symbolic(part) and id(part) not in seen:
            seen.add(id(part))
            parts += part.operands
    numbers = {abs(part) for part in parts if type(part) is int}
    period = min(max(numbers, default=0), _LONGEST_PERIOD)
    return _USUAL.union(range(period), numbers)


def _may_fail(guard: Guard, before: Sizes, after: Sizes) -> bool:
    """At `after`, or for the user's `!=`, on the way there: two sides that swap may have met."""
    try:
        gaps = [sizes.of(guard.left) - sizes.of(guard.right) for sizes in (before, after)]
    except (ZeroDivisionError, ValueError):  # the model's own arithmetic fails there
        return False
    may_meet = guard.is_users and guard.relation == "==" and gaps[0] * gaps[1] < 0
    return may_meet or not guard.holds(after)


def _ops_accept(program: Program, sizes: Sizes) -> bool:
    try:
        for operation in program.ops:
            attributes = concrete(operation.attributes, sizes)
            inputs = [
                Spec(tuple(map(sizes.of, x.spec.shape)), x.spec.dtype) if x else None
                for x in operation.inputs
            ]
            if operation.op.saved_as:
                check_schema(operation.op, inputs, attributes)
            Call(operation.op, inputs, attributes)
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return True

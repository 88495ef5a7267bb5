"""What each line of a function names, as its bytecode shows."""

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "fill", "insert", "pop", "popleft"}
_MUTATORS |= {"remove", "reverse", "rotate", "setdefault", "sort", "update"}
_STORES = "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR", "STORE_SLICE"
_LOADS = "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL"
_ACCESSES = {"getattr": "LOAD_ATTR", "hasattr": "LOAD_ATTR", "setattr": "STORE_ATTR"}


class Cell(NamedTuple):
    """The name of a closure's variable, as apart from an attribute's."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass
class Line:
    attributes: set[str | Cell] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    locals: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    tallies: set[str] = field(default_factory=set)  # names that it only adds or appends to
    uses: set[str] = field(default_factory=set)  # all others whose values it loads
    may_write: bool = False

    def names(self) -> set[str]:
        return self.globals | set(map(str, self.attributes))


def _tallies(steps: list[dis.Instruction]) -> Iterator[Any]:
    """The places of `target` in `target += ...` and `target.append(...)`."""
    for before, step in itertools.pairwise(step for step in steps if step.opname != "SWAP"):
        is_sum = before.argrepr in ("+=", "-=") and step.opname in _STORES
        is_log = step.opcode in dis.hasname and step.argval == "append"
        if (is_sum or is_log) and step.positions and None not in step.positions:
            yield step.positions


def _is_within(inner: Any, outer: Any) -> bool:
    begins = (outer.lineno, outer.col_offset) <= (inner.lineno, inner.col_offset)
    ends = (inner.end_lineno, inner.end_col_offset) <= (outer.end_lineno, outer.end_col_offset)
    return bool(begins and ends)


def _with_literal_names(steps: list[dis.Instruction]) -> list[dis.Instruction]:
    """`getattr(a.b, "c", ...)` and its kin as `a.b.c`, since they can name no other attribute."""
    placed = [step for step in steps if step.positions and None not in step.positions]
    plain: dict[int, dis.Instruction | None] = {}
    for i, (call, holder) in enumerate(itertools.pairwise(placed)):
        if call.opname == "LOAD_GLOBAL" and call.argval in _ACCESSES and holder.opname in _LOADS:
            name = next(step for step in placed[i + 2 :] if step.opname != "LOAD_ATTR")
            around = (
                x for x in placed if x is not name and _is_within(name.positions, x.positions)
            )
            is_whole_argument = all(_is_within(call.positions, x.positions) for x in around)
            if name.opname == "LOAD_CONST" and isinstance(name.argval, str) and is_whole_argument:
                kind = _ACCESSES[call.argval]
                plain[call.offset] = None
                plain[name.offset] = name._replace(opname=kind, opcode=dis.opmap[kind])
    return [new for step in steps if (new := plain.get(step.offset, step))]


@functools.lru_cache(4096)
def lines_of(code: CodeType, first_line: int) -> dict[int | None, Line]:
    """By number. `first_line` tells apart equal code from two places."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    steps = _with_literal_names(steps)
    tallies, lines = list(_tallies(steps)), defaultdict[int | None, Line](Line)
    for step in steps:
        place: Any = step.positions
        line, kind, name = lines[place.lineno], step.opname, step.argval
        line.may_write |= kind in _STORES or kind.startswith("DELETE_")
        line.may_write |= kind == "BINARY_OP" and step.argrepr.endswith("=")
        if step.opcode in dis.haslocal or "DEREF" in kind:
            line.locals.update([name] if isinstance(name, str) else name)
        if kind == "IMPORT_NAME":
            line.imports.add(name)
        elif kind.endswith(("_GLOBAL", "_NAME")):
            line.globals.add(name)
            line.may_write |= name == "setattr"
        elif step.opcode in dis.hasname:
            line.attributes.add(name)
            line.may_write |= name in _MUTATORS
        elif "DEREF" in kind and name in code.co_freevars:
            line.attributes.add(Cell(name))
        else:
            if kind == "MATCH_CLASS":  # it reads attributes that no instruction names
                line.globals.add("getattr")
            elif kind == "LOAD_CONST" and isinstance(name, str):
                line.strings.add(name)
            continue
        if None not in place and any(_is_within(place, each) for each in tallies):
            line.tallies.add(name)
        elif not kind.startswith(("STORE_", "DELETE_")):
            line.uses.add(name)
    return lines

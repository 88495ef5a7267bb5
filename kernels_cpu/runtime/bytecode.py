"""What a code object does and which globals it reads, apart from its comments and line numbers."""

import dis
import hashlib
import types
from typing import NamedTuple

_IDLE = {"NOP", "EXTENDED_ARG"}  # they come and go with the layout of the source
_JUMPS, _CONSTANTS = {*dis.hasjrel, *dis.hasjabs}, set(dis.hasconst)


class Summary(NamedTuple):
    """Of a code object and those nested in it."""

    digest: str
    reads: tuple[tuple[str, ...], ...]  # each global with its attributes, as ("simd", "load")
    imports: tuple[str, ...]
    lines: tuple[int | None, ...]  # of each instruction


# By identity, since equal code objects may differ in their lines. Holding each keeps its id unique.
_summaries: dict[int, tuple[types.CodeType, Summary]] = {}


def summary_of(code: types.CodeType) -> Summary:
    if id(code) not in _summaries:
        _summaries[id(code)] = code, _summarize(code)
    return _summaries[id(code)][1]


def _constant(value: object) -> object:
    if isinstance(value, types.CodeType):
        return summary_of(value).digest
    # A set's order changes from process to process.
    return [sorted(map(repr, value))] if isinstance(value, frozenset) else value


def _summarize(code: types.CodeType) -> Summary:
    bytecode = dis.Bytecode(code)
    kept: list[dis.Instruction] = []
    number_at = {}
    for each in bytecode:
        number_at[each.offset] = len(kept)
        if (
            each.opname == "STORE_NAME"
            and each.argval == "__doc__"
            and kept[-1].opcode in _CONSTANTS
        ):
            kept.pop()  # the docstring of a module or class; no instruction loads a function's
        elif each.opname not in _IDLE:
            kept.append(each)

    steps: list[object] = []
    reads: list[list[str]] = []
    imports: list[str] = []
    lines: list[int | None] = []
    is_reading = False
    for i, each in enumerate(kept):
        operand: object = each.arg
        if each.opcode in _JUMPS:
            operand = number_at[each.argval]
        elif each.opcode in _CONSTANTS:
            operand = _constant(constant := code.co_consts[each.arg or 0])
            if isinstance(constant, types.CodeType):
                inner = summary_of(constant)
                reads += map(list, inner.reads)
                imports += inner.imports
                lines += inner.lines
        elif each.opcode in dis.hasname:
            operand = each.argrepr
        steps.append((each.opname, operand))
        lines.append(each.positions.lineno if each.positions else None)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            reads.append([each.argval])
            is_reading = True
        elif is_reading and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            reads[-1].append(each.argval)
        else:
            is_reading = False
        if each.opname == "IMPORT_NAME":
            name = "." * kept[i - 2].argval + each.argval  # with the dots of a relative import
            imports += name, name.partition(".")[0]

    handlers = [
        (*map(number_at.get, (entry.start, entry.end, entry.target)), entry.depth, entry.lasti)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    text = repr((steps, handlers, counts, code.co_varnames, code.co_cellvars, code.co_freevars))
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Summary(digest, tuple(dict.fromkeys(map(tuple, reads))), tuple(imports), tuple(lines))

"""What a code object does and which globals it reads, apart from docstrings and line numbers."""

import dis
import hashlib
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple

_WITH_A_CONSTANT = {dis.opname[opcode] for opcode in dis.hasconst}
_WITH_A_NAME = {dis.opname[opcode] for opcode in dis.hasname}
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
# How many low bits of the argument are flags, and not the index of the name.
_FLAG_BITS = {"LOAD_GLOBAL": 1, "LOAD_ATTR": int(sys.version_info >= (3, 12)), "LOAD_SUPER_ATTR": 2}


class Summary(NamedTuple):
    """Of a code object and those nested in it."""

    digest: str
    reads: tuple[tuple[str, ...], ...]  # each global with its attributes, as ("simd", "load")
    imports: tuple[str, ...]
    codes: tuple[types.CodeType, ...]


# By identity, since equal code objects may be in different files. A summary keeps its code alive.
_summaries: dict[int, Summary] = {}


def summary_of(code: types.CodeType) -> Summary:
    return _summaries.get(id(code)) or _summaries.setdefault(id(code), _summarize(code))


def _instructions(code: types.CodeType) -> Iterator[tuple[str, int]]:
    """Each name and argument. Every start needs these, and `dis.get_instructions` is slower."""
    high, raw = 0, code.co_code
    for opcode, low in zip(raw[::2], raw[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif opcode:  # 0 is an inline cache
            yield dis.opname[opcode], high | low
            high = 0


def lines_of(code: types.CodeType) -> list[int | None]:
    """The line of each instruction."""
    places = zip(code.co_code[::2], code.co_positions(), strict=True)
    return [place[0] for opcode, place in places if opcode not in (0, dis.EXTENDED_ARG)]


def _summarize(code: types.CodeType) -> Summary:
    steps: list[tuple[str, object]] = []
    reads: list[tuple[str, ...]] = []
    imports: list[str] = []
    codes, is_reading = [code], False
    # Constants go in by value, and no instruction loads a function's docstring.
    for operation, argument in _instructions(code):
        operand: object = argument
        was_reading, is_reading = is_reading, False
        if operation in _WITH_A_CONSTANT:
            operand = code.co_consts[argument]
            if isinstance(operand, frozenset):  # whose order changes from process to process
                operand = sorted(map(repr, operand))
            elif isinstance(operand, types.CodeType):
                inner = summary_of(operand)
                operand = [inner.digest]
                reads += inner.reads
                imports += inner.imports
                codes += inner.codes
        elif operation in _WITH_A_NAME:
            name = code.co_names[argument >> _FLAG_BITS.get(operation, 0)]
            if operation in _GLOBALS:
                reads.append((name,))
                is_reading = True
            elif was_reading and operation in ("LOAD_ATTR", "LOAD_METHOD"):
                reads[-1] += (name,)
                is_reading = True
            elif operation == "IMPORT_NAME":
                is_relative = steps[-2][1] != 0
                imports += [f".{name}"] if is_relative else [name, name.partition(".")[0]]
            elif operation == "STORE_NAME" and name in ("__doc__", "__firstlineno__"):
                steps.pop()  # the value, in a module or class
        steps.append((operation, operand))
    variables = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    text = repr((steps, variables, counts, code.co_flags, code.co_exceptiontable))
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Summary(digest, tuple(dict.fromkeys(reads)), tuple(imports), tuple(codes))

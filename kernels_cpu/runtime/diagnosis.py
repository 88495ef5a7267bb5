"""Numba's errors run to pages. For a user's kernel, these add the line, the fault and a remedy."""

import contextlib
import linecache
import re
from collections.abc import Iterator
from pathlib import Path

_PLACE = re.compile(r'File "(.*?)", line (\d+)')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OURS = re.compile(r"(^|[/\\])(numba|kernels_cpu|kernels_cuda)[/\\]")
_VECTOR = r"[a-z]+\d*x\d+"
_CALL = r">>> (\w+)"  # how Numba shows a call for whose types it has no code
# The first pattern that is found gives the explanation.
_EXPLANATIONS = {
    r"Untyped global name '(\w+)'.*<class 'function'>": (
        r"\1 is a Python function; decorate it with @helper"
    ),
    r"NRT required|>>> empty\(|_allocate|Only accept returning of array": (
        "a kernel cannot make new arrays, which ravel, max and arithmetic on whole arrays do. "
        "Pass arrays in, and loop over them"
    ),
    r"No conversion from .* to none for": "a kernel returns nothing; write results to an array",
    r"(?s)cannot be determined.*\w := ": "Numba cannot follow this :=; assign on a line of its own",
    r"Error at driver init": "it calls a CUDA function, which only a CUDA kernel can",
    rf">>> bool\({_VECTOR}\)": "if, and, or and not take no vectors; use where, &, | and ~",
    r"Cannot unify (\S+) and (\S+) for '(\w+)": (
        r"\3 is both \1 and \2, and a variable keeps one type"
    ),
    r">>> [gs]etitem\(array\(\w+, 1d, C\), (Uni)?Tuple": (
        "this array has one axis here, so it takes one index, such as row * columns + column"
    ),
    rf">>> setitem\(.*{_VECTOR}\)": "an element cannot hold a vector; use store or lane_sum",
    rf"(?s).*{_CALL}(\(float\d\d\))": (
        r"\1 does not take a number, \2. Use the math module, or if a vector was meant, start "
        "that from load or splat"
    ),
    rf"(?s).*{_CALL}(\({_VECTOR}[^\n]*\))": (
        r"\1 does not take \2. The functions of vectors are in imperative.kernels.cpu"
    ),
    rf"(?s).*{_CALL}(\([^\n]*\))": r"\1 does not take \2",
}


def _explanation(text: str) -> str:
    for pattern, template in _EXPLANATIONS.items():
        if found := re.search(pattern, text):
            return found.expand(template)
    lines = [line for line in text.splitlines() if line.strip() and "Failed in" not in line]
    return lines[0].strip() if lines else ""


@contextlib.contextmanager
def explaining(label: str, kind: type[Exception] = Exception) -> Iterator[None]:
    """Around the compilation of a kernel. Numba's own error stays as the cause."""
    try:
        yield
    except kind as error:
        text, where = _COLOUR.sub("", str(error)), ""
        for file, line in _PLACE.findall(text):
            if not (where or _OURS.search(file)):
                code = linecache.getline(file, int(line)).strip()
                where = f"\n  {Path(file).name}:{line}: {code}"
        raise TypeError(f"cannot compile {label}: {_explanation(text)}{where}") from error

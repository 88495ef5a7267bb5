"""Paddle 3.3.1's signatures and properties, as `conformance/signatures/record.py` recorded them."""

import inspect
import re

from support.helpers import TESTS

_RECORDING = TESTS / "conformance" / "signatures" / "paddle.txt"
_LINES = [re.split(r"(?=\()| ", line, maxsplit=1) for line in _RECORDING.read_text().splitlines()]

SIGNATURES = {path: text for path, text in _LINES if text.startswith("(")}


def parsed(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None"))


def names_in(owner, kind):
    """A class's own properties, or the attributes that its instances start with."""
    return [p.rpartition(".")[2] for p, k in _LINES if (p.rpartition(".")[0], k) == (owner, kind)]

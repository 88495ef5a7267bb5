"""The examples in docstrings print what they say. They may use `paddle`, `nn`, `F` and `np`."""

import doctest
import importlib

import numpy as np
import pytest
from support.helpers import ROOT

import imperative as paddle

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "imperative").rglob("*.py"))
    if ">>> " in path.read_text()
]
NAMES = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": np}


@pytest.mark.filterwarnings("ignore:.* amp keeps float32")  # on a CPU that lacks bfloat16
@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    module = importlib.import_module(name)
    outcome = doctest.testmod(module, extraglobs={"to_tensor": paddle.to_tensor, **NAMES})
    assert outcome.attempted
    assert not outcome.failed

"""Paddle programs, run unchanged, against what the real Paddle computed."""

import re
import runpy
import sys

import numpy as np
import pytest
from support.helpers import ROOT, assert_close, python

from imperative.cli import aliasing, old_python

PROGRAMS = sorted((ROOT / "tests" / "conformance" / "recorded").glob("*.py"))
HARD_CASES = ROOT / "tests" / "conformance" / "hard_cases.py"


@pytest.fixture
def run(device, fresh_programs, monkeypatch):
    """In this process, where kernels are loaded already, with `paddle` meaning this package."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(old_python, "supply", lambda: None)
    aliasing.install()
    yield (
        lambda path, *args: (
            monkeypatch.setattr(sys, "argv", [str(path), *map(str, args)])
            or runpy.run_path(str(path))
        )
    )
    for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
        del sys.modules[name]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_program(program, run, tmp_path):
    run(program, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as got, np.load(program.with_suffix(".npz")) as want:
        assert set(got) == set(want)
        assert {key: fault for key in want if (fault := difference(got[key], want[key]))} == {}


def difference(got, want):
    try:
        assert got.dtype == want.dtype
        if want.dtype.kind == "f":
            assert_close(got, want, 1e-4)
        else:
            np.testing.assert_array_equal(got, want)
    except AssertionError as error:
        return str(error)
    return None


@pytest.mark.slow
def test_hard_cases():
    """In a process of their own, since one measures its peak memory."""
    cases = re.findall(r"(?m)^def (case_\w+)", HARD_CASES.read_text())
    assert f"{len(cases)} passed" in python("-m", "imperative", "run", HARD_CASES, *cases).stdout


@pytest.mark.parametrize(
    "case",
    re.findall(
        r"(?m)^def (case_(?:conv|max|nan|grid|batch|cross|emb|empty)\w+)", HARD_CASES.read_text()
    ),
)
def test_hard_cases_of_kernels(case, run):
    run(HARD_CASES)[case]()

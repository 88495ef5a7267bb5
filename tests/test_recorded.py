"""Paddle programs, run unchanged, against what the real Paddle computed."""

import numpy as np
import pytest
from helpers import ROOT, assert_close, python

PROGRAMS = sorted((ROOT / "tests" / "recorded").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_program(program, tmp_path, subtests):
    python("-m", "imperative", "run", program, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as got, np.load(program.with_suffix(".npz")) as want:
        assert set(got) == set(want)
        for key in want:
            with subtests.test(key):
                assert got[key].dtype == want[key].dtype
                if want[key].dtype.kind == "f":
                    assert_close(got[key], want[key], 1e-4)
                else:
                    np.testing.assert_array_equal(got[key], want[key])

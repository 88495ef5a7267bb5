"""Paddle programs, run unchanged, against what the real Paddle computed."""

import numpy as np
import pytest
from support.helpers import ROOT, assert_close

PROGRAMS = sorted((ROOT / "tests" / "conformance" / "recorded").glob("*.py"))
# Both sides are float32, and in these more cancels than in the rest.
ATOLS = {
    "GELU3.grad.0": 2.5e-5,
    "far.border.True.grad.1": 8e-6,
    "resnet50.0": 4e-6,
    "twice": 3e-6,
    "warped": 2e-6,
}


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_program(program, device, run_as_paddle, tmp_path):
    run_as_paddle(program, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as got, np.load(program.with_suffix(".npz")) as want:
        assert set(got) == set(want)
        assert {key: fault for key in want if (fault := difference(key, got[key], want[key]))} == {}


def difference(key, got, want):
    try:
        assert got.dtype == want.dtype
        if want.dtype.kind == "f":
            assert_close(got, want, 1e-4, ATOLS.get(key, 1e-6))
        else:
            np.testing.assert_array_equal(got, want)
    except AssertionError as error:
        return str(error)
    return None

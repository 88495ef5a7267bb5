"""Each row of the API table, against the real Paddle, finite differences and its own trace."""

import collections
import functools

import numpy as np
import pytest
from support.api_table import FOLDER, families, real_parts, rows_of
from support.helpers import assert_close

import imperative as paddle

ROWS = {family: rows_of(family) for family in families()}


def over(keep=lambda row: True):
    rows = [row for rows in ROWS.values() for row in rows if keep(row)]
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.id)


@functools.cache
def recordings():
    found = collections.defaultdict(dict)
    for family in ROWS:
        with np.load(FOLDER / f"{family}.npz") as arrays:
            for key, array in arrays.items():
                found[key.partition(":")[0]][key] = array
    return found


def has_gradient(row):
    is_constant = all(isinstance(spec, np.ndarray) for spec in row.inputs)
    return row.differentiable and (row.is_layer or not is_constant)


def with_real_outputs(row):
    function, inputs, _ = row.prepared()
    return function if row.is_layer else lambda *tensors: real_parts(function(*tensors)), inputs


@pytest.mark.exhaustive_if_emulated
@over()
def test_values_and_gradients_are_paddles(row, device):
    got, want = row.results(), recordings()[row.id]
    assert {key: x.dtype for key, x in got.items()} == {key: x.dtype for key, x in want.items()}
    for key, array in want.items():
        if array.dtype.kind in "fc":
            for part in np.real, np.imag:
                assert_close(part(got[key]), part(array), row.rtol, row.atol)
        else:
            np.testing.assert_array_equal(got[key], array, key, strict=True)


@pytest.mark.exhaustive
@over(has_gradient)
def test_gradients_are_the_slopes(row):
    paddle.gradcheck(*with_real_outputs(row))  # raises TraceMismatch


@pytest.mark.exhaustive
@over(lambda row: row.traces and has_gradient(row))
def test_a_trace_agrees(row):
    paddle.check_trace(*with_real_outputs(row))  # raises TraceMismatch


def test_each_row_has_a_name_and_a_recording_of_its_own():
    assert sorted(row.id for rows in ROWS.values() for row in rows) == sorted(recordings())

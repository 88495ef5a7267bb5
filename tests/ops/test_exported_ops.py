"""Every row of the op table, saved and loaded, and run by onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
from support.exporting import exported, reloaded
from support.helpers import assert_close
from support.op_table import CASES, value_atols

pytestmark = pytest.mark.parametrize(
    "case", [case for case in CASES if not case.is_update], ids=lambda case: case.id
)


def test_saved(case, tmp_path):
    inputs = case.tensors(case.sample(), "float32")
    loaded = reloaded(lambda *x: case.op(*x), tmp_path, inputs)
    for got, want in zip(replace(case, op=loaded).run(*inputs), case.run(*inputs), strict=True):
        if case.saved_atol:
            assert_close(got, want, atol=case.saved_atol)
        else:
            np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


def test_onnx(case, tmp_path):
    arrays = case.sample()
    inputs, function = case.tensors(arrays, "float32"), lambda *x: case.op(*x)
    if case.onnx_lacks:
        with pytest.raises(NotImplementedError, match=f"{case.onnx_lacks}.*has no ONNX form"):
            exported(function, tmp_path, inputs)
        return
    results = exported(function, tmp_path, inputs)(*inputs)
    assert [got.dtype for got in results] == [out.dtype for out in case.run(*inputs)]
    for got, want, atol in zip(results, case.expected(arrays), value_atols(case), strict=True):
        assert_close(got, want, 2e-5, atol + case.onnx_atol)

"""Every row of the op table, saved and loaded, and run by onnxruntime."""

import numpy as np
import pytest
from support.exporting import exported, reloaded
from support.helpers import assert_close
from support.op_table import CASES

pytestmark = pytest.mark.parametrize(
    "case", [case for case in CASES if not case.is_update], ids=lambda case: case.id
)


def test_saved(case, tmp_path):
    inputs = case.tensors(case.sample(), "float32")
    got = reloaded(lambda *x: case.op(*x), tmp_path, inputs)(*inputs)
    np.testing.assert_array_equal(got.numpy(), case.op(*inputs).numpy(), strict=True)


def test_onnx(case, tmp_path):
    arrays = case.sample()
    inputs, function = case.tensors(arrays, "float32"), lambda *x: case.op(*x)
    if case.onnx_lacks:
        with pytest.raises(NotImplementedError, match=f"{case.onnx_lacks}.*has no ONNX form"):
            exported(function, tmp_path, inputs)
        return
    (got,) = exported(function, tmp_path, inputs)(*inputs)
    assert got.dtype == case.op(*inputs).dtype
    assert_close(got, case.reference(*arrays), 2e-5)

"""Follows docs/adding-an-op.md in a copy of the repository."""

import re
import shutil

import pytest
from support.cuda import needs_cuda
from support.helpers import ROOT, python

PAGE = (ROOT / "docs" / "adding-an-op.md").read_text()
STEPS = re.findall(r"^```py (\S+)\n(.*?)^```", PAGE, re.M | re.S)

PROBE = """
import imperative as paddle, kernels_cpu, kernels_cuda
print(*(hasattr(each.kernels, "sincos") for each in (kernels_cpu, kernels_cuda)))
print(*(round(x.item(), 3) for x in paddle.sincos(paddle.ones([]))))
"""


@needs_cuda
@pytest.mark.exhaustive
@pytest.mark.parametrize(("files", "has_kernels"), [(2, False), (4, True)])
def test_the_new_op_passes_the_op_table(files, has_kernels, tmp_path):
    assert len(STEPS) == 4
    for folder in "imperative", "kernels_cpu", "kernels_cuda", "tests", "docs":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path, code in STEPS[:files]:
        with (tmp_path / path).open("a") as file:
            file.write(code)
    there = {"cwd": tmp_path, "PYTHONPATH": tmp_path}
    assert python("-c", PROBE, **there).stdout.split() == [str(has_kernels)] * 2 + ["0.841", "0.54"]
    # The registry's tests run the whole table, so once is enough.
    rows = "-k", "sincos-small or sincos-empty" if not has_kernels else "sincos or test_registry"
    report = python("-m", "pytest", "-v", "tests/ops", *rows, **there).stdout
    for check in "values", "gradients", "second_derivatives", "the_trace", "saved", "onnx":
        assert re.search(rf"::test_{check}\w*\[.*sincos.* PASSED", report), check

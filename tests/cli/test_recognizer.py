"""The recogniser example, for a fifth of its steps."""

import re

import pytest
from support.helpers import ROOT, python


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_learns_and_reads_wider_strips_through_onnx(tmp_path):
    printed = python(ROOT / "examples" / "recognizer.py", "--steps", 300, cwd=tmp_path).stdout
    narrow, wide = map(float, re.findall(r"accuracy (\S+)", printed))
    assert narrow > 0.6
    assert wide > 0.6

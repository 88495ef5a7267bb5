"""The code that calls NVIDIA's driver, in processes that have the stand-in for it."""

import os
import sys
from pathlib import Path

import pytest
from support.cuda import needs_cuda
from support.helpers import ROOT, python

HERE = Path(__file__).parent

pytestmark = [
    needs_cuda,
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a library for Linux"),
]


def passes(*selection, cards):
    path = os.pathsep.join(map(str, (ROOT, HERE)))
    options = "-q", "-p", "no:cacheprovider", "-m", ""
    settings = {"PYTHONPATH": path, "STAND_IN_CARDS": cards, "PYTEST_ADDOPTS": ""}
    python("-m", "pytest", *options, *selection, cwd=ROOT, **settings)


@pytest.mark.exhaustive
def test_streams_uploads_contexts_and_graphs():
    passes(HERE / "driver_checks.py", cards="8.0,8.0")


@pytest.mark.exhaustive
def test_plans_and_training():
    files = "tests/kernels/test_cuda_plans.py", "tests/engine/test_gpu_steps.py"
    passes(*files, "-k", "card0", cards="8.0")


@pytest.mark.exhaustive
def test_a_card_checks_its_tensor_core_kernels():
    chosen = "card0 and (wrong_layout or auto_cast)"
    passes("tests/kernels/test_tensor_cores.py", "-k", chosen, cards="8.0")

"""Which toolkit serves which driver and card, and what it builds for them."""

import types
from importlib import metadata

import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.helpers import ROOT, TESTS, python

pytest.importorskip("numba_cuda", reason=NO_CUDA)

from kernels_cuda import discovery
from kernels_cuda.runtime import toolkit
from kernels_cuda.runtime.compilation import binary_of


def variant():
    return discovery._clear.variant((np.dtype("float32"),))


def test_the_compilers_version_is_that_of_its_package():
    package = {12: "nvidia-cuda-nvcc-cu12", 13: "nvidia-nvvm"}[toolkit.versions().major]
    assert toolkit.versions().compiler == metadata.version(package)


@pytest.mark.parametrize("part", toolkit.Versions._fields)
def test_another_toolkit_has_other_cache_keys(part, monkeypatch):
    before = variant().fingerprint
    assert (before.problem or None, before.key) == (None, variant().fingerprint.key)
    other = toolkit.versions()._replace(**{part: "99.1"})
    monkeypatch.setattr(toolkit, "versions", lambda: other)
    assert variant().fingerprint.key != before.key


@pytest.mark.parametrize(
    ("driver", "installed", "advice"),
    [
        ("12.0", "12.9", ""),
        ("13.1", "12.9", ""),
        ("13.0", "13.5", ""),
        ("14.0", "13.5", ""),
        ("12.8", "13.0", 'or run pip install ".[cuda12]" in a new environment'),
        ("11.8", "12.9", "supports CUDA 11.8, and 12 is needed; update it"),
        ("11.8", "13.0", "supports CUDA 11.8, and 13 is needed; update it"),
    ],
)
def test_a_driver_serves_toolkits_up_to_its_major_version(driver, installed, advice, monkeypatch):
    monkeypatch.setattr(discovery, "driver", types.SimpleNamespace(version=lambda: driver))
    monkeypatch.setattr(toolkit, "versions", lambda: toolkit.Versions(installed, installed))
    problem = discovery._driver_problem()
    assert problem.endswith(advice) if advice else not problem


@pytest.mark.parametrize(("card", "start"), [((9, 0), b"\x7fELF"), ((9, 9), b"//")])
def test_only_a_card_that_the_toolkit_does_not_know_gets_ptx(card, start):
    entry, image = binary_of(variant(), card)
    assert image.startswith(start)
    assert entry.encode() in image
    assert (b"\n.target sm_90\n" in image) == ("PTX for compute_90" in toolkit.description(card))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_card_of_the_future_runs_from_ptx():
    source = "import imperative as p; x = p.to_tensor([1.5]); print((x + x).item(), x.place)"
    settings = {"PYTHONPATH": f"{ROOT}:{TESTS / 'stand_in'}", "IMPERATIVE_DEVICE": "gpu"}
    result = python("-c", source, STAND_IN_CARDS="20.0", STAND_IN_VERSION=16000, **settings)
    assert result.stdout == "3.0 Place(gpu:0)\n"

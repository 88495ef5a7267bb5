"""Each case of `hard_cases.py` and `early_spellings.py`, which are Paddle programs."""

import re

import pytest
from support.helpers import TESTS, python

HARD_CASES = TESTS / "conformance" / "hard_cases.py"
EARLY_SPELLINGS = TESTS / "conformance" / "early_spellings.py"
RUN = "-m", "imperative", "run"


def cases_in(path):
    return re.findall(r"(?m)^def (case_\w+)", path.read_text())


CASES = cases_in(HARD_CASES)
OF_KERNELS = [
    name for name in CASES if re.match("case_(conv|max|nan|grid|batch|cross|emb|empty)", name)
]
# These measure the peak memory, or would fail by a crash or a hang.
ISOLATED = ["case_graphs_are_freed", "case_very_deep_graph", "case_loader_reports_dataset_error"]


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("name", OF_KERNELS)
def test_on_each_device(name, device, run_as_paddle):
    run_as_paddle(HARD_CASES)[name]()


@pytest.mark.parametrize("name", [name for name in CASES if name not in OF_KERNELS + ISOLATED])
def test_on_the_cpu(name, run_as_paddle):
    run_as_paddle(HARD_CASES)[name]()


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("name", ISOLATED)
def test_in_a_process_of_its_own(name):
    assert "1 passed" in python(*RUN, HARD_CASES, name).stdout


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("name", cases_in(EARLY_SPELLINGS))
def test_early_spellings(name):
    assert f"{name} passed" in python(*RUN, EARLY_SPELLINGS, name).stdout

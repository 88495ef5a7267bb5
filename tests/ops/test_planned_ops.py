"""Every row of the op table: plans give the bits of the wrappers that they were made from."""

import pytest
from support.op_table import CASES, gradients
from support.planning import plan_every_call


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_plans_of_a_row(case, monkeypatch):
    plan_every_call(monkeypatch)  # which compares them
    if case.differentiable:
        gradients(case, case.sample(), "float32")
    else:
        case.op(*case.tensors(case.sample(), "float32"))

"""An error for a name that is missing says which page lists the names that there are."""

import importlib
import operator
import re
import sys

import pytest
from public_api import MODULES
from support.helpers import ROOT

import imperative as paddle

# These give other names. A kernel that holds `kernels.cpu` in a closure is cached by all its
# contents, so that module cannot have a `__getattr__`.
OTHERWISE = {"kernels.cpu", "kernels.gpu", "nn.loss", "tensor"}


def page_in(error):
    return re.search(r"docs/reference/\S+\.md", str(error))[0]


def page_for_a_name_of(module):
    with pytest.raises(AttributeError) as caught:
        module.absent  # noqa: B018
    return page_in(caught.value)


def test_a_public_module_points_to_its_own_page():
    names = [path.removeprefix("imperative.") for path in MODULES if "." in path]
    for name in set(names) - OTHERWISE:
        assert page_for_a_name_of(operator.attrgetter(name)(paddle)) == f"docs/reference/{name}.md"


def test_every_module_points_to_a_page_that_exists():
    for name, module in [*sys.modules.items()]:
        if name.startswith("imperative"):
            try:
                module.absent  # noqa: B018
            except AttributeError as error:
                assert "docs/" not in str(error) or (ROOT / page_in(error)).exists(), name


@pytest.mark.parametrize(
    ("path", "page"),
    [
        ("nn.layer.conv", "nn"),
        ("nn.functional.activation", "nn.functional"),
        ("fluid.dygraph.base", "fluid.dygraph"),
        ("fluid.param_attr", "fluid"),
        ("base.core", "imperative"),
        ("tensor", "imperative"),
    ],
)
def test_another_import_path_points_to_the_public_module_around_it(path, page):
    module = importlib.import_module(f"imperative.{path}")
    assert page_for_a_name_of(module) == f"docs/reference/{page}.md"


def test_a_near_name_is_suggested():
    with pytest.raises(AttributeError, match=r"docs/reference/fft\.md .* Did you mean 'rfftn'\?"):
        paddle.fft.rfftnn  # noqa: B018


def test_a_missing_legacy_op_is_an_attribute_error(monkeypatch):
    monkeypatch.delitem(sys.modules, "imperative._C_ops", raising=False)
    with pytest.raises(AttributeError, match="_C_ops has no attribute 'absent'"):
        paddle._legacy_C_ops.absent  # noqa: B018

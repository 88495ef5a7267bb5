"""The docs' examples print what the docs say, their links resolve, and each module has a page."""

import re

import pytest
from public_api import MODULES
from support.cuda import HAS_CUDA, NO_CUDA
from support.helpers import ROOT, python

from imperative.core.reference import reference_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples(page, tmp_path):
    if not HAS_CUDA and re.search("import gpu|kernels_cuda", blocks(page, "python")):
        pytest.skip(NO_CUDA)
    (tmp_path / "example.py").write_text(blocks(page, "python"))
    assert python("example.py", cwd=tmp_path).stdout == blocks(page, "text")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_a_page_for_each_public_module_and_for_no_other():
    subjects = {
        f"docs/reference/{page.name}": re.findall(r"^```\{reference\} (.*)", page.read_text(), re.M)
        for page in (ROOT / "docs" / "reference").iterdir()
    }
    expected = {reference_page(module): [module] for module in MODULES}
    assert subjects == expected | {
        "docs/reference/index.md": [],
        "docs/reference/kernels.gpu.md": ["imperative.kernels.gpu"],  # with numba-cuda or without
        "docs/reference/tensor.md": ["imperative.Tensor"],
    }

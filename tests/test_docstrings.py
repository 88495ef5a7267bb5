"""Every public name has a docstring, the most used have examples, and all examples are true."""

import doctest
import importlib
import inspect
import operator
import typing

import numpy as np
import pytest
from public_api import HOMES, MODULES, methods_of, public_bases
from support.cuda import HAS_CUDA
from support.helpers import ROOT, TESTS

import imperative as paddle
from imperative import fluid, nn, to_tensor

# What examples may use without importing it, as docs/reference/index.md says.
NAMES = dict(paddle=paddle, fluid=fluid, nn=nn, F=nn.functional, np=np, to_tensor=to_tensor)  # noqa: C408
# By the number of public files that use each, out of 1,107 that were written for Paddle.
MOST_USED = (TESTS / "most_used_names.txt").read_text().split()


def own_docstring(member):
    """Not that of its type, as a `partial` has, nor the one that a dataclass is given."""
    text = member.__doc__ or ""
    is_made_up = inspect.isclass(member) and text.startswith(f"{member.__name__}(")
    return "" if is_made_up or text == type(member).__doc__ else text


def public_members():
    """Each path, its member, and the public classes that it may inherit a docstring from."""
    for module, members in MODULES.items():
        for name, member in members.items():
            path = f"{module}.{name}"
            if inspect.ismodule(member) or (callable(member) and not typing.get_origin(member)):
                yield path, member, []
            if inspect.isclass(member) and HOMES[id(member)] == path:
                for key, method in methods_of(member).items():
                    yield f"{path}.{key}", method, public_bases(member)


def public_examples():
    """A reader has only the public names of the file in which an example stands."""
    for path, member, _ in public_members():
        if ">>> " in (text := own_docstring(member)):
            module = inspect.getmodule(getattr(member, "fget", member))
            beside = MODULES.get(path.rpartition(".")[0], ())
            yield (
                path,
                text,
                {k: x for k, x in vars(module).items() if id(x) in HOMES or k in beside},
            )


def internal_examples():
    for file in sorted((ROOT / "imperative").rglob("*.py")):
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if ">>> " in file.read_text() and (HAS_CUDA or name != "imperative.kernels.gpu"):
            for test in doctest.DocTestFinder().find(importlib.import_module(name)):
                if test.examples:
                    yield test.name, test.docstring, test.globs


def examples():
    """Each docstring that has any, once, under its first name."""
    found = {}
    for name, text, names in [*public_examples(), *internal_examples()]:
        found.setdefault(text, pytest.param(name, text, names, id=name))
    return list(found.values())


def test_every_public_name_has_a_docstring():
    def is_described(path, member, bases):
        name = path.rpartition(".")[2]
        inherited = (inspect.getdoc(getattr(base, name)) for base in bases if hasattr(base, name))
        return own_docstring(member) or any(inherited)

    assert [path for path, *rest in public_members() if not is_described(path, *rest)] == []


def test_the_most_used_names_have_examples():
    members = {name: operator.attrgetter(name)(paddle) for name in MOST_USED}
    assert [name for name, x in members.items() if ">>> " not in own_docstring(x)] == []


@pytest.mark.filterwarnings("ignore:.* amp keeps float32")  # on a CPU that lacks bfloat16
@pytest.mark.parametrize(("name", "text", "names"), examples())
def test_example(name, text, names, fresh_programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", **names, **NAMES}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    outcome = doctest.DocTestRunner(verbose=False).run(test)
    assert outcome.attempted == len(test.examples) > 0  # none is skipped
    assert not outcome.failed

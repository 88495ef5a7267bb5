"""Every public name of every release still takes the calls that it took."""

import ast
import collections
import contextlib
import functools
import importlib
import inspect
import io
import re
import sys
from pathlib import Path

import pytest

import imperative as paddle
from imperative import nn
from imperative.cli.main import main
from imperative.core.signatures import name_was_in_place_of

sys.path.append(str(Path(__file__).parents[1] / "saved" / "lib"))
from released import RELEASES, api

# Defaults that were not Paddle's, and so gave wrong results: as released, and as they are now.
CORRECTED_DEFAULTS = {
    "imperative.Tensor.uniform_": ("min=-1.0, max=1.0", "min=0, max=1"),
}
# Defaults that are spelt otherwise now, and mean the same.
CORRECTED_DEFAULTS |= {
    f"imperative.nn.{name}": (f"data_format='{form}'", "data_format=None")
    for name, form in {"Pad1D": "NCL", "Pad2D": "NCHW", "ZeroPad2D": "NCHW"}.items()
}
# Fluid's layers took today's argument there, which silently meant something else to its scripts.
CORRECTED_DEFAULTS |= {
    f"imperative.fluid.{name}.sublayers": ("(include", "(include_sublayers=True, *, include")
    for name in (
        "Layer",
        *map("dygraph.{}".format, ["DataParallel", "LayerList", "ParameterList", "Sequential"]),
    )
}


@functools.cache
def parameters(signature):
    """The positional names, the names that can be keywords, the defaults, and the two stars."""
    node = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [p.arg for p in node.posonlyargs + node.args]
    defaults = dict.fromkeys(positional)
    defaults |= zip(reversed(positional), reversed(node.defaults), strict=False)
    defaults |= zip((p.arg for p in node.kwonlyargs), node.kw_defaults, strict=True)
    return (
        positional,
        {p.arg for p in node.args + node.kwonlyargs},
        {name: value and ast.unparse(value) for name, value in defaults.items()},
        (bool(node.vararg), bool(node.kwarg)),
    )


def is_compatible(old, new):
    old_order, old_keywords, old_defaults, old_stars = parameters(old)
    order, keywords, defaults, stars = parameters(new)
    return (
        # A new positional parameter would take what went to *args.
        (order if old_stars[0] else order[: len(old_order)]) == old_order
        and old_keywords <= keywords
        and all(was in (None, defaults[name]) for name, was in old_defaults.items())
        and all(defaults[name] for name in defaults.keys() - old_defaults.keys())
        and all(has or not had for had, has in zip(old_stars, stars, strict=True))
    )


def signatures(path):
    """Its own, and the one that `name_was_in_place_of` keeps."""
    member, own = api.resolve(path), api.signature(path)
    yield own
    function = member.__init__ if inspect.isclass(member) else member
    if successor := getattr(function, "name_was_in_place_of", None):
        before, after = re.split(rf"\b(?={successor}=)", own.replace(", name=None", ""))
        yield f"{before}name=None, {after}"


def still_takes(path, released):
    olds = {released, released.replace(*CORRECTED_DEFAULTS.get(path, ("", "")))}
    return any(is_compatible(old, new) for old in olds for new in signatures(path))


class Listing:
    """The lines of an api.txt."""

    def __init__(self, text):
        self.facts, self.children = collections.defaultdict(list), collections.defaultdict(set)
        for line in text.splitlines():
            path, kind, detail = [*line.split(" ", 2), ""][:3]
            self.facts[path].append((kind, detail))
            parent, _, name = path.rpartition(".")
            self.children[parent].add(name)

    def broken(self):
        found = []
        for path, facts in self.facts.items():
            for kind, detail in facts:
                try:
                    self.check(path, kind, detail)
                except (Exception, pytest.fail.Exception) as error:
                    found.append(f"{path} {kind} {detail}: {error!r}")
        return found

    def members(self, path):
        """For each member, the name that it is listed under, which may be a base class's."""
        found = {}
        for kind, base in self.facts.get(path, ()):
            if kind == "extends":
                found = self.members(base) | found
        return found | {name: f"{path}.{name}" for name in self.children.get(path, ())}

    def check_as(self, path, listed):
        for fact in self.facts[listed]:
            self.check(path, *fact)

    def check(self, path, kind, detail):
        if kind == "flag":
            assert str(paddle.get_flags(path)[path]) == detail
            return
        if kind == "option":
            assert detail in help_words(path)
            return
        member = api.resolve(path)
        match kind:
            case "module":
                assert inspect.ismodule(member)
            case "importable":
                assert importlib.import_module(path) is member
            case "def" | "class":
                assert kind == "def" or inspect.isclass(member)
                assert not detail or still_takes(path, detail), api.signature(path)
            case "is":
                if member is not api.resolve(detail):  # the two may part, if each keeps it all
                    self.check_as(path, detail)
                    for name, listed in self.members(detail).items():
                        self.check_as(f"{path}.{name}", listed)
            case "extends":
                base = api.resolve(detail)
                assert issubclass(member, base)
                for name, listed in self.members(path).items():
                    if getattr(member, name) is not getattr(base, name, None):
                        self.check_as(f"{path}.{name}", listed)
            case "operator":
                assert callable(member)
                assert member is not getattr(object, path.rpartition(".")[2], None)
                assert not inspect.ismethod(member)  # the metaclass's
            case "attribute":
                assert not callable(member)
            case "settable":
                assert member.fset
            case "=":
                assert api.value_text(member) == detail
            case "alias":
                alias, name = detail.split("=")
                with pytest.raises(TypeError, match=f"give {name} or {alias}, not both"):
                    member(**{alias: 0, name: 0})
            case "keyword":  # Python names the first keyword that it does not know
                with pytest.raises(TypeError, match="unexpected keyword argument 'unknown'"):
                    member(**{detail: None, "unknown": None})
            case _:
                raise ValueError(kind)


def help_words(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit, match="0"):
        main([*command.split("/")[1:], "--help"])
    return re.findall(r"[\w-]+", text.getvalue())


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_public_names(release):
    broken = Listing((release / "api.txt").read_text()).broken()
    assert not broken, "\n".join(broken)


def test_the_first_release_is_found():
    assert "d8dccfc" in [release.name for release in RELEASES]


@pytest.mark.parametrize(
    ("new", "is_allowed"),
    [
        ("(x, axis=1, *, out=None)", True),
        ("(x, axis=1, more=0, *, other=0, out=None, **rest)", True),
        ("(x=None, axis=1, out=None)", True),
        ("(x, axis=1)", False),
        ("(x, dim=1, *, out=None)", False),
        ("(x, more=0, axis=1, *, out=None)", False),
        ("(x, axis=1.0, *, out=None)", False),
        ("(x, axis, *, out=None)", False),
        ("(x, *, axis=1, out=None)", False),
        ("(x, /, axis=1, *, out=None)", False),
        ("(x, axis=1, *, more, out=None)", False),
    ],
)
def test_a_signature_may_only_grow(new, is_allowed):
    assert is_compatible("(x, axis=1, *, out=None)", new) == is_allowed


@pytest.mark.parametrize(
    "line",
    [
        "imperative.gone def (x)",
        "imperative.abs def (y, name=None)",
        "imperative.abs def (x, name=None, *more)",
        "imperative.abs alias dim=axis",
        "imperative.abs keyword device",
        "imperative.nn.Linear extends imperative.nn.Conv2D",
        "imperative.nn.Linear.__lt__ operator",
        "imperative.Tensor.ndim settable",
        "imperative.Tensor.numpy attribute",
        "imperative.pi = 3",
        "imperative.fluid.layers.gone is imperative.fluid.layers",
        "imperative.nn.Linear importable",
        "imperative/demo option --gone",
        "imperative/gone option --help",
        "FLAGS_max_inplace_grad_add flag 9",
    ],
)
def test_a_break_is_found(line):
    assert len(Listing(line).broken()) == 1


def test_a_break_in_a_subclass_is_found(monkeypatch):
    listing = Listing(
        "imperative.nn.Layer.apply def (fn)\nimperative.nn.Linear extends imperative.nn.Layer"
    )
    assert not listing.broken()
    monkeypatch.setattr(nn.Linear, "apply", lambda self, function: None)
    assert listing.broken()


def test_a_name_is_taken_where_it_stood():
    @name_was_in_place_of("scale")
    def function(x, scale=1, name=None):
        return scale, name

    calls = [(0, "a"), (0, None), (0, 2), (0, 2, "a"), (0,)]
    assert [function(*c) for c in calls] == [(1, "a"), (1, None), (2, None), (2, "a"), (1, None)]
    assert function(0, "a", scale=3) == (3, "a")


def test_other_keywords_take_effect():
    x = paddle.ones(size=[2, 3], device="cpu", requires_grad=True)
    assert (x.shape, x.stop_gradient, x.sum(dim=1).tolist()) == ([2, 3], False, [3, 3])


def test_names_that_modules_pass_on():
    assert paddle.tensor.normal is paddle.normal
    assert paddle.vision.LeNet is paddle.vision.models.LeNet

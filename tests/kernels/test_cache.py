"""What an edit recompiles, what a kernel's key follows, and what the cache deletes."""

import ast
import os
import re
import shutil
import sys
import textwrap
import time
import types

import numba
import pytest
from llvmlite import ir
from support.cuda import needs_cuda
from support.helpers import ROOT, python, script

from kernels_cpu.runtime import cache, extensions
from kernels_cpu.runtime.compilation import compile_cached
from kernels_cpu.runtime.fingerprint import Fingerprint
from kernels_cpu.runtime.kernel import BUILT_IN, _numba_types

# A new file in each package, whose small kernels use the package's own helpers.
CPU_PROBES = """
from kernels_cpu.registry import implements
from kernels_cpu.runtime import simd, streaming
from kernels_cpu.runtime.kernel import Floats, kernel, share, share_vectors

@implements("direct")
@kernel
def direct(part: int, parts: int, x: Floats) -> None:
    x[0] = share(6, part, parts)[1]

@implements("indirect")
@kernel
def indirect(part: int, parts: int, x: Floats) -> None:
    x[0] = share_vectors(32, part, parts)[1]

@implements("constant")
@kernel
def constant(part: int, parts: int, x: Floats) -> None:
    x[0] = streaming.AHEAD

@implements("intrinsic")
@kernel
def intrinsic(part: int, parts: int, x: Floats) -> None:
    x[0] = simd.peek(x, 1)
"""
RUN_CPU = """
import numpy as np
from kernels_cpu import kernels
results = {}
for name in "direct", "indirect", "constant", "intrinsic":
    getattr(kernels, name)(1, x := np.array([0, 7], "float32"))
    results[name] = int(x[0])
print(results)
"""
ON_CPU = {"direct": 6, "indirect": 32, "constant": 512, "intrinsic": 7}

CUDA_PROBES = """
from kernels_cuda import formulas
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import Out, thread_number

@kernel
def calls(x: Out) -> None:
    if thread_number() == 0:
        x[0] = formulas.subtract(x[1], x[2])

@kernel
def strays(x: Out) -> None:
    x[3] = 0
"""
RUN_CUDA = """
import numpy as np
from kernels_cuda.emulator.device import Emulator, KernelError
from kernels_cuda.probes import calls, strays
from kernels_cuda.runtime.compilation import OLDEST, binary_of
device = Emulator()
calls(1, x := device.write(np.array([0, 5, 3], "float32")))
try:
    strays(1, x)
except KernelError as error:
    place = str(error).split()[4]
binaries = [binary_of(each.variant((x.dtype,)), OLDEST).image for each in (calls, strays)]
print((int(device.read(x)[0]), place, binaries))
"""


def run(folder, source):
    """What it prints, and what it compiled."""
    settings = {"IMPERATIVE_CACHE_DIR": folder / "cache", "IMPERATIVE_SHOW_COMPILATION": 1}
    result = python("-c", source, cwd=folder, PYTHONPATH=folder, **settings)
    compiled = re.findall(r"compiling (.*?), ", result.stderr)
    return ast.literal_eval(result.stdout), {name.replace(" for float32", "") for name in compiled}


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    for package, probes in ("kernels_cpu", CPU_PROBES), ("kernels_cuda", CUDA_PROBES):
        shutil.copytree(ROOT / package, folder / package)
        script(folder / package, probes, "probes.py")
    assert run(folder, RUN_CPU) == (ON_CPU, set(ON_CPU))
    return folder


@pytest.fixture
def copy(warm, tmp_path):
    """The packages, with a cache that holds the probes."""
    return shutil.copytree(warm, tmp_path / "copy")


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("runtime/kernel.py", "1) // parts", "1) // parts - 1", {"direct": 5, "indirect": 16}),
        ("runtime/streaming.py", "AHEAD = 512", "AHEAD = 64", {"constant": 64}),
        ("runtime/simd.py", "args[1], _INT64(1)))", "_INT64(0), _INT64(1)))", {"intrinsic": 0}),
        ("probes.py", "share(6,", "share(9,", {"direct": 9}),
    ],
    ids=["helper", "constant", "intrinsic", "kernel"],
)
def test_an_edit_recompiles_all_its_users_and_no_others(copy, file, old, new, changed):
    edit(copy / "kernels_cpu" / file, old, new)
    assert run(copy, RUN_CPU) == (ON_CPU | changed, set(changed))


@pytest.mark.slow
def test_comments_docstrings_and_moved_lines_recompile_nothing(copy):
    for path in (copy / "kernels_cpu").rglob("*.py"):
        text = re.sub(r'(?m)^( *""")(\w)', r"\1Edited. \2", path.read_text())
        path.write_text("# A comment\n\n" + text)
    edit(copy / "kernels_cpu/probes.py", "None:\n", 'None:\n    """New."""\n    # and a comment\n')
    assert run(copy, RUN_CPU) == (ON_CPU, set())


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_file_edited_after_import_does_not_lend_its_key_to_the_old_code(copy):
    edit(copy / "kernels_cpu/probes.py", "share(6,", "share(8,")
    editing = """
        import pathlib, kernels_cpu
        path = pathlib.Path("kernels_cpu/probes.py")
        path.write_text(path.read_text().replace("share(8,", "share(10,"))
    """
    assert run(copy, textwrap.dedent(editing) + RUN_CPU) == (ON_CPU | {"direct": 8}, {"direct"})
    assert run(copy, RUN_CPU) == (ON_CPU | {"direct": 10}, {"direct"})


@needs_cuda
@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_device_function_recompiles_its_users_and_errors_follow_moved_lines(copy):
    (result, place, binaries), compiled = run(copy, RUN_CUDA)
    assert (result, place, len(compiled)) == (2, "probes.py:13:", 4)
    edit(copy / "kernels_cuda/formulas.py", "return x - y\n", "return x - y - y\n")
    edit(copy / "kernels_cuda/probes.py", "    x[3]", "    # A comment\n    x[3]")
    (result, place, later), compiled = run(copy, RUN_CUDA)
    assert (result, place) == (-1, "probes.py:14:")
    assert compiled == {"calls (emulator)", "calls (sm_75)"}
    assert (later[0] == binaries[0], later[1] == binaries[1]) == (False, True)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_scripts_kernels_that_share_a_name_come_from_different_processes_into_one(copy):
    source = textwrap.dedent("""
        from typing import NamedTuple
        import numpy as np
        from kernels_cpu.runtime.kernel import Floats, kernel, routine
        from kernels_cpu.runtime.simd import keep_loops_rolled

        class Place(NamedTuple):
            offset: int

        def filler(value):
            @routine
            def put(x, offset):
                keep_loops_rolled()  # so that it is not inlined, and has a symbol
                x[offset] = value

            @kernel
            def fill(part: int, parts: int, x: Floats, place: Place) -> None:
                put(x, place.offset)
            return fill

        x = np.zeros(2, "float32")
        for i, value in enumerate(VALUES):
            filler(value)(1, x, Place(i))
        print(x.tolist())
    """)
    assert run(copy, source.replace("VALUES", "[1]")) == ([1, 0], {"fill"})
    assert run(copy, source.replace("VALUES", "[2]")) == ([2, 0], {"fill"})
    assert run(copy, source.replace("VALUES", "[1, 2]")) == ([1, 2], set())


def fingerprint(source, monkeypatch, other=""):
    """Of `root` in a user's module, which can import the module `other`."""
    for name, text in ("other", other), ("users", "import enum, numba, os, typing\n" + source):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(text, vars(module))
    return Fingerprint(numba.njit(module.root), None, extensions.ON_CPU)


SOURCES = {
    "default": "def root(x={}): return x",
    "keyword": "def root(): return dict(a{}=0)",
    "nested-function": "N = {}\ndef root(): return [N for _ in range(3)]",
    "many-names": "def root(): return " + "+".join(f"a{i}" for i in range(300)) + "\na299 = {}",
    "closure": "root = (lambda n: lambda: n)({})",
    "tuple": "T = (0, ({},))\ndef root(): return T",
    "array": "import numpy\nA = numpy.arange(5000); A[2500] = {}\ndef root(): return A",
    "enum": "class E(enum.IntEnum): A = {}\ndef root(): return E.A",
    "named-tuple": "class P(typing.NamedTuple): a: int = {}\ndef root(): return P()",
    "options": "f = numba.njit(fastmath={} == 1)(lambda: 0)\ndef root(): return f()",
    "recursion": "@numba.njit\ndef f(n): return f(n - {})\ndef root(): return f(3)",
    "object": "class C: pass\nc = C(); c.n = {}\ndef root(): return c.n",
    "overload": "def f(): pass\nnumba.extending.overload(f)(lambda: lambda: {})\ndef root(): f()",
    "jitable": "@numba.extending.register_jitable\ndef f(): return {}\ndef root(): return f()",
    "module-attribute": "import other\ndef root(): return other.N",
    "module-as-a-value": "import other\ndef root(): m = other; return m.N",
    "late-import": "def root(): import other; return other.N",
    "globals": "def root(): return globals()['N']\nN = {}\ndel os",
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_the_key_follows(source, monkeypatch):
    first, again, edited = (
        fingerprint(source.format(n), monkeypatch, f"N = {n}") for n in (1, 1, 2)
    )
    assert (first.problem, again.problem, edited.problem) == ("", "", "")
    assert first.key == again.key != edited.key


@pytest.mark.parametrize(
    "source",
    [
        "import threading\nlock = threading.Lock()\ndef root(): return lock",
        "def root(): return os.environ['N']",
        "L = []; L.append(L)\ndef root(): return L",
        "def root(): import not_yet_imported",
        "def root(): from .random import N",
    ],
)
def test_what_cannot_be_followed_is_a_problem(source, monkeypatch):
    assert "cannot follow" in fingerprint(source, monkeypatch).problem


def test_an_llvm_constant_keeps_its_key_once_a_compilation_has_printed_it():
    def key(constant):
        return Fingerprint(lambda: constant, ()).key

    zero, one = (ir.Constant(ir.IntType(8), n) for n in (0, 1))
    before = key(zero)
    assert str(zero) == "i8 0"
    assert key(zero) == before != key(one)


def test_a_constant_that_changes_under_a_compiled_helper_is_not_cached(monkeypatch, tmp_path):
    """Numba keeps the helper's old code, which must not be saved under the new value's key."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    exec("N = 1\nf = njit(lambda: N)\nroot = lambda: f()", names := {"njit": numba.njit})
    assert compile_cached(names["root"], numba.int64())() == 1
    (saved,) = tmp_path.iterdir()
    names["N"] = 2
    compile_cached(names["root"], numba.int64())
    assert list(tmp_path.iterdir()) == [saved]


@pytest.mark.parametrize(("module", "is_cached"), [("kernels_cpu.probe", True), ("script", False)])
def test_a_helper_that_was_compiled_outside_any_kernel_is_trusted_only_if_ours(module, is_cached):
    source = "N = 1\nf = njit(lambda: N)\nroot = lambda: f()"
    exec(source, names := {"njit": numba.njit, "__name__": module})
    assert names["f"]() == 1
    assert (not Fingerprint(names["root"], ()).problem) == is_cached


def linked_functions(compiled):
    """Each function that Numba links in leaves a global variable, even if LLVM inlines it."""
    for variable in compiled.library._get_module_for_linking().global_variables:
        rest, parts = variable.name.removeprefix("_ZN08NumbaEnv"), []
        while size := re.match(r"\d+", rest):
            parts.append(rest[size.end() :][: int(size[0])])
            rest = rest[size.end() + int(size[0]) :]
        if parts[:1] == ["kernels_cpu"]:
            yield ".".join(parts).replace("_3clocals_3e", "<locals>")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_function_in_a_built_in_kernel_is_in_its_key():
    seen = set()
    for each in BUILT_IN:
        signature = numba.void(*_numba_types(each.function, numba.float32))
        dispatcher = compile_cached(each.function, signature)
        (compiled,), found = dispatcher.overloads.values(), dispatcher._cache.fingerprint
        keyed = {f"{x.__module__}.{x.__qualname__}" for x in found.definitions}
        intrinsics = re.findall(r"<intrinsic (\w+)>", str(compiled.type_annotation))
        keyed |= {x.__name__ for x in found.definitions}  # which is all that names an intrinsic
        used = {*linked_functions(compiled), *intrinsics}
        assert (each.name, found.problem, used - keyed) == (each.name, "", set())
        seen |= used
    assert {"kernels_cpu.microkernel._step", "load"} <= seen


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_run_that_compiles_prunes_only_our_entries_that_are_long_unused(copy):
    root = copy / "cache"
    (current,) = root.iterdir()
    used, entry = set(current.iterdir()), next(current.glob("*.direct-*"))
    older, mixed, notes = root / ("a" * 16), root / ("b" * 16), root / "notes"
    elsewhere = copy / "elsewhere"
    for folder in older, mixed, notes, elsewhere:
        folder.mkdir()
        shutil.copy(entry, folder)
    (root / ("c" * 16)).symlink_to(elsewhere)
    foreign = [
        notes / entry.name,
        elsewhere / entry.name,
        shutil.copy(entry, mixed / "backup"),
        script(mixed, "named like an entry", f"results-{'0' * 16}"),
    ]
    recent = shutil.copy(entry, mixed / f"recent-{'0' * 16}")
    age([*root.glob("*/*")], 31)
    age([recent], 29)
    edit(copy / "kernels_cpu/probes.py", "share(6,", "share(9,")
    assert run(copy, RUN_CPU)[1] == {"direct"}
    assert {path for path in used if not path.exists()} == {entry}
    assert (older.exists(), (mixed / entry.name).exists()) == (False, False)
    assert all(path.exists() for path in (*foreign, recent))


def test_a_cache_that_cannot_be_changed_still_loads(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(cache, "folder", lambda: tmp_path / ("a" * 16))
    cache.save("name", "key", b"code")
    age(tmp_path.glob("*/*"), 31)
    for call in "utime", "unlink", "rmdir":
        monkeypatch.setattr(os, call, refuse)
    cache.prune(tmp_path)
    assert cache.load("name", "key") == b"code"

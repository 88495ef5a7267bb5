"""During a check, users' Numba kernels check their bounds. Before and after it, they do not."""

import contextlib
import runpy
import threading

import numba
import numpy as np
import pytest
from numba.core import event
from numba.extending import register_jitable
from support.cuda import needs_cuda

import imperative as paddle
from imperative.autograd import CustomOp, PyLayer
from imperative.kernels import cpu
from imperative.kernels.cpu import Floats
from kernels_cpu.runtime.checked_builds import checked_build
from kernels_cpu.runtime.watching import watching_kernels

exhaustive = pytest.mark.exhaustive


def inputs(*coordinates):
    """A table, and places in it. Made-up places lie outside it."""
    return [paddle.to_tensor([1.0, 2.0, 4.0, 8.0]), paddle.to_tensor(coordinates or [0.5, 2.5])]


def op_of(kernel, **members):
    class Lookup(CustomOp):
        infer = staticmethod(lambda table, at: at)
        cpu_kernel = staticmethod(kernel)

        @staticmethod
        def grad(dout, table, at):
            hits = at.astype("int64").unsqueeze(1) == paddle.arange(4)
            return (hits.astype(dout.dtype) * dout.unsqueeze(1)).sum(0), dout * 0

    return type("Lookup", (Lookup,), members) if members else Lookup


@numba.njit
def lookup(table, at, out):
    for i in range(len(at)):
        out[i] = table[int(at[i])]


@numba.njit(parallel=True)
def in_parallel(table, at, out):
    for i in numba.prange(len(at)):
        out[i] = table[int(at[i])]


@numba.njit
def flat(table, at, out):
    out[0] = table.flat[int(at[0])]


@numba.njit
def catching(table, at, out):
    try:  # noqa: SIM105 - Numba cannot compile `suppress`
        out[0] = table[int(at[0])]
    except Exception:
        pass


@numba.njit
def element(table, place):
    return table[int(place)]


@numba.njit
def with_helper(table, at, out):
    out[0] = element(table, at[0])


@register_jitable
def overloaded(table, place):
    return table[int(place)]


@numba.njit
def with_overload(table, at, out):
    out[0] = overloaded(table, at[0])


@numba.njit
def applying(function, table, at, out):
    out[0] = function(table, at[0])


@cpu.helper
def vector_at(table, place):
    return cpu.load(table, int(place), 1)


@cpu.kernel
def with_vectors(part, parts, table: Floats, at: Floats, out: Floats):
    first, last = cpu.share(len(at), part, parts)
    for i in range(first, last):
        cpu.store(out, i, 1, vector_at(table, at[i]))


def in_a_thread(table, at, out):
    def run():
        with contextlib.suppress(BaseException):
            lookup(table, at, out)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()


def with_signature():
    return numba.njit("void(f4[::1], f4[::1], f4[::1])")(lookup.py_func)


def kind(make, name, *marks):
    return pytest.param(make, name, marks=marks)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        kind(lambda: lookup, "lookup"),
        kind(lambda: in_parallel, "in_parallel"),
        kind(lambda: in_a_thread, "lookup"),
        kind(lambda: with_helper, "with_helper"),
        kind(lambda: lambda *arrays: with_vectors(*arrays, parts=2), "with_vectors"),
        kind(lambda: flat, "flat", exhaustive),
        kind(lambda: catching, "catching", exhaustive),
        kind(lambda: with_overload, "with_overload", exhaustive),
        kind(lambda: lambda *arrays: applying(element, *arrays), "applying", exhaustive),
        kind(with_signature, "lookup", exhaustive),
    ],
)
def test_a_made_up_input_cannot_make_a_kernel_stray(make, name):
    op = op_of(make())
    with pytest.raises(paddle.TraceMismatch, match="kernel of Lookup accesses memory") as caught:
        paddle.check_trace(lambda table, at: op.apply(table, at), inputs())
    rows = {row.split()[0]: row for row in str(caught.value).splitlines()[1:]}
    assert "op.apply(table, at)" in rows["from"]
    assert f"{name}, at test_kernel_bounds.py:" in rows["kernel"]
    assert "int(" in rows["kernel"]
    assert "fresh inputs" in rows["on"]
    assert "is out of bounds" in rows["value"]
    assert all(word in rows["fix"] for word in ("validate", "ranges=", "fresh_inputs=False"))


@pytest.mark.parametrize("check", [paddle.check_trace, paddle.gradcheck])
def test_a_given_input_that_strays_is_not_called_made_up(check):
    with pytest.raises(paddle.TraceMismatch, match="index 4 is out of bounds for axis 0") as caught:
        check(op_of(lookup).apply, inputs(0.5, 4.5))
    assert "the given inputs" in str(caught.value)
    assert "ranges=" not in str(caught.value)


def test_a_gradient_kernel_is_checked():
    def backward(dout, at, dtable, dat):
        lookup(dtable, at + 2, dat)

    op = op_of(lookup, cpu_grad_kernel=staticmethod(backward))
    with pytest.raises(paddle.TraceMismatch, match=r"(?s)of Lookup .*op\.apply.*index 4"):
        paddle.check_trace(lambda table, at: op.apply(table, at), inputs())


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_kernel_in_a_py_layer_is_checked(where):
    class Sample(PyLayer):
        @staticmethod
        def forward(ctx, table, at):
            ctx.arrays = table.numpy(), at.numpy(), at.numpy()
            if where == "forward":
                lookup(*ctx.arrays)
            return at * 2

        @staticmethod
        def backward(ctx, dout):
            lookup(*ctx.arrays)
            return None, dout * 2

    with pytest.raises(paddle.TraceMismatch, match=rf"in Sample\.{where}: lookup"):
        paddle.check_trace(Sample.apply, inputs())


def validated(table, at, out):
    if not ((at >= 0) & (at < len(table))).all():
        raise ValueError("a place is outside the table")
    lookup(table, at, out)


def test_an_op_that_validates_passes():
    report = paddle.check_trace(op_of(validated).apply, inputs(), numeric=True)
    assert any("a place is outside the table" in note for note in report.notes)


def test_a_kernel_may_be_guarded_by_its_caller():
    op = op_of(lookup)

    def by_python(table, at):
        if at.abs().max() >= 4:
            raise ValueError("outside")
        return op.apply(table, at)

    def by_cond(table, at):
        return paddle.static.nn.cond(at.abs().max() < 4, lambda: op.apply(table, at), lambda: at)

    assert paddle.check_trace(by_python, inputs()).notes
    (note,) = paddle.check_trace(by_cond, inputs(0.5, 700.0), check_inputs=[inputs()]).notes
    assert "forced to true" in note


@pytest.mark.parametrize("settings", [{"ranges": {1: (0, 3.5)}}, {"fresh_inputs": False}])
def test_the_suggested_fixes_work(settings):
    assert not paddle.check_trace(op_of(lookup).apply, inputs(), numeric=True, **settings).notes


@exhaustive
def test_numbas_own_bounds_checks_count_as_validation():
    report = paddle.check_trace(op_of(numba.njit(boundscheck=True)(lookup.py_func)).apply, inputs())
    assert any("index is out of bounds" in note for note in report.notes)


def test_a_step_is_checked():
    weight = paddle.nn.Linear(4, 1).weight
    optimizer = paddle.optimizer.SGD(0.1, parameters=[weight])

    def step_with(op):
        def step(at):
            op.apply(weight.flatten(), at).sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        return step

    before = weight.numpy()
    assert (
        "step check passed" in paddle.check_trace(step_with(op_of(validated)), inputs()[1:]).summary
    )
    with pytest.raises(paddle.TraceMismatch, match="kernel of Lookup accesses memory"):
        paddle.check_trace(step_with(op_of(lookup)), inputs()[1:])
    np.testing.assert_array_equal(weight.numpy(), before)


def test_a_second_check_compiles_nothing():
    op = op_of(validated)
    paddle.check_trace(op.apply, inputs())
    with event.install_recorder("numba:compile") as compilations:
        paddle.check_trace(op.apply, inputs())
    assert not compilations.buffer


def test_built_in_kernels_can_still_be_cached():
    """They share helpers with the user's, which the cache must see before Numba compiles them."""
    helpers = cpu.share, cpu.load, cpu.store, vector_at
    before = [list(each.overloads) for each in helpers]
    with watching_kernels(print):
        cpu.kernel(with_vectors.function)(*np.ones((3, 2), "float32"))
    assert [list(each.overloads) for each in helpers] == before
    assert checked_build(cpu.share).overloads


CACHED = """
import numba

@numba.njit(cache=True)
def element(table, place):
    return table[int(place)]

@numba.njit(cache=True)
def kernel(table, at, out):
    out[0] = element(table, at[0])
"""


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=exhaustive)])
def test_the_users_own_build_and_its_cache_are_left_alone(tmp_path, is_compiled):
    (source := tmp_path / "cached.py").write_text(CACHED)
    kernel = runpy.run_path(str(source), run_name="builtins_like")["kernel"]
    memory, out = np.arange(8, dtype="float32"), np.zeros(1, "float32")

    def cache():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.nb?")}

    def reads_past_the_end():
        kernel(memory[:4], np.float32([6]), out)  # which is still within `memory`
        return out[0] == 6

    assert not is_compiled or reads_past_the_end()
    before = cache()
    with pytest.raises(paddle.TraceMismatch, match="out of bounds"):
        paddle.check_trace(op_of(kernel).apply, inputs())
    assert cache() == before
    assert reads_past_the_end()
    assert cache()


@needs_cuda
@pytest.mark.emulated
@pytest.mark.parametrize("runs_there", [False, True])
@exhaustive
def test_a_stray_access_on_the_emulator_is_a_failure(runs_there, request):
    from numba import cuda

    @cuda.jit
    def unguarded(table, at, out):
        i = cuda.grid(1)
        if i < len(at):
            out[i] = table[min(max(int(at[i]), 0), 9)]

    def clamped(table, at, out):
        out[:] = table[at.astype(int).clip(0, 3)]

    if runs_there:
        request.getfixturevalue("emulator")
    op = op_of(clamped, cuda_kernel=unguarded)
    with pytest.raises(paddle.TraceMismatch, match="a CUDA kernel of Lookup accesses") as caught:
        paddle.check_trace(op.apply, inputs())
    for part in "unguarded, at test_kernel_bounds.py:", "large positive", "ranges=", "by thread 0":
        assert part in str(caught.value)

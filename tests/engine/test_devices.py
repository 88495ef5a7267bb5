"""Choosing devices, moving between them, and what a training step may do on one."""

import copy
import inspect
import pickle
import threading
import types

import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.helpers import ROOT, assert_close, leaf, normal, python

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
import imperative.nn.functional as F
import kernels_cpu
import kernels_cuda
from imperative import nn
from imperative.cli.main import main
from imperative.core import devices
from imperative.core.op import OPS
from kernels_cuda import discovery, formulas
from kernels_cuda.emulator.device import Emulator

CPU = paddle.CPUPlace()


def test_the_two_kernel_packages_have_one_interface():
    def spelled(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    on_host = {op.kernel for op in OPS.values() if op.on_host}
    decomposed = {op.kernel for op in OPS.values() if op.decompose}  # where a device has no kernel
    on_cuda, on_cpu = vars(kernels_cuda.kernels).keys(), vars(kernels_cpu.kernels).keys() - on_host
    assert on_cpu - decomposed <= on_cuda <= on_cpu
    for name in vars(kernels_cuda.kernels):
        cpu, cuda = getattr(kernels_cpu.kernels, name), getattr(kernels_cuda.kernels, name)
        is_shared = cuda.__module__.endswith(".slicewise")  # it is given a device's own kernels
        assert cuda is not cpu if is_shared else cuda.__module__.startswith("kernels_cuda"), name
        assert spelled(cuda) == spelled(cpu), name


def classifier(kind=paddle.optimizer.Adam):
    paddle.seed(1)
    model = nn.Sequential(
        *(nn.Conv2D(3, 10, 3, padding=1, bias_attr=False), nn.BatchNorm(10, act="relu")),
        *(nn.MaxPool2D(2), nn.Conv2D(10, 10, 3, 2, groups=10), nn.Dropout(0.2), nn.FC(5)),
    )
    clip = nn.ClipGradByGlobalNorm(1.0)
    return model, kind(0.02, parameters=model.parameters(), grad_clip=clip)


def batch():
    return paddle.to_tensor(normal(12, 3, 11, 11)), paddle.to_tensor(np.arange(12) % 5)


def step(model, optimizer, images, labels):
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


def losses(model, optimizer, count):
    return [step(model, optimizer, *batch()).item() for _ in range(count)]


@pytest.mark.parametrize("kind", [paddle.optimizer.Adam, paddle.optimizer.Momentum])
def test_training_matches_the_cpu_and_its_trace(kind, gpu):
    model, optimizer = classifier(kind)
    got = losses(model, optimizer, 12)
    assert {x.place for x in [*model.parameters(), *optimizer.state_dict().values()]} == {
        paddle.CUDAPlace(gpu.index)
    }
    assert "passed" in paddle.check_trace(model, [batch()[0]]).summary
    paddle.set_device("cpu")
    assert_close(got, losses(*classifier(kind), 12), 1e-4)
    assert got[-1] < 0.8 * got[0]


def test_a_training_step_neither_copies_nor_waits_nor_allocates(gpu, monkeypatch):
    (model, optimizer), data = classifier(), batch()
    for _ in range(3):
        step(model, optimizer, *data)
    with monkeypatch.context() as patch:
        for name in "upload", "download", "wait", "allocate", "free":
            patch.setattr(gpu, name, lambda *_, name=name: pytest.fail(f"a step called {name}"))
        loss = step(model, optimizer, *data)
    assert np.isfinite(loss.item())


def test_a_model_moves_in_the_middle_of_training(gpu):
    paddle.set_device("cpu")
    want, (model, optimizer) = losses(*classifier(), 6), classifier()
    got = losses(model, optimizer, 2)
    for place in paddle.CUDAPlace(gpu.index), CPU:
        got += losses(model.to(place), optimizer, 2)
        assert {x.place for x in [*model.buffers(), *optimizer.state_dict().values()]} == {place}
    assert_close(got, want, 1e-4)


def test_static_programs_run_where_their_executor_is(gpu):
    paddle.set_device("cpu")
    results = []
    for place in CPU, paddle.CUDAPlace(gpu.index):
        main_program, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main_program, startup):
            model = nn.Sequential(nn.Conv2D(3, 4, 3), nn.BatchNorm(4), nn.FC(2))
            loss = model(paddle.static.data("x", [None, 3, 5, 5])).square().mean()
            paddle.optimizer.Momentum(0.01).minimize(loss)
        paddle.seed(0)
        executor, scope = paddle.static.Executor(place), paddle.static.Scope()
        executor.run(startup, scope=scope)
        for _ in range(3):
            feed = {"x": normal(6, 3, 5, 5)}
            (fetched,) = executor.run(main_program, feed, [loss], scope=scope, return_numpy=False)
        assert fetched.place == executor.place == place
        results.append(fetched.item())
    assert results[1] == pytest.approx(results[0], rel=1e-4)


def test_tensors_move_and_gradients_come_home(gpu):
    there, values = paddle.CUDAPlace(gpu.index), normal(2, 3, 4, 5)
    host, own = paddle.to_tensor(values, place="cpu", stop_gradient=False), leaf(values)
    assert (host.place, own.place, paddle.get_device()) == (CPU, there, f"gpu:{gpu.index}")
    assert own.cuda() is own
    assert host.cpu() is host
    assert (host * 2)[[1, 0]].place == F.dropout(host).place == CPU
    mixed = host * own + host.cuda().transpose([1, 0, 2, 3]).cpu().sum()
    assert mixed.place == there
    mixed.cpu().sum().backward()
    assert (host.grad.place, own.grad.place) == (CPU, there)
    assert_close(host.grad, values + values.size)
    assert_close(own.grad, values)
    converted = host.to("float64", there)
    assert (converted.place, converted.dtype) == (there, paddle.float64)
    assert own.to(host).place == CPU


def test_a_write_stays_where_its_target_is(gpu):
    host, own = paddle.zeros([2, 3]).cpu(), paddle.ones([2, 3])
    host[0], own[:, [2]] = own[1] * 2, host[:, :1] + 5
    assert (host.place, host.tolist()) == (CPU, [[2, 2, 2], [0, 0, 0]])
    assert own.tolist() == [[1, 1, 5], [1, 1, 5]]


def test_a_trace_places_its_results_as_eager_code_does(gpu):
    def function(x):
        return x.cpu().mean() * 2, F.dropout(x + 1), x + x if x.place.is_cpu_place() else x - x

    traced = paddle.jit.to_static(function)
    for x in [paddle.ones([2]).cpu(), paddle.ones([2])] * 2:
        got, want = traced(x), function(x)
        assert [out.place for out in got] == [out.place for out in want]
        assert got[2].tolist() == want[2].tolist()


def test_a_py_layers_gradients_come_home(gpu):
    class Sum(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x, y: x + y)
        backward = staticmethod(lambda ctx, dout: (dout, dout))

    host = paddle.to_tensor([1.0], place="cpu", stop_gradient=False)
    Sum.apply(host, leaf([2.0])).backward()
    assert host.grad.place == CPU


def test_a_read_between_registering_and_launching_loses_no_device_error(gpu, monkeypatch):
    x, rows, watch = paddle.zeros([3]), paddle.to_tensor([7]), gpu.register_error

    def watch_then_read_elsewhere(*details):
        number = watch(*details)
        (reader := threading.Thread(target=x.numpy)).start()
        reader.join()
        return number

    monkeypatch.setattr(gpu, "register_error", watch_then_read_elsewhere)
    with pytest.raises(IndexError, match="index 7"):
        x[rows].numpy()


def test_a_busy_gpu_is_passed_over(monkeypatch):
    def refuse():
        raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE")

    found = devices.Survey([Emulator(0), Emulator(1)], "")
    monkeypatch.setattr(found.gpus[0], "open", refuse)
    monkeypatch.setattr(devices, "survey", lambda: found)
    monkeypatch.setattr(devices, "_default", None)
    assert paddle.get_device() == "gpu:1"


def test_two_gpus(monkeypatch):
    found = devices.Survey([Emulator(0), Emulator(1)], "")
    monkeypatch.setattr(devices, "survey", lambda: found)
    monkeypatch.setattr(devices, "_default", "cpu")
    first = paddle.to_tensor([1.0, 2.0], place="gpu:0", stop_gradient=False)
    total = (first.cuda(1) * 3 + first).sum()
    total.backward()
    assert (str(total.place), total.item()) == ("Place(gpu:1)", 12)
    assert (str(first.grad.place), first.grad.tolist()) == ("Place(gpu:0)", [4, 4])


def test_copies_and_pickles_keep_their_place_if_it_exists(gpu):
    layer = nn.Conv2D(2, 3, 3)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert twin.weight.place == layer.weight.place
        np.testing.assert_array_equal(twin.weight, layer.weight)
    source = f"import pickle; print(pickle.loads({pickle.dumps(paddle.ones([]))}))"
    result = python("-c", source, IMPERATIVE_DEVICE="cpu")
    assert "Place(cpu)" in result.stdout
    assert "runs on the CPU" in result.stderr


@pytest.mark.parametrize("workers", [0, 2])
def test_loaders_deliver_to_the_device(workers, gpu):
    rows = paddle.arange(6.0)
    loader = paddle.io.DataLoader(
        paddle.io.TensorDataset([rows]), batch_size=3, num_workers=workers
    )
    assert [(x.place, x.tolist()) for (x,) in loader][1] == (rows.place, [3, 4, 5])
    rows[0] = 9
    assert next(iter(loader))[0].tolist() == [9, 1, 2]


BAD_VALUES = {
    "index 7 is out of range for an axis of size 3": lambda x: x[paddle.to_tensor([0, 7])],
    "index -4 is out": lambda x: x.__setitem__(paddle.to_tensor([-4]), 1),
    "index 1099511627776 is out": lambda x: x[:, paddle.to_tensor([2**40])],
    "label 4 at position 1 ": lambda x: F.cross_entropy(x, paddle.to_tensor([0, 4, 1])),
    "label -1 at position 0 ": lambda x: F.one_hot(paddle.to_tensor([-1]), 3),
    "integer divisor is 0": lambda x: x.astype("int32") // 0,
    "to the power -2 ": lambda x: x.astype("int64") ** -2,
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_a_bad_value_is_raised_once_at_the_next_read(message, gpu):
    x = paddle.zeros([3, 4])
    BAD_VALUES[message](x)
    with pytest.raises((IndexError, ZeroDivisionError), match=message):
        paddle.ones([]).item()
    assert not x.numpy().any()


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "Adam"])
def test_a_bad_label_changes_no_weight(kind, gpu):
    (model, optimizer), (images, labels) = classifier(getattr(paddle.optimizer, kind)), batch()
    step(model, optimizer, images, labels)
    state = [*model.parameters(), *optimizer.state_dict().values()]
    state = [x for x in state if getattr(x, "trainable", True)]
    before = [x.numpy() for x in state]
    step(model, optimizer, images, labels + 1)
    with pytest.raises(IndexError, match="label 5"):
        paddle.device.synchronize()
    for tensor, array in zip(state, before, strict=True):
        np.testing.assert_array_equal(tensor, array)


@pytest.mark.parametrize("count", [1, 2, 37, 1000])
def test_deterministic_gradients_add_in_the_order_of_the_indices(count, gpu, monkeypatch):
    monkeypatch.setitem(devices.FLAGS, "FLAGS_cudnn_deterministic", True)
    monkeypatch.setattr(kernels_cuda.indexing, "_add_in_any_order", None)
    x, rows, dout = (
        leaf(normal(9, 5)),
        np.random.default_rng(0).integers(-9, 9, count),
        normal(count, 5),
    )
    x[paddle.to_tensor(rows)].backward(paddle.to_tensor(dout))
    np.add.at(want := np.zeros((9, 5), np.float32), rows, dout)
    np.testing.assert_array_equal(x.grad, want)


def test_deterministic_sampling_gradients_need_no_atomics(gpu, monkeypatch):
    x, grid, grads = leaf(normal(2, 3, 4, 5)), paddle.to_tensor(normal(2, 9, 9, 2)), []
    for is_deterministic in False, True:
        monkeypatch.setitem(devices.FLAGS, "FLAGS_cudnn_deterministic", is_deterministic)
        grads += paddle.grad(F.grid_sample(x, grid).square(), x)
        monkeypatch.setattr(kernels_cuda.indexing, "_add_in_any_order", None)
    assert_close(*grads)


def test_a_deterministic_gradient_of_roi_align_needs_no_atomics(gpu, monkeypatch):
    x, boxes, grads = leaf(normal(1, 3, 6, 7)), paddle.to_tensor([[0.5, 1, 5, 4.5]] * 2), []
    out = paddle.vision.ops.roi_align(x, boxes, paddle.to_tensor([2], "int32"), 2).square()
    for is_deterministic in False, True:
        monkeypatch.setitem(devices.FLAGS, "FLAGS_cudnn_deterministic", is_deterministic)
        grads += paddle.grad(out, x, retain_graph=True)
        monkeypatch.setattr(kernels_cuda.regions, "_align", None)
    assert_close(*grads)


def test_only_those_three_kernels_have_float_atomics():
    sources = [path.read_text() for path in (ROOT / "kernels_cuda").glob("*.py")]
    assert "".join(sources).count("atomic_add(") == 3


def test_the_pool_reuses_then_empties_itself_then_reports_sizes(monkeypatch):
    small = Emulator(capacity=10 << 20)
    monkeypatch.setattr(devices, "survey", lambda: devices.Survey([small], ""))
    monkeypatch.setattr(devices, "_default", "cpu")
    cuda, megabyte = paddle.device.cuda, 2**18

    def floats(megabytes):
        return paddle.to_tensor(np.ones(megabytes * megabyte, np.float32), place="gpu")

    for _ in range(3):
        floats(6)
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (0, 6 << 20)
    kept = floats(7)
    assert (
        cuda.memory_allocated(0) == cuda.memory_reserved() == cuda.max_memory_reserved() == 7 << 20
    )
    with pytest.raises(MemoryError, match="4.00 MiB more .* hold 7.00 MiB, and 3.00 MiB of 10.00"):
        floats(4)
    assert kept[-1].item() == 1
    del kept
    cuda.empty_cache()
    assert small.free_and_total() == (10 << 20, 10 << 20)


def offered(x, **changes):
    return types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | changes, x=x)


def test_the_cuda_array_interface(gpu):
    x = paddle.arange(24.0).reshape([4, 6])
    view, whole = x[1:, ::-2].__cuda_array_interface__, x.__cuda_array_interface__
    assert (view["shape"], view["strides"], view["typestr"]) == ((3, 3), (24, -8), "<f4")
    assert (view["data"][0] - whole["data"][0], whole["strides"]) == (44, None)
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    taken = paddle.to_tensor(offered(x[1:, ::-2]))
    want = x.numpy()[1:, ::-2]
    x.zero_()
    assert taken.place == x.place
    np.testing.assert_array_equal(taken, want)
    assert paddle.to_tensor(offered(x[:0]), "int32").shape == [0, 6]
    for changes, message in [
        ({"mask": x}, "mask"),
        ({"typestr": "<u4"}, "uint32 is not supported"),
        ({"strides": (24, 3)}, "not aligned"),
        ({"data": (normal(24).ctypes.data, False)}, "not in the memory"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            paddle.to_tensor(offered(x, **changes))


ASKS_FOR_A_GPU = """if True:
    import sys, imperative as paddle
    paddle.set_device("gpu")
    x = paddle.nn.Linear(2, 2).to(paddle.CUDAPlace(0))(paddle.ones([2]).cuda())
    loaded = [name for name in sys.modules if name.startswith(("numba.cuda", "kernels_cuda"))]
    print(x.place, paddle.device.cuda.device_count(), paddle.is_compiled_with_cuda(), bool(loaded))
"""


@pytest.mark.exhaustive
@pytest.mark.slow
def test_selection_and_fallback():
    def run(setting, status=0):
        hides_driver = "import ctypes; load = ctypes.CDLL\n"
        hides_driver += "import imperative; ctypes.CDLL = lambda n: load(n and 'absent' + n)\n"
        source = ASKS_FOR_A_GPU if setting == "emulator" else hides_driver + ASKS_FOR_A_GPU
        return python("-c", source, status=status, IMPERATIVE_DEVICE=setting)

    for setting, reason in ("", "no NVIDIA driver"), ("cpu", "IMPERATIVE_DEVICE is cpu"):
        result = run(setting)
        assert result.stdout == "Place(cpu) 0 False False\n"
        assert result.stderr.count("Warning") == result.stderr.count(reason) == 1
    assert run("emulator").stdout == "Place(gpu:0) 1 True True\n"
    assert "IMPERATIVE_DEVICE is gpu, but there is no NVIDIA driver" in run("gpu", 1).stderr
    assert "must be cpu, gpu or emulator" in run("cuda", 1).stderr


@pytest.mark.parametrize(
    ("driver", "capabilities", "usable", "problem"),
    [
        ("13.0", [(9, 0)], [True], ""),
        ("13.0", [(6, 1), (7, 5)], [False, True], "capability 6.1, and 7.5 is needed"),
        ("11.8", [(9, 0)], [], "supports CUDA 11.8"),
        ("13.0", [], [], "sees no GPU"),
    ],
)
def test_unusable_cards_are_explained(driver, capabilities, usable, problem, monkeypatch):
    fake = types.SimpleNamespace(
        card_count=lambda: len(capabilities),
        version=lambda: driver,
        Card=lambda i: types.SimpleNamespace(name="card", capability=capabilities[i]),
    )
    monkeypatch.setattr(discovery, "driver", fake)
    cards, said, _ = discovery.cards()
    assert list(map(bool, cards)) == usable
    assert problem in said
    assert bool(problem) == bool(said)


def test_the_doctor_compares_kernels(gpu, capsys, monkeypatch):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert report.count("agrees with the CPU") >= 5
    assert all(word in report for word in ("numba-cuda", "lanes", "threads", "cache", gpu.name))
    monkeypatch.setattr(
        kernels_cuda.kernels, "tanh", kernels_cuda.elementwise._unary(formulas.sigmoid)
    )
    assert main(["doctor"]) == 1
    assert "elementwise   DIFFERS" in capsys.readouterr().out


def test_the_doctor_says_why_there_is_no_gpu(capsys, monkeypatch):
    monkeypatch.setattr(devices, "survey", lambda: devices.Survey([], "it is on fire", True))
    assert main(["doctor"]) == 1
    assert "no GPU          it is on fire" in capsys.readouterr().out

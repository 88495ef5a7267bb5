"""The table and the picture of a gradient graph, and the names by which users know ops."""

import gc
import inspect
import math
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from support.helpers import leaf

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, profiler, static
from imperative.autograd import PyLayer, detect_anomaly
from imperative.ir import drawing


def gate(x):
    return x * F.sigmoid(x)


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(4), nn.Linear(4, 4, bias_attr=False)

    def forward(self, x):
        return x + gate(self.fc(self.norm(x)))


class Net(nn.Layer):
    def __init__(self, depth=2):
        super().__init__()
        self.blocks = nn.LayerList([Block() for _ in range(depth)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def ones(*shape):
    return leaf(np.arange(math.prod(shape), dtype="float32").reshape(shape) / 8)


def table(graph):
    """Each line's cells, cut where the heading's are. The first keeps its indentation."""
    heading, *lines = str(graph).splitlines()
    line, shape, end = heading.index("line"), heading.index("shape"), heading.index("saved") + 5
    rows = []
    for x in lines[: -1 if lines[-1].startswith("Some") else None]:
        sizes, memory = re.match(r"(.*\])? *(.*)", x[shape:end]).groups("")
        rows.append((x[:line].rstrip(), x[line:shape].strip(), sizes, memory, x[end:].strip()))
    return rows


def labels(graph):
    return [row[0] for row in table(graph)]


def saved(graph):
    return {row[0].strip(): row[3] for row in table(graph)}


def line_of(function, offset=1):
    return f"test_grad_graph.py:{inspect.getsourcelines(function)[1] + offset}"


def test_calls_are_nested_by_layer_with_their_names_and_lines():
    net = Net(1)
    graph = paddle.grad_graph(net(ones(2, 4).detach()).mean(), net.parameters())
    here = line_of(test_calls_are_nested_by_layer_with_their_names_and_lines, 2)
    assert [row[:3] for row in table(graph)] == [
        ("Net", here, "[2, 4]"),
        ("  blocks.0: Block", line_of(Net.forward, 2), "[2, 4]"),
        ("    blocks.0.norm: layer_norm", line_of(Block.forward), "[2, 4]"),
        ("      blocks.0.norm.weight", "", "[4]"),
        ("      blocks.0.norm.bias", "", "[4]"),
        ("    blocks.0.fc: linear", line_of(Block.forward), "[2, 4]"),
        ("      blocks.0.fc.weight", "", "[4, 4]"),
        ("    gate()", line_of(gate), "[2, 4]"),
        ("      sigmoid", line_of(gate), "[2, 4]"),
        ("      multiply", line_of(gate), "[2, 4]"),
        ("    add", line_of(Block.forward), "[2, 4]"),
        ("mean", here, "[]"),
        ("total", "", ""),
    ]


def test_memory_counts_once_and_not_for_parameters():
    fc, x = nn.Linear(4, 4, bias_attr=False), ones(2, 4)
    fc.weight.stop_gradient = True
    whole = fc(x).exp()  # saves its result, as the product does again
    loss = (whole * whole + x.tile([5, 1])[:2].sin()).sum()
    graph = paddle.grad_graph(loss, [x])
    sizes = {name: size for name, size in saved(graph).items() if size}
    assert sizes == {"exp": "32 B", "sin": "160 B", "total": "192 B"}  # a view holds its base
    loss.backward()
    assert saved(graph)["total"] == "0 B"


def test_norms_appear_once_computed(kernel_calls):
    net, unused, frozen = Net(), leaf([1.0]), paddle.ones([1])
    unused.name, frozen.name = "spare", "fixed"
    loss = net(ones(2, 4)).sum()
    graph = paddle.grad_graph(loss, [*net.parameters(), unused, frozen])
    kernel_calls.clear()
    assert {row[4] for row in table(graph)} == {"pending", "unused", "frozen", ""}
    assert not kernel_calls
    norms = {row[0].strip(): row[4] for row in table(graph.compute())}
    loss.backward()
    for path, x in net.named_parameters():
        assert float(norms[path]) == pytest.approx(np.linalg.norm(x.grad.numpy()), rel=6e-3)
    assert (norms["Net"], norms["spare"], norms["fixed"]) == ("2.83", "unused", "frozen")
    together = np.linalg.norm(np.concatenate([x.grad.numpy().ravel() for x in net.parameters()]))
    assert float(table(graph.summary(1))[1][4]) == pytest.approx(together, rel=6e-3)


def test_depth_and_folding():
    net = Net(12)
    graph = paddle.grad_graph(net(ones(2, 4)).sum(), net.parameters())
    assert labels(graph.summary(1)) == ["Net", "  36 parameters", "sum", "total"]
    assert labels(graph)[-4:-2] == ["  blocks.11: Block", "    3 parameters"]
    assert "      blocks.0.fc.weight" in labels(graph)
    assert "      blocks.11.fc.weight" in labels(graph.summary(math.inf))
    assert saved(graph)["total"] == saved(graph.summary(math.inf))["total"]
    with pytest.raises(ValueError, match="depth"):
        graph.summary(0)


def test_a_loop_is_rolled_up_only_if_it_repeats_itself():
    cell, x = nn.Linear(4, 4, bias_attr=False), ones(2, 4)
    y = x
    for _ in range(30):  # enough for Python to specialize the code
        y = cell(y[:]).tanh()
    rows = ["getitem (30 calls)", "  input 0", "Linear: linear (30 calls)", "tanh (30 calls)"]
    assert labels(paddle.grad_graph(y, [x])) == [*rows, "total"]
    y = x
    for layer in nn.Linear(4, 4), nn.Linear(4, 4):
        y = layer(y).tanh()
    assert labels(paddle.grad_graph(y, [x])).count("tanh") == 2


def test_paths_where_layers_are_not_called_one_by_one():
    net, x = Net(), ones(2, 4)
    assert "blocks.1: Block" in labels(paddle.grad_graph(net.forward(x), [x]))
    joined = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    assert labels(paddle.grad_graph(joined(x), [x]))[1] == "  0: linear + relu"
    traced = paddle.jit.to_static(net)
    traced(x)
    assert "    blocks.1.norm: layer_norm" in labels(paddle.grad_graph(traced(x), [x]))


class Cube(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x * x)
        return x * x * x

    @staticmethod
    def backward(ctx, dout):
        return 3 * ctx.saved_tensor()[0] * dout


def test_a_py_layer_has_its_name_and_its_memory():
    x = ones(2, 4)
    assert saved(paddle.grad_graph(Cube.apply(x), [x]))["Cube"] == "32 B"


def test_a_fused_function_has_its_name():
    assert paddle.fuse(gate)(ones(2, 4)).grad_fn.name() == "gate"


def test_a_graph_keeps_no_layer_or_frame_alive():
    def run():
        net, local = Net(1), ones(2, 4)
        net.kept = out = net(local)  # a cycle, if a node referred to its layer
        return out, weakref.ref(net), weakref.ref(local)

    gc.disable()
    try:
        out, net, local = run()
        assert net() is local() is None
    finally:
        gc.enable()
    assert out.grad_fn.name() == "add"


def test_a_layer_belongs_to_its_thread_and_ends_with_an_error():
    class Failing(nn.Layer):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                results.append(pool.submit(lambda: x.exp()).result())
            raise KeyError

    x, results = ones(2), []
    with pytest.raises(KeyError):
        Failing()(x)
    assert "Failing" not in str(paddle.grad_graph([*results, x.sin()], [x]))


@pytest.mark.parametrize("has_graphviz", [False, True])
def test_the_picture(monkeypatch, has_graphviz):
    if has_graphviz and not drawing.shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    if not has_graphviz:
        monkeypatch.setattr(drawing.shutil, "which", lambda _: None)
    net, x = Net(), ones(2, 4)
    x.name = 'a<"\\'
    graph = paddle.grad_graph(net(x).sum(), [x, *net.parameters()])
    text = " ".join(ElementTree.fromstring(graph._repr_svg_()).itertext())
    for part in "blocks.1: Block", "blocks.1.norm: layer_norm", "weight [4, 4]", "saves", x.name:
        assert part in text
    assert graph.to_dot().count("subgraph") == 5  # the net, and each block and its gate
    assert graph.to_dot().count("->") == 2 * 7 + 1


CALLS = {
    "layer_norm": lambda x: F.layer_norm(x, 4),
    "instance_norm": lambda x: nn.InstanceNorm1D(2)(x),
    "conv1d": lambda x: nn.Conv1D(2, 2, 1)(x),
    "batch_norm": lambda x: nn.BatchNorm1D(2)(x),
    "linear": lambda x: nn.Linear(4, 2)(x),
    "matmul": lambda x: x @ x.mT,
    "subtract": lambda x: 1 - x,
    "mean": lambda x: x.mean(),
    "unbind": lambda x: x.unbind()[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_an_op_has_the_name_that_was_called(name, capsys):
    with profiler.Profiler() as session:
        out = CALLS[name](ones(2, 2, 4))
    session.summary()
    assert re.search(f"^{name} ", capsys.readouterr().out, re.M)
    assert out.grad_fn.name() == CALLS[name](ones(2, 2, 4)).grad_fn.name() == name
    with static.program_guard(program := static.Program(), static.Program()):
        CALLS[name](static.data("x", [2, 2, 4]))
    assert program.ops[-1].name == name


NORMS = {
    "layer_norm": lambda: nn.LayerNorm(2),
    "instance_norm": lambda: nn.InstanceNorm1D(2),
    "group_norm": lambda: nn.GroupNorm(1, 2),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_program_prints_the_norm_that_was_called(name):
    with static.program_guard(program := static.Program(), static.Program()):
        static.append_backward(NORMS[name]()(static.data("x", [3, 2, 2])).sum())
    assert re.findall(r"= (\w+_norm\w*)\(", str(program)) == [name, f"{name}_grads"]
    assert ("group_norm" in str(program)) == (name == "group_norm")
    assert "group_norm" in [each.type for each in program.ops]


def test_errors_have_that_name_too(tmp_path):
    out = F.layer_norm(ones(2, 4), 4)
    with detect_anomaly(), pytest.raises(FloatingPointError) as caught:
        out.backward(paddle.full([2, 4], math.nan), retain_graph=True)
    assert caught.match(r"(?s)gradient of layer_norm.*out = F.layer_norm")
    assert "group_norm" not in str(caught.value)
    out.backward()
    with pytest.raises(RuntimeError, match="gradient of layer_norm needs"):
        out.backward()
    paddle.jit.save(nn.LayerNorm(4), tmp_path / "norm", [static.InputSpec([2, 4])])
    with detect_anomaly(), pytest.raises(FloatingPointError, match="^layer_norm was given a NaN"):
        paddle.jit.load(tmp_path / "norm")(paddle.full([2, 4], math.nan))


def test_operators_without_a_wrapper_can_be_pickled():
    assert pickle.loads(pickle.dumps(paddle.Tensor.__add__)) is paddle.Tensor.__add__


def test_grad_fn():
    x = ones(2)
    product = (x.exp() * x).grad_fn
    assert [node.name() for node in product.next_functions] == ["exp", "leaf"]
    assert repr(product) == f"<gradient of multiply, from {line_of(test_grad_fn, 2)}>"
    assert x.grad_fn is x.detach().exp().grad_fn is None


@pytest.mark.parametrize(
    ("weights", "norms"), [(None, ["1.41", "10", "1"]), (2.0, ["pending"] * 3)]
)
def test_backward_on_the_same_outputs_fills_in_the_norms(weights, norms):
    x = paddle.to_tensor([3.0, 4.0], stop_gradient=False)
    loss = x.square().sum()
    graph = paddle.grad_graph(loss, [x])
    loss.backward(weights and paddle.to_tensor(weights))
    assert [line.split()[-1] for line in str(graph).splitlines()[1:-1]] == norms
    assert x.grad.tolist() == [6 * (weights or 1), 8 * (weights or 1)]

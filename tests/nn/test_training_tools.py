"""`flops`, `ModelAverage` and trace files. The expected numbers are Paddle 3.3.1's."""

import json
import textwrap

import pytest
from support.helpers import python, script

import imperative as paddle
from imperative import flops, nn


@pytest.mark.parametrize(
    ("make", "size", "count"),
    [
        (lambda: nn.Conv2D(4, 6, 3, groups=2), [2, 4, 8, 8], 8208),
        (lambda: nn.Conv2D(4, 6, 3, bias_attr=False), [2, 4, 8, 8], 15552),
        (lambda: nn.Conv2DTranspose(4, 6, 3, stride=2), [2, 4, 8, 8], 128316),
        (lambda: nn.Linear(8, 5), [2, 4, 8], 320),
        (lambda: nn.BatchNorm2D(4), [2, 4, 8, 8], 1024),
        (lambda: nn.AvgPool2D(2), [2, 4, 8, 8], 128),
        (lambda: nn.AdaptiveAvgPool2D(3), [2, 4, 8, 8], 360),
        (nn.ReLU, [2, 4], 0),
    ],
)
def test_flops_counts_as_paddle_does(make, size, count):
    assert flops(nn.Sequential(make()), size) == count


def test_flops_takes_a_users_count_and_leaves_no_mark(capsys):
    def count(layer, inputs, out):
        layer.total_ops += inputs[0].numel()

    net = nn.Sequential(nn.Linear(8, 5), nn.Sigmoid())
    assert flops(net, [1, 8], {nn.Sigmoid: count}, print_detail=True) == 45
    assert "[1, 8]" in capsys.readouterr().out
    assert net.training
    assert not hasattr(net[1], "total_ops")


def test_model_average_has_paddles_windows_and_resumes():
    weight, means = paddle.create_parameter([1], "float32"), []
    weight.sum().backward()
    state = {}
    for step in range(1, 17):
        average = paddle.incubate.ModelAverage(0.3, [weight], 2, 4)
        average.set_state_dict(state)
        weight.set_value(paddle.full([1], step))
        average.step()
        with average.apply():
            means.append(weight.item())
        assert weight.item() == step
        state = average.state_dict()
    assert means == [1, 1.5, 2, 3.5, 4, 5.5, 6, 7.5, 8, 8.5, 10, 10.5, 11, 11.5, 13.5, 14]


def test_fused_linear_may_keep_its_weight_transposed():
    layer, x = paddle.incubate.nn.FusedLinear(2, 3, transpose_weight=True), paddle.eye(2)
    assert layer(x).tolist() == layer.weight.T.tolist()


@pytest.mark.parametrize("timer_only", [False, True])
def test_a_chrome_trace_has_an_event_for_each_op(tmp_path, timer_only):
    export = paddle.profiler.export_chrome_tracing(tmp_path / "log", "worker")
    x = paddle.to_tensor([1.0], stop_gradient=False)
    with paddle.profiler.Profiler(on_trace_ready=export, timer_only=timer_only):
        x.exp().backward()
    (file,) = (tmp_path / "log").glob("worker_*.json")
    events = {(each["name"], each["cat"]) for each in json.loads(file.read_text())["traceEvents"]}
    assert events >= {("exp", "forward"), ("exp", "backward")} or timer_only
    assert bool(events) != timer_only


def test_a_loader_shows_no_collate_fn_unless_it_was_given_one():
    """PaddleClas takes one as a sign that labels are mixed, and then reports no accuracy."""
    loader = paddle.io.DataLoader(range(2), batch_size=2)
    assert (loader.collate_fn, next(iter(loader)).tolist()) == (None, [0, 1])


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_another_loss_may_edit_the_labels_after_cross_entropy(reduction):
    x, labels = paddle.to_tensor([[0.0, 0.0]], stop_gradient=False), paddle.to_tensor([1])
    loss = nn.functional.cross_entropy(x, labels, reduction=reduction)
    labels[labels == 1] = 0
    loss.sum().backward()
    assert x.grad.tolist() == [[0.5, -0.5]]


@pytest.mark.slow
def test_under_run_scalars_count_as_one_element_and_assign_sets_the_shape(tmp_path):
    source = """
        import paddle
        loss = paddle.ones([2]).sum()
        total = loss.numpy()
        total += loss.numpy()
        print(total[0], total.shape, repr(total), type(total / 2))
        paddle.save({"best": total}, "state")
        print(paddle.load("state")["best"].item(), paddle.concat([loss, loss]).tolist())
        print(paddle.nn.Linear(2, 2, paddle.nn.initializer.Assign([1, 2])).weight.tolist())
    """
    path = script(tmp_path, textwrap.dedent(source))
    assert python("-m", "imperative", "run", path, cwd=tmp_path).stdout.splitlines() == [
        "4.0 () array(4., dtype=float32) <class 'numpy.float32'>",
        "4.0 [2.0, 2.0]",
        "[1.0, 2.0]",
    ]


def test_summary_gives_a_list_whole_to_a_forward_that_takes_one_argument():
    class Joined(nn.Linear):
        def forward(self, parts):
            return super().forward(paddle.concat(parts))

    assert paddle.summary(Joined(2, 1), input=[paddle.ones([1])] * 2)["total_params"] == 3


@pytest.mark.parametrize("kind", [nn.initializer.Normal, nn.initializer.TruncatedNormal])
def test_a_weight_in_place_of_the_mean_is_an_error_only_when_it_is_used(kind):
    mistaken = kind(weight := paddle.ones([2, 2]), std=0.02)
    with pytest.raises(TypeError, match="call the initializer on it"):
        mistaken(weight)

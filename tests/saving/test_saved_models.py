"""Models that run without their source: `jit.save`, and static programs."""

import copy
import json
import pickle

import numpy as np
import pytest
from support.exporting import reloaded
from support.helpers import ROOT, assert_close, leaf, normal, python, script
from support.networks import Attends, Doubles, small_resnet
from support.programs import batch, classifier

import imperative as paddle
import imperative.nn.functional as F
from imperative import jit, nn, static
from imperative.core.op import SAVED_OPS
from imperative.static import InputSpec

IMAGES = [InputSpec([None, 3, None, None], name="images")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Flatten(2), nn.Conv1D(3, 3, 3), nn.MaxPool1D(2)),
        lambda: nn.Sequential(nn.MaxPool2D(2), nn.Conv2DTranspose(3, 2, 2), nn.AvgPool2D(2)),
        lambda: lambda x: F.unfold(x, 2).topk(2, 1)[0].logsumexp(1),
        lambda: lambda x: paddle.einsum("nchw,ndhw->ncd", x, x).sort().norm(axis=1),
        lambda: lambda x: F.cosine_similarity(x, x.flip(2)).diagonal(0, 1, 2),
        lambda: (
            lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=x.shape)
        ),
    ],
)
def test_open_sizes_are_open(make, tmp_path):
    loaded = reloaded(layer := make(), tmp_path, IMAGES)
    for x in paddle.randn([1, 3, 9, 4]), paddle.randn([3, 3, 4, 9]):
        assert loaded(x).tolist() == layer(x).tolist()


def test_arguments_go_by_their_keys(tmp_path):
    spec = [{"a": InputSpec([1]), "b": InputSpec([1])}, True]
    loaded = reloaded(lambda pair, flag: pair["a"] - pair["b"], tmp_path, spec)
    a, b = paddle.zeros([1]), paddle.ones([1])
    assert loaded({"b": b, "a": a}) == loaded({"a": a, "b": b}, True) == loaded(a, b) == -1
    with pytest.raises(TypeError, match="argument True, got False"):
        loaded({"a": a, "b": b}, False)
    with pytest.raises(TypeError, match="pair_1.*got nothing"):
        loaded({"a": a})


def test_two_loaded_models_train_together(tmp_path):
    twins = [reloaded(layer, tmp_path, [InputSpec([1, 2])]) for layer in [nn.Linear(2, 2)] * 2]
    assert (
        len(paddle.optimizer.Momentum(0.1, 0.9, nn.Sequential(*twins).parameters()).state_dict())
        == 4
    )


SAVED = [ROOT / "tests" / "saved" / name for name in ("model-1", "loss-1")]
LATER = sorted((ROOT / "tests" / "saved" / "ops").glob("*.json"))


def test_the_kept_models_hold_every_op():
    files = [json.loads(path.with_suffix(".json").read_text()) for path in SAVED + LATER]
    graphs = [graph for file in files for graph in file["graphs"].values()]
    kept = {step["op"] for graph in graphs for step in graph["ops"]}
    assert kept == SAVED_OPS.keys(), "run tests/saved/add_op.py for a row of each new op"


@pytest.mark.parametrize("path", LATER, ids=lambda path: path.stem)
def test_the_model_of_one_row(path):
    with np.load(path.with_suffix(".npz")) as recorded:
        inputs = [recorded[name] for name in recorded if name.startswith("arr_")]
        for i, got in enumerate(jit.load(path.with_suffix(""))(*inputs)):
            assert_close(got, recorded[f"output_{i}"], 1e-4)


def test_the_models_of_version_1():
    model, loss = map(jit.load, SAVED)
    with np.load(SAVED[0].with_suffix(".npz")) as recorded:
        for mode in "eval", "train":
            paddle.seed(0)
            for name, got in getattr(model, mode)()(recorded["input"]).items():
                assert_close(got, recorded[f"{mode}/{name}"], 1e-4)
    scores = np.log(np.float32([[1, 3], [2, 5]]))
    assert_close(loss(scores, np.array([0, -100])), np.log(4))


def test_any_size_in_another_process(tmp_path):
    model = small_resnet()
    model(paddle.randn([4, 3, 8, 8]))
    before = copy.deepcopy(model.state_dict()), paddle.get_rng_state()[0].tolist()
    jit.save(model, tmp_path / "model", IMAGES)
    assert (model.training, paddle.get_rng_state()[0].tolist()) == (True, before[1])
    for state in model.state_dict(), paddle.load(tmp_path / "model"):
        assert {k: x.tolist() for k, x in state.items()} == {
            k: x.tolist() for k, x in before[0].items()
        }
    paddle.save(inputs := [normal(1, 3, 5, 9), normal(7, 3, 12, 4)], tmp_path / "in")
    source = """
        import imperative as paddle
        paddle.save([*map(paddle.jit.load("model"), paddle.load("in"))], "out")
    """
    python(script(tmp_path, source), cwd=tmp_path)
    for x, got in zip(inputs, paddle.load(tmp_path / "out"), strict=True):
        assert got.tolist() == model.eval()(paddle.to_tensor(x)).tolist()


@pytest.mark.exhaustive_if_emulated
def test_a_loaded_model_trains_as_its_source_does(tmp_path, device):
    original = small_resnet()
    original.stem[0].weight.stop_gradient = True
    results = []
    for model in reloaded(original, tmp_path, IMAGES), original:
        paddle.seed(1)
        optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
        for size in 3, 2:
            model.train()(paddle.to_tensor(normal(size, 3, 6, 6))).square().mean().backward()
            optimizer.step()
        results.append({key: x.tolist() for key, x in model.state_dict().items()})
    assert results[0] == results[1]


def test_a_loaded_model_can_be_copied_traced_and_saved_again(tmp_path):
    original, x = small_resnet().eval(), paddle.randn([3, 3, 7, 5])
    loaded = reloaded(original, tmp_path, IMAGES)
    traced = jit.to_static(lambda x: loaded(x), IMAGES, full_graph=True)
    traced(paddle.ones([2, 3, 8, 8]))
    twins = copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))
    for model in *twins, traced, reloaded(loaded, tmp_path):
        assert model(x).tolist() == original(x).tolist()
    with paddle.no_grad():
        assert loaded(x).stop_gradient
        twins[0].parameters()[0].zero_()
    assert twins[0](x).tolist() != loaded(x).tolist() == original(x).tolist()


def test_arguments_and_results_of_many_kinds(tmp_path):
    model, ids = Attends().eval(), paddle.randint(9, shape=[3, 5])
    loaded, want = (
        reloaded(model, tmp_path, [InputSpec([None, None], "int64"), 0.5]),
        model(ids, 0.5),
    )
    got = loaded(ids=ids)
    assert (got["more"][0].tolist(), got["more"][1]) == (want["more"][0].tolist(), 5)
    assert got["scores"].tolist() == want["scores"].tolist()
    assert loaded.state_dict()["words.weight"] is loaded.state_dict()["scores.weight"]
    with pytest.raises(ValueError, match=r"saved for.*int64.*float32\[3, 5\]"):
        loaded(ids.astype("float32"))
    with pytest.raises(TypeError, match=r"takes \['ids'\], got 2"):
        loaded(ids, ids)


def test_to_static_supplies_the_spec(tmp_path):
    layer, x = nn.Linear(2, 3), paddle.ones([4, 2])
    with pytest.raises(TypeError, match="input_spec"):
        jit.save(layer, tmp_path / "model")
    assert reloaded(jit.to_static(layer, [InputSpec([None, 2])]), tmp_path)(x[:1]).shape == [1, 3]
    jit.to_static(layer)(x)
    assert reloaded(layer, tmp_path)(x).shape == [4, 3]


def test_a_branch_on_a_size_is_checked_when_it_runs(tmp_path):
    with pytest.warns(UserWarning, match="runs only while"):
        loaded = reloaded(lambda x: x * 2 if x.shape[0] < 9 else x, tmp_path, [InputSpec([None])])
    assert loaded(paddle.ones([8])).sum() == 16
    with pytest.raises(ValueError, match=r"test_saved_models.py.*relies on x.shape\[0\] < 9"):
        loaded(paddle.ones([9]))


class Remembers(nn.Layer):
    def __init__(self):
        super().__init__()
        self.total = paddle.zeros([])

    def forward(self, x):
        self.total = self.total + x.sum()
        return self.total


def hooked(x, weight=leaf(2.0)):  # noqa: B008
    (y := x * weight).register_hook(lambda grad: -grad)
    return y


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: Doubles.apply(x), "cannot save.*Doubles.*test_saved_models.py"),
        (hooked, "the gradient hook on multiply"),
        (lambda x: x if x.sum() > 0 else -x, "test_saved_models.py.* reads a tensor's value"),
        (lambda x: x * len(x), r"x.shape\[0\] as a plain number"),
        (Remembers(), "replaces total"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(model, message, tmp_path):
    with pytest.raises((ValueError, RuntimeError), match=message):
        jit.save(model, tmp_path / "model", [InputSpec([None, 2])])
    assert not list(tmp_path.iterdir())


def test_bad_files(tmp_path):
    for name in "a", "b":
        jit.save(nn.Linear(2, 2), tmp_path / name, [InputSpec([1, 2])])
    text = (tmp_path / "a.json").read_text()
    for cause, content in {
        "is damaged": text[:-9],
        "checksum": text.replace("matmul", "divide"),
        "format version 2": text.replace('"version": 1', '"version": 2'),
        "not saved together": (tmp_path / "b.json").read_text(),
        "not the program of these weights": '{"base_code": {"magic": "pir"}}',
    }.items():
        (tmp_path / "a.json").write_text(content)
        with pytest.raises(ValueError, match=f"a.json .*{cause}"):
            jit.load(tmp_path / "a")
    (tmp_path / "settings.json").write_text("{}")
    with pytest.raises(FileExistsError, match="settings.json"):
        jit.save(nn.Linear(2, 2), tmp_path / "settings", [InputSpec([1, 2])])
    (tmp_path / "a.json").write_text(json.dumps(json.loads(text), indent=2, sort_keys=True))
    assert jit.load(tmp_path / "a")(paddle.ones([1, 2])).shape == [1, 2]


def test_static_programs_resume_and_serve(tmp_path):
    executor, feed = static.Executor(), batch(4)
    with static.scope_guard(static.Scope()):
        main, _, scores, loss = classifier(
            lambda: paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 1))
        )
        executor.run(main, feed)
        static.save(main, tmp_path / "run")
        static.save_inference_model(tmp_path / "serve", main.var("x"), [scores], executor)
        with pytest.raises(ValueError, match=r"lacks \['label'\]"):
            static.save_inference_model(tmp_path / "serve", main.var("x"), loss, executor)
        (predicted,) = executor.run(main.clone(for_test=True), {"x": feed["x"][:1]}, [scores])
        losses = [executor.run(main, feed, [loss]) for _ in range(2)]
    with static.scope_guard(static.Scope()):
        static.load(main, tmp_path / "run", executor)
        assert [executor.run(main, feed, [loss]) for _ in range(2)] == losses
    with static.scope_guard(static.Scope()):
        program, names, targets = static.load_inference_model(tmp_path / "serve", executor)
        (got,) = executor.run(program, {names[0]: feed["x"][:1]}, targets)
        assert got.tolist() == predicted.tolist()
        assert jit.load(tmp_path / "serve")(feed["x"][:1]).tolist() == predicted.tolist()
        with pytest.raises(ValueError, match="has nothing under that name"):
            static.load(classifier()[0], tmp_path / "run")


def test_a_traced_model_runs_under_an_executor(tmp_path):
    jit.save(lambda x: F.relu(x), tmp_path / "model", [InputSpec([None], name="values")])
    program, names, targets = static.load_inference_model(tmp_path / "model")
    assert static.Executor().run(program, {"values": [-1, 2]}, targets)[0].tolist() == [0, 2]
    assert names == ["values"]

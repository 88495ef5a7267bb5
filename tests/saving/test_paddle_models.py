"""The inference models that Paddle saved: what they become, and what is wrong with bad ones."""

import itertools
import json
import pickle
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
from support.helpers import TESTS, assert_close
from support.paddle_programs import run_as_paddle  # noqa: F401

import imperative as paddle
from imperative import fluid, jit, static
from imperative.serialization.paddle_programs import legacy_reader

SAVED = TESTS / "conformance" / "saved"
# Each model, and the file with an input and Paddle's result for it.
MODELS = {
    "fluid/inference": "fluid/static.npz",
    "pdmodel/model": "pdmodel/expected.npz",
    "pir/model": "pir/expected.npz",
}

pytestmark = pytest.mark.usefixtures("fresh_programs")


def example(model):
    with np.load(SAVED / MODELS[model]) as arrays:
        return arrays["image"], arrays["output"]


@pytest.fixture
def copies(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "saved")


@pytest.mark.parametrize("script", ["open_fluid.py", "open_modern.py"])
def test_scripts_open_all_that_paddle_saved(script, run_as_paddle, monkeypatch):  # noqa: F811
    monkeypatch.chdir(SAVED)
    monkeypatch.syspath_prepend(SAVED)
    with pytest.raises(SystemExit) as ending:
        run_as_paddle(SAVED / script)
    sys.modules.pop("networks", None)
    assert not ending.value.code


@pytest.mark.parametrize("model", MODELS)
def test_a_model_is_an_ordinary_one(model, tmp_path):
    (image, want), layer = example(model), jit.load(SAVED / model)
    assert_close(layer(image[:2]), want[:2], atol=2e-6)
    jit.save(layer, tmp_path / "ours")
    assert_close(jit.load(tmp_path / "ours")(image), want, atol=2e-6)
    paddle.onnx.export(layer, tmp_path / "ours")
    session = onnxruntime.InferenceSession(tmp_path / "ours.onnx")
    assert_close(session.run(None, {"image": image})[0], want, atol=2e-6)

    layer.train()
    sgd, losses = paddle.optimizer.SGD(0.01, parameters=layer.parameters()), []
    assert [p.trainable for p in layer.parameters()].count(False) == 2  # the running statistics
    for _ in range(2):
        losses.append(layer(image).square().mean())
        losses[-1].backward()
        assert all(p.grad is not None for p in layer.parameters() if p.trainable)
        sgd.step()
        sgd.clear_grad()
    assert losses[1] < losses[0]


def test_training_moves_the_statistics_unless_the_program_fixes_them():
    for model, moves in ("fluid/inference", True), ("pir/model", False):
        layer = jit.load(SAVED / model)
        (mean,) = (x for key, x in layer.state_dict().items() if key.endswith("w_1"))
        before = mean.tolist()
        layer.train()
        layer(example(model)[0] + 1)
        assert (mean.tolist() != before) == moves


@pytest.mark.parametrize(
    ("model", "path", "filenames"),
    [
        ("pir/model", "pir", {}),
        ("pir/model", "pir/model.json", {}),
        ("pdmodel/model", "pdmodel/model.pdmodel", {}),
        ("pdmodel/model", "pdmodel", {"model": "model.pdmodel", "params": "model.pdiparams"}),
        ("fluid/inference", "fluid/inference/__model__", {}),
        ("fluid/inference", "fluid/inference_two_files", {"model": "model", "params": "params"}),
    ],
)
def test_paths_that_lead_to_a_model(model, path, filenames):
    given = {f"{kind}_filename": name for kind, name in filenames.items()}
    program, feeds, targets = static.load_inference_model(SAVED / path, **given)
    image, want = example(model)
    assert feeds == ["image"]
    assert_close(static.Executor().run(program, {"image": image}, targets)[0], want, atol=2e-6)


def test_state_has_the_keys_and_flags_that_jit_save_noted(copies):
    want = paddle.load(SAVED / "pdmodel/state.pdparams", return_numpy=True)
    for path in "pdmodel/model", "pdmodel/model.pdiparams":
        np.testing.assert_equal(paddle.load(SAVED / path, return_numpy=True), dict(want))
    info = copies / "pdmodel/model.pdiparams.info"
    notes = pickle.loads(info.read_bytes())
    notes["linear_0.w_0"]["trainable"] = False
    del notes["linear_0.b_0"]["trainable"]
    info.write_bytes(pickle.dumps(notes, 2))
    layer = jit.load(copies / "pdmodel/model")
    assert layer.state_dict().keys() == want.keys()
    assert layer.state_dict()["5.weight"].stop_gradient
    assert "5.bias" in dict(layer.named_buffers())


def test_a_fluid_script_fine_tunes_a_model_by_its_names():
    exe, (image, _) = fluid.Executor(), example("fluid/inference")
    program, _, (scores,) = fluid.io.load_inference_model(SAVED / "fluid/inference", exe)
    assert scores.name == "save_infer_model/scale_0.tmp_0"
    for name in "fc_0.w_0", "fc_0.b_0":
        slot = fluid.global_scope().find_var(name).get_tensor()
        slot.set(np.zeros_like(slot), fluid.CPUPlace())
    assert_close(exe.run(program, {"image": image}, [scores])[0], np.full((6, 3), 1 / 3))

    startup, before = fluid.Program(), np.array(fluid.global_scope().find_var("conv2d_0.w_0"))
    with fluid.program_guard(program, startup):
        features = program.global_block().var("pool2d_0.tmp_0")
        loss = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(features, 1, name="head")))
        fluid.optimizer.Momentum(0.001, 0.9).minimize(loss)
    exe.run(startup)
    first, second = (exe.run(program, {"image": image}, [loss])[0] for _ in range(2))
    assert second < first
    assert (np.array(fluid.global_scope().find_var("conv2d_0.w_0")) != before).all()


def test_loading_leaves_the_callers_modes_out():
    image, want = example("pir/model")
    with paddle.no_grad(), fluid.dygraph.guard():
        program, _, targets = static.load_inference_model(SAVED / "pir/model")
    assert not targets[0].stop_gradient
    assert_close(static.Executor().run(program, {"image": image}, targets)[0], want, atol=2e-6)


def edited(copies, *replacements):
    path = copies / "pir/model.json"
    text = path.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def test_inputs_are_not_held_to_the_declared_sizes(copies):
    image, want = example("pir/model")
    layer = jit.load(edited(copies, ("[-1,1,8,8]", "[1,1,8,8]")))
    for count in 1, 3, 1:
        assert_close(layer(image[:count]), want[:count], atol=2e-6)
    with pytest.raises(ValueError, match="the model was saved for"):
        layer(image[0])


@pytest.mark.parametrize("executor", [static.Executor, fluid.Executor])
def test_feeds_are_not_held_to_the_declared_sizes(executor, copies):
    exe, (image, want) = executor(), example("pir/model")
    path = edited(copies, ("[-1,1,8,8]", "[1,1,8,8]"))
    program, _, targets = static.load_inference_model(path, exe)
    for count in 1, 3, 2, 1:
        assert_close(
            exe.run(program, {"image": image[:count]}, targets)[0], want[:count], atol=2e-6
        )
    with pytest.raises(ValueError, match="the feed for 'image' must be"):
        exe.run(program, {"image": image[0, 0]}, targets)
    with static.program_guard(program):  # importing it again would lose this
        targets[0].scale_(2.0)
    with pytest.raises(ValueError, match="the feed for 'image' must be"):
        exe.run(program, {"image": image}, targets)


def test_unknown_ops_are_listed_together(copies):
    path = edited(copies, ("1.relu", "1.sparkle"), ("1.flatten", "3.mine"))
    with pytest.raises(ValueError, match="model.json has ops .*: custom_op.mine, pd_op.sparkle"):
        jit.load(path)


def test_an_attribute_that_no_rule_takes_is_refused(copies):
    path = edited(copies, ('"D":"/ReLU/"},"N":"struct_name"', '"D":"wide"},"N":"mode"'))
    with pytest.raises(ValueError, match="model.json .* pd_op.relu.*mode='wide' is not supported"):
        jit.load(path)


def test_a_huge_constant_is_not_made_in_loading(copies):
    content = json.loads((path := copies / "pir/model.json").read_text())
    ops, shape = content["program"]["regions"][0]["blocks"][0]["ops"], [2**20, 2**20]
    attributes = {
        "shape": {"#": "1.a_intarray", "D": shape},
        "value": {"#": "0.a_f64", "VD": "-INF"},
        "dtype": {"#": "1.a_dtype", "D": "float32"},
    }
    out = {"%": 99, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape]}}
    listed = [{"N": name, "AT": value} for name, value in attributes.items()]
    ops.insert(-1, {"#": "1.full", "A": listed, "I": [], "O": [out]})
    ops[-1]["I"] = [{"%": 99}]
    path.write_text(json.dumps(content))
    jit.load(path)
    assert static.load_inference_model(path)[2][0].shape == shape


@pytest.mark.parametrize(
    ("file", "length", "cause"),
    [
        ("pir/model.json", 900, "is damaged"),
        ("pir/model.pdiparams", 860, "truncated or damaged: tensor 8, float32.36, 3., needs 432"),
        ("pir/model.pdiparams", 40, "holds 1 tensors, and .*model.json has 8"),
        ("pdmodel/model.pdmodel", 900, "is damaged"),
        ("pdmodel/model.pdiparams.info", 90, "truncated"),
        ("fluid/inference/__model__", 0, "truncated"),
        ("fluid/inference/fc_0.w_0", 0, "truncated"),
        ("fluid/inference/fc_0.w_0", 22, "truncated"),
    ],
)
def test_a_truncated_file_is_named(copies, file, length, cause):
    (copies / file).write_bytes((SAVED / file).read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{file} .*{cause}"):
        jit.load((copies / file).parent)


def test_files_that_do_not_belong(copies):
    folder = copies / "fluid/inference"
    shutil.copy(folder / "fc_0.b_0", folder / "fc_0.w_0")
    with pytest.raises(ValueError, match=r"fc_0.w_0 as float32\[3\], and .* float32\[36, 3\]"):
        jit.load(folder)
    (folder / "fc_0.w_0").unlink()
    with pytest.raises(ValueError, match="__model__ needs fc_0.w_0, which .*inference lacks"):
        jit.load(folder)
    model = folder / "__model__"
    model.write_bytes(model.read_bytes().replace(b"fc_0.w_0", b"../other"))
    with pytest.raises(ValueError, match="'../other' cannot have a file in"):
        jit.load(folder)
    with pytest.raises(ValueError, match="model.pdmodel fetches nothing.*use static.load"):
        jit.load(copies / "fluid/save/model")
    with pytest.raises(FileNotFoundError, match="there is no model at"):
        jit.load(copies / "fluid/params")


def test_a_file_of_another_kind_is_told_apart(copies):
    (copies / "pdmodel/model.pdmodel").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="model.pdmodel is a Git LFS pointer"):
        jit.load(copies / "pdmodel/model")
    (copies / "pir/model.json").unlink()
    with pytest.raises(FileNotFoundError, match="there is no .*model.json or .*model.pdmodel"):
        jit.load(copies / "pir/model")


def test_only_legacy_programs_need_protobuf(monkeypatch):
    legacy_reader._program_class.cache_clear()
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    jit.load(SAVED / "pir/model")
    assert len(paddle.load(SAVED / "fluid/params")) == 7
    with pytest.raises(ImportError, match=r"imperative\[paddle\]"):
        jit.load(SAVED / "pdmodel/model")


@pytest.mark.parametrize("kind", ["fluid", "pdmodel", "pir"])
def test_branches_loops_and_arrays(kind, tmp_path):
    folder = TESTS / "saved/paddle/control_flow"
    jit.save(imported := jit.load(folder / kind), tmp_path / "ours")
    with np.load(folder / f"{kind}.npz") as arrays:
        for layer, i in itertools.product([imported, jit.load(tmp_path / "ours")], range(2)):
            assert_close(layer(arrays[f"x{i}"]), arrays[f"y{i}"], atol=1e-6)

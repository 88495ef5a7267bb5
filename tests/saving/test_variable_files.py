"""Folders with a file for each variable: Paddle's, ours, and those of earlier releases."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.helpers import TESTS

import imperative as paddle
from imperative import fluid
from imperative.core.modes import changed, modes
from imperative.fluid import layers
from imperative.serialization import files

PADDLES, EARLIER = TESTS / "conformance/saved/fluid", TESTS / "saved/d8dccfc/files/fluid"

pytestmark = pytest.mark.usefixtures("fresh_programs")
exe = fluid.Executor()


def network(*names):
    """Its input's name, and its result."""
    x = layers.data("x", [2])
    for name in names:
        x = layers.fc(x, 2, name=name, bias_attr=False)
    exe.run(fluid.default_startup_program())
    return ["x"], x


def value(name):
    return np.array(fluid.global_scope().find_var(name)).tolist()


def save_ours(folder, for_inference):
    ends = network("fc_0", "other")
    if for_inference:
        fluid.io.save_inference_model(folder, *ends, exe)
    else:
        fluid.io.save_params(exe, folder)


@pytest.mark.parametrize("kind", ["params", "inference"])
@pytest.mark.parametrize("source", [PADDLES, EARLIER, None], ids=["paddle", "earlier", "ours"])
def test_a_removed_file_is_a_missing_variable(source, kind, tmp_path):
    if source:
        shutil.copytree(source / kind, tmp_path, dirs_exist_ok=True)
    else:
        save_ours(tmp_path, kind == "inference")
    before = fluid.load_program_state(tmp_path)
    (tmp_path / "fc_0.w_0").unlink()
    del before["fc_0.w_0"]
    np.testing.assert_equal(fluid.load_program_state(tmp_path), before)


def test_renaming_and_copying_files(tmp_path):
    save_ours(tmp_path, for_inference=True)
    first, second = value("fc_0.w_0"), value("other.w_0")
    (tmp_path / "fc_0.w_0").rename(tmp_path / "new.w_0")
    shutil.copy(tmp_path / "other.w_0", tmp_path / "fc_0.w_0")
    program, _, targets = fluid.io.load_inference_model(tmp_path, exe)
    (got,) = exe.run(program, {"x": np.eye(2, dtype="float32")}, targets)
    np.testing.assert_allclose(got, np.array(second) @ second, atol=1e-6)
    with fluid.program_guard(main := fluid.Program(), fluid.Program()):
        network("new", "fresh")
    fresh = value("fresh.w_0")
    fluid.load(main, tmp_path, exe)
    assert (value("new.w_0"), value("fresh.w_0")) == (first, fresh)


def test_the_two_named_files_are_a_whole_model(tmp_path):
    feeds, out = network("fc")
    out = out * layers.assign(np.array([2, 3], "float32"))
    fluid.io.save_inference_model(tmp_path, feeds, out, exe, None, "graph", "weights")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph", "weights"]
    program, _, targets = fluid.io.load_inference_model(tmp_path, exe, "graph", "weights")
    (got,) = exe.run(program, {"x": np.eye(2, dtype="float32")}, targets)
    np.testing.assert_allclose(got, np.array(value("fc.w_0")) * [2, 3], rtol=1e-6)
    (tmp_path / "weights").rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match="weights"):
        fluid.io.load_inference_model(tmp_path, exe, "graph")
    assert fluid.io.load_inference_model(tmp_path, exe, "graph", "moved")[1] == ["x"]


@pytest.mark.parametrize(("saved", "asked"), [("one", None), (None, "one"), ("one", "other")])
def test_our_own_model_finds_its_weights_without_params_filename(saved, asked, tmp_path):
    fluid.io.save_inference_model(tmp_path, *network("fc"), exe, params_filename=saved)
    program = fluid.io.load_inference_model(tmp_path, exe, params_filename=asked)[0]
    assert program.state_dict()["fc.w_0"].tolist() == value("fc.w_0")


def test_a_program_without_its_weights_says_what_it_needs(tmp_path):
    fluid.io.save_inference_model(tmp_path, *network("fc"), exe, None, "graph", program_only=True)
    with pytest.raises(ValueError, match="graph needs fc.w_0.*params_filename"):
        fluid.io.load_inference_model(tmp_path, exe, "graph")


@pytest.mark.parametrize("source", [PADDLES, EARLIER])
def test_a_save_replaces_the_model_that_was_there(source, tmp_path):
    shutil.copytree(source / "inference", tmp_path, dirs_exist_ok=True)
    save_ours(tmp_path, for_inference=True)
    program = fluid.io.load_inference_model(tmp_path, exe)[0]
    assert program.state_dict().keys() == {"fc_0.w_0", "other.w_0"}


def test_files_for_single_variables_come_before_one_that_is_not_named(tmp_path):
    ends = network("fc")
    fluid.io.save_inference_model(tmp_path, *ends, exe, params_filename="__params__")
    old = value("fc.w_0")
    assert paddle.load(tmp_path)["fc.w_0"].tolist() == old
    exe.run(fluid.default_startup_program())
    fluid.io.save_inference_model(tmp_path, *ends, exe)
    assert paddle.load(tmp_path)["fc.w_0"].tolist() == value("fc.w_0") != old


def test_names_with_folders(tmp_path):
    network("net/block/fc")
    fluid.io.save_params(exe, tmp_path)
    assert (tmp_path / "net/block/fc.w_0").is_file()
    assert fluid.load_program_state(tmp_path)["net/block/fc.w_0"].tolist() == value(
        "net/block/fc.w_0"
    )


def test_one_file_may_have_learning_rates_that_are_no_state_here(tmp_path):
    """Paddle stored the rate of a piecewise decay, between these two by its name."""
    parts = ["params/fc_0.b_0", "persistables/fc_0.b_0_beta1_pow_acc_0", "params/fc_0.w_0"]
    (tmp_path / "all").write_bytes(b"".join((PADDLES / part).read_bytes() for part in parts))
    listed = [paddle.create_parameter([1], "float32", name) for name in ("z", "a")]
    state = fluid.load_program_state(tmp_path / "all", listed)
    assert {name: x.shape for name, x in state.items()} == {"a": (3,), "z": (36, 3)}


def test_every_way_to_paddles_weights():
    want = fluid.load_program_state(PADDLES / "save/model")
    want = {name: want[name] for name in (path.name for path in (PADDLES / "params").iterdir())}
    listed = [paddle.create_parameter(x.shape, "float32", name) for name, x in want.items()]
    for got in (
        paddle.load(PADDLES / "params", return_numpy=True),
        paddle.load(PADDLES / "inference", return_numpy=True),
        fluid.load_dygraph(PADDLES / "params")[0],
        fluid.dygraph.load_persistables(PADDLES / "params")[0],
        fluid.load_program_state(PADDLES / "inference_two_files"),
        fluid.load_program_state(PADDLES / "params_one_file/params", listed),
        {name: paddle.load(PADDLES / "params" / name).numpy() for name in want},
    ):
        np.testing.assert_equal(got, want)
    with pytest.raises(ValueError, match="params does not name its variables.*var_list"):
        fluid.load_program_state(PADDLES / "params_one_file/params")
    with pytest.raises(ValueError, match="params holds 7 tensors without their names"):
        paddle.load(PADDLES / "params_one_file/params")
    with pytest.raises(ValueError, match="params holds 7 tensors, and the list has 6"):
        fluid.load_program_state(PADDLES / "params_one_file/params", listed[1:])


def test_other_files_in_a_folder(tmp_path):
    save_ours(tmp_path, for_inference=False)
    (tmp_path / "log.txt").write_text("epoch 1")
    with pytest.warns(UserWarning, match="log.txt is damaged, or is no variable's file"):
        assert len(fluid.load_program_state(tmp_path)) == 2
    paddle.save({"epoch": 1}, tmp_path / "log.txt")
    with pytest.warns(UserWarning, match="log.txt holds more than one variable"):
        assert len(fluid.load_program_state(tmp_path)) == 2
    with pytest.warns(UserWarning, match="has none of the program's variables"):
        fluid.load(fluid.Program(), tmp_path, exe)


def test_a_folder_is_saved_as_one(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def saved():
        return [x.tolist() for x in fluid.load_program_state(tmp_path).values()]

    save_ours(tmp_path, for_inference=False)
    old = saved()
    exe.run(fluid.default_startup_program())
    for holder, step, want in [
        (files, "_write_draft", old),
        (Path, "replace", [value("fc_0.w_0"), value("other.w_0")]),
    ]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(holder, step, interrupt)
            fluid.io.save_params(exe, tmp_path)
        assert saved() == want
    fluid.io.save_params(exe, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fc_0.w_0", "other.w_0"]


@pytest.mark.parametrize("follows_paddle", [False, True])
def test_a_loaded_model_replaces_parameters_only_under_run(follows_paddle, tmp_path):
    fluid.io.save_inference_model(tmp_path, *network("fc_0"), exe)
    saved, trained = value("fc_0.w_0"), [[1.0, 2.0], [3.0, 4.0]]
    fluid.global_scope().find_var("fc_0.w_0").set(np.float32(trained))
    with changed(modes, "follows_paddle", follows_paddle):
        program, _, targets = fluid.io.load_inference_model(tmp_path, exe)
    assert exe.run(program, {"x": np.eye(2, dtype="float32")}, targets)[0].tolist() == saved
    assert value("fc_0.w_0") == (saved if follows_paddle else trained)


def test_an_earlier_model_opens_by_a_name_with_folders(tmp_path):
    paddle.static.save_inference_model(tmp_path / "inner/model", *network("fc_0"))
    (tmp_path / "model").touch()
    program, _, targets = fluid.io.load_inference_model(tmp_path, exe, "inner/model")
    (result,) = exe.run(program, {"x": np.eye(2, dtype="float32")}, targets)
    assert result.tolist() == value("fc_0.w_0")


def test_state_is_read_by_the_path_of_a_program(tmp_path):
    save_ours(tmp_path, for_inference=True)
    state = fluid.io.load_program_state(tmp_path / "__model__")
    assert state["fc_0.w_0"].tolist() == value("fc_0.w_0")

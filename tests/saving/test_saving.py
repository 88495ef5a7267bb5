"""`save` and `load`: what comes back, other people's files, and what a fault leaves behind."""

import argparse
import errno
import io
import json
import os
import pickle
import struct
import types
from collections import OrderedDict, deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.helpers import ROOT, assert_close, normal, python, script

import imperative as paddle
from imperative import nn
from imperative.optimizer import Adam, lr

SAVED = ROOT / "tests" / "saved"


def everything():
    """Also what tests/saved/checkpoint-1 holds, so add new kinds elsewhere."""
    tied = paddle.to_tensor([[1.5, -2.0], [np.nan, np.inf]])
    return {
        "tensors": [tied, tied.T, paddle.to_tensor(True), paddle.zeros([0, 3], "int16")],
        "again": tied,
        "arrays": (np.arange(3, dtype=">u4"), np.array(["é", "bc"]), np.ones((), "float16")),
        "scalars": [np.float32(0.1), np.int8(-3), 2**70, -0.0, float("-inf"), 1j, None, True],
        (1, "key"): OrderedDict({2: {"é\ud800"}, None: frozenset([b"\0\xff"])}),
        "others": [range(1, 9, 2), deque([1], 3), np.dtype("<f4"), types.SimpleNamespace(a=1)],
        "__metadata__": paddle.ones([1], "float64"),
        "args": argparse.Namespace(data=Path("a/b"), dtype=paddle.int32, sizes=[], more={}),
    }


def described(value):
    """Types, order and every bit."""
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    if isinstance(value, paddle.Tensor | np.ndarray | np.generic):
        array = np.asarray(value)
        return type(value), array.dtype.str, array.shape, array.tobytes()
    return type(value), repr(value)


def test_everything_comes_back(tmp_path, device):
    paddle.save(everything(), path := tmp_path / "new" / "folder" / "file")
    for loaded in paddle.load(str(path)), paddle.load(SAVED / "checkpoint-1"):
        assert described(loaded) == described(everything())
        assert loaded["again"] is loaded["tensors"][0]
        assert str(loaded["again"].place) == f"Place({device})"
    assert paddle.load(path, map_location="cpu")["again"].place.is_cpu_place()
    assert type(paddle.load(path, return_numpy=True)["again"]) is np.ndarray
    assert os.listdir(path.parent) == ["file"]  # noqa: PTH208


@pytest.mark.parametrize("format", ["safetensors", "paddle"])
def test_an_open_file_holds_one_after_another(format):
    file = io.BytesIO()
    for value in paddle.ones([2]), {"a": [paddle.arange(3), 4]}:
        paddle.save(value, file, format=format)
    file.seek(0)
    assert (paddle.load(file).tolist(), paddle.load(file)["a"][0].tolist()) == ([1, 1], [0, 1, 2])


def test_other_programs_read_our_state_dicts_and_we_read_theirs(tmp_path):
    state = nn.Conv2D(2, 3, 2).state_dict()
    paddle.save(state, tmp_path / "ours")
    theirs = safetensors.numpy.load_file(tmp_path / "ours")
    assert all(np.array_equal(theirs[key], state[key]) for key in state)
    (tmp_path / "half").write_bytes(packed({"dtype": "BF16", "shape": [2]}, b"\xc0\x3f\x00\xc0"))
    safetensors.numpy.save_file({"x": np.array([1.5, -2], "float16")}, tmp_path / "other")
    assert [paddle.load(tmp_path / name)["x"].tolist() for name in ("half", "other")] == [
        [1.5, -2]
    ] * 2


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path):
    paddle.save(1, path := tmp_path / "file")
    (loop := []).append(loop)
    for format in "safetensors", "paddle":
        with pytest.raises(TypeError, match=r"obj\['net'\]\[0\].*Linear.*state_dict"):
            paddle.save({"net": [nn.Linear(1, 1)]}, path, format=format)
        with pytest.raises(TypeError, match="ndarray"):
            paddle.save(np.array([None]), path, format=format)
    with pytest.raises(ValueError, match="holds itself"):
        paddle.save(loop, path)
    with pytest.raises(IsADirectoryError):
        paddle.save(2, tmp_path)
    assert paddle.load(path) == 1


def test_links_modes_and_devices_are_respected(tmp_path):
    paddle.save(1, real := tmp_path / "real")
    (plain := tmp_path / "plain").touch()
    assert real.stat().st_mode == plain.stat().st_mode
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    paddle.save(2, link)
    assert (link.is_symlink(), paddle.load(real), real.stat().st_mode & 0o777) == (True, 2, 0o640)
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        paddle.save(3, pipe)
        assert (paddle.load(reader), pipe.is_fifo()) == (3, True)


class Network(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(1, 2, 3, padding=1), nn.BatchNorm2D(2)
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        return self.head(nn.functional.relu(self.norm(self.conv(x))).flatten(1))


@pytest.mark.parametrize("name", ["modern", "fluid"])
def test_paddles_own_checkpoints(name):
    model, stem = Network().eval(), SAVED / "paddle" / name
    optimizer = Adam(schedule := lr.StepDecay(0.01, 2, 0.5), parameters=model.parameters())
    assert model.set_state_dict(paddle.load(f"{stem}.pdparams")) == ([], [])
    optimizer.set_state_dict(paddle.load(f"{stem}.pdopt"))
    with np.load(f"{stem}.npz") as recorded:
        assert_close(model(paddle.to_tensor(recorded["input"])), recorded["output"])
    raw = pickle.loads(Path(f"{stem}.pdopt").read_bytes())
    moment = optimizer.state_dict()[f"{model.head.weight.name}_moment2_0"]
    np.testing.assert_array_equal(moment, raw["linear_0.w_0_moment2_0"])
    assert schedule() == (0.005 if name == "modern" else 0.01)


def test_writing_for_paddle_gives_paddles_layout(tmp_path):
    original = SAVED / "paddle" / "modern.pdparams"
    paddle.save(paddle.load(original), tmp_path / "copy", format="paddle")
    ours, theirs = (pickle.loads(path.read_bytes()) for path in (tmp_path / "copy", original))
    assert described(ours) == described(theirs)


def test_nested_tensors_as_paddle_pickles_them():
    nested = paddle.load(SAVED / "paddle" / "nested.pdparams")
    assert (nested["model"]["w"].tolist(), nested["half"].tolist()) == ([[1, 2], [3, 4]], [1.5])
    assert (nested["brain"].tolist(), nested["epoch"], nested["best"]) == ([-2.5], 3, 0.25)
    assert type(nested["array"]) is np.ndarray


def test_arguments_in_a_pickle():
    pickled = pickle.dumps({"args": argparse.Namespace(rate=0.1)}, 2)
    assert paddle.load(io.BytesIO(pickled)) == {"args": argparse.Namespace(rate=0.1)}


class Opens:
    def __reduce__(self):
        return open, ("opened", "w")


def packed(entry, data, **metadata):
    header = {"x": {"data_offsets": [0, len(data)], **entry}, "__metadata__": metadata}
    return struct.pack("<Q", len(text := json.dumps(header).encode())) + text + data


OURS = (SAVED / "checkpoint-1").read_bytes()
BAD_FILES = {
    "truncated: it has 0 bytes": b"",
    "truncated.*the header needs": OURS[:200],
    "truncated.*needs.*only": OURS[:-1],
    "checksum": OURS[:-9] + bytes([OURS[-9] ^ 1]) + OURS[-8:],
    "format version 7.*newer": OURS.replace(b'version":"1"', b'version":"7"'),
    "needs 4,000,000,000,000 bytes": packed({"dtype": "F32", "shape": [10**6] * 2}, bytes(4)),
    "1099511627776 bytes": b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b"abc",
    "numbers an object 4,294,967,295": b"\x80\x02Nr\xff\xff\xff\xff.",
    "io.open.*could run code": pickle.dumps({"x": Opens()}, 4),
    "array of 'O8'": pickle.dumps(np.array([None]), 4),
    "truncated or damaged": pickle.dumps(normal(9), 2)[:-5],
    "zip archive": b"PK\x03\x04" + bytes(30),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bad.pdparams").write_bytes(BAD_FILES[cause])
    with pytest.raises(ValueError, match=f"bad.pdparams .*{cause}"):
        paddle.load("bad.pdparams")
    assert not Path("opened").exists()


def test_tied_weights_are_stored_once_and_stay_tied(tmp_path):
    def build():
        model = nn.Sequential(
            nn.Linear(50, 50, bias_attr=False), nn.Linear(50, 50, bias_attr=False)
        )
        model[1].weight = model[0].weight
        return model

    first, second = build(), build()
    paddle.save(first.state_dict(), tmp_path / "file")
    second.set_state_dict(paddle.load(tmp_path / "file"))
    assert (tmp_path / "file").stat().st_size < 1.1 * 50 * 50 * 4
    assert second[1].weight is second[0].weight
    assert second[1].weight.tolist() == first[0].weight.tolist()
    with pytest.warns(UserWarning, match="'0.weight' and '1.weight' are tied"):
        second.set_state_dict({"0.weight": normal(50, 50), "1.weight": normal(50, 50, seed=1)})


def test_random_state(tmp_path):
    paddle.save(paddle.get_rng_state(), tmp_path / "state")
    drawn = paddle.rand([3]).tolist()
    paddle.set_rng_state(paddle.load(tmp_path / "state"))
    assert paddle.rand([3]).tolist() == drawn


SAVER = """
    import os, resource, signal, sys
    import imperative as paddle

    how, step = sys.argv[1], int(sys.argv[2])
    layer = paddle.nn.Linear(200, 200, paddle.nn.initializer.Constant(step), False)
    model = paddle.Model(layer)
    schedule = paddle.optimizer.lr.StepDecay(1.0, 9, last_epoch=step - 1)
    model.prepare(paddle.optimizer.Momentum(schedule, parameters=model.parameters()))
    if how in ("full", "killed"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN if how == "full" else signal.SIG_DFL)
    if how == "between":
        rename = os.replace
        os.replace = lambda *paths: (rename(*paths), os._exit(9))
    model.save("run/model")
"""


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_kill_or_a_full_disk_leaves_a_whole_checkpoint(tmp_path):
    def saved():
        model = paddle.Model(nn.Linear(200, 200, bias_attr=False))
        schedule = lr.StepDecay(1.0, 9)
        model.prepare(paddle.optimizer.Momentum(schedule, parameters=model.parameters()))
        model.load(tmp_path / "run" / "model")
        return (
            model.network.weight.mean().item(),
            schedule.last_epoch,
            len([*tmp_path.glob("run/*")]),
        )

    def save(how, step, status):
        return python("-B", script(tmp_path, SAVER), how, step, cwd=tmp_path, status=status).stderr

    save("well", 1, 0)
    assert f"[Errno {errno.EFBIG}] Cannot save" in (message := save("full", 2, 1))
    assert ("model.pdparams" in message, saved()) == (True, (1, 1, 2))
    save("killed", 3, -25)
    assert saved() == (1, 1, 3)  # with the draft that it left
    save("between", 4, 9)
    assert saved()[:2] == (4, 4)
    save("well", 5, 0)
    assert saved() == (5, 5, 2)

"""Each rule of the importer, on small programs that three versions of the real Paddle saved."""

import json
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import onnxruntime
import pytest
from support.helpers import TESTS

import imperative as paddle
from imperative.serialization.paddle_programs.reading import describe
from imperative.static.importer.rules import MODULES, all_rules, rule_for
from imperative.static.layer_helper import LayerHelper

CONTROL_FLOW = "rules.control_flow", "rules.recurrent"
ARCHIVES = sorted((TESTS / "saved" / "paddle_ops").glob("*.tar.xz"))


def programs_in(path):
    with tarfile.open(path) as archive:
        folders = {name.partition("/")[0] for name in archive.getnames()}
    return [f"{path.name.removesuffix('.tar.xz')}/{folder}" for folder in sorted(folders)]


ESSENTIAL = "reshaping", "slicing", "filling", "convolution", "pooling", "normalizing", "classes"
PROGRAMS = [program for path in ARCHIVES for program in programs_in(path)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("paddle_ops")
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(root / path.name.removesuffix(".tar.xz"), filter="data")
    return root


def model_in(folder):
    return folder if (folder / "__model__").exists() else folder / "model"


def check_results(folder):
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "outputs.npz") as outputs:
        results = paddle.jit.load(model_in(folder))(*map(paddle.to_tensor, inputs.values()))
        results = results if isinstance(results, list | tuple) else [results]
        for number, (result, expected) in enumerate(zip(results, outputs.values(), strict=True)):
            result = result.numpy()
            assert (number, result.dtype, result.shape) == (number, expected.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, 1e-5, 2e-6, err_msg=f"result {number}")


@pytest.mark.parametrize(
    "program",
    [
        name if name.endswith(ESSENTIAL) else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in PROGRAMS
    ],
)
def test_a_program_gives_what_paddle_gave(program, saved):
    check_results(saved / program)


def with_edited_ops(folder, copy, edit):
    """A copy of a PIR model in which each op is replaced by a list of ops."""
    path = shutil.copytree(folder, copy) / "model.json"
    content = json.loads(path.read_text())
    block = content["program"]["regions"][0]["blocks"][0]
    block["ops"] = [new for op in block["ops"] for new in edit(op)]
    path.write_text(json.dumps(content))
    return copy


def attribute(name, value):
    return {"N": name, "AT": {"#": "0.a_i32", "D": value}}


def test_the_entries_of_a_vector_may_be_taken_one_by_one(saved, tmp_path):
    def sliced(op):
        if op["#"] != "0.split":
            return [op]
        return [
            op | {"#": "0.slice", "A": [attribute("index", i)], "O": [output]}
            for i, output in enumerate(op["O"])
        ]

    check_results(with_edited_ops(saved / "3.3.1/joining", tmp_path / "copy", sliced))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("interleaved", 2, "interleaved=2 is not supported"), ("num", 10**9, "1000000000 parts")],
)
def test_an_attribute_that_cannot_be_honoured_is_refused(name, value, message, saved, tmp_path):
    def edit(op):
        is_split = op["#"] == "1.split_with_num"
        return [op | {"A": [*op["A"], attribute(name, value)]} if is_split else op]

    folder = with_edited_ops(saved / "3.3.1/joining", tmp_path / "copy", edit)
    with pytest.raises(ValueError, match=f"split_with_num.*{message}"):
        paddle.jit.load(folder / "model")


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if name.endswith(("reshaping", "resizing", "columns"))]
)
def test_sizes_in_tensors_are_folded(name, saved):
    path = model_in(saved / name)
    program, _, _ = paddle.static.load_inference_model(str(path), paddle.static.Executor())
    assert "read_size" not in [op.type for op in program.ops]


@pytest.mark.parametrize("program", ["2.6.2/classes", "3.3.1/classes", "3.3.1/lstm"])
def test_a_program_can_be_exported_to_onnx(program, saved, tmp_path):
    folder = saved / program
    paddle.onnx.export(paddle.jit.load(folder / "model"), str(tmp_path / "model"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "outputs.npz") as outputs:
        for result, expected in zip(session.run(None, dict(inputs)), outputs.values(), strict=True):
            np.testing.assert_allclose(result, expected, 1e-5, 2e-6, strict=True)


def test_a_variable_that_no_result_needs_cannot_be_fetched(saved):
    exe, folder = paddle.static.Executor(), saved / "2.6.2/distinct"
    program, _, _ = paddle.static.load_inference_model(folder / "model", exe)
    nodes = describe(folder / "model.pdmodel").block.nodes
    (unused,) = [node for node in nodes if node.type == "unique"][-1].outputs["Counts"]
    with np.load(folder / "inputs.npz") as inputs, pytest.raises(ValueError, match="no such var"):
        exe.run(program, dict(inputs), [unused])


def flash_attn(inputs, **attributes):
    helper = LayerHelper("flash_attn")
    out = helper.create_variable_for_type_inference("float32")
    tensors = {slot: paddle.to_tensor(x) for slot, x in inputs.items()}
    helper.append_op("flash_attn", tensors, {"out": out}, attributes)
    return out.numpy()


@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention_follows_its_formula(causal):
    """Paddle runs it only on a GPU, so there is no recording."""
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 5, 3, 4)).astype("float32")
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2) * (np.tri(5) if causal else 1)
    want = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    got = flash_attn({"q": q, "k": k, "v": v}, causal=causal, dropout=0.5, is_test=True)
    np.testing.assert_allclose(got, want, 1e-5, 2e-6)
    with pytest.raises(ValueError, match="as many queries as keys"):
        flash_attn({"q": q[:, :2], "k": k, "v": v}, causal=True)


@pytest.mark.exhaustive
def test_rules_are_imported_on_demand():
    code = "import imperative, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {*MODULES} & {*modules}


def test_every_rule_is_used(saved):
    """Control flow has tests of its own, and so have `builtin.slice` and `flash_attn`."""
    files = [
        path for name in ("__model__", "*.pdmodel", "*.json") for path in saved.glob(f"*/*/{name}")
    ]
    nodes = [node for path in files for node in describe(path).block.all_nodes()]
    used = {rule_for(node).function for node in nodes}
    unused = {
        name: rule.function for name, rule in all_rules().items() if rule.function not in used
    }
    others = [name for name, f in unused.items() if not f.__module__.endswith(CONTROL_FLOW)]
    assert sorted(others) == ["builtin.slice", "flash_attn", "pd_op.flash_attn"]

"""docs/formats.md describes the files well enough to read them without this package."""

import json
import re
import zlib

import safetensors
from support.helpers import ROOT

import imperative as paddle
from imperative.core.op import SAVED_OPS
from imperative.core.schema import schema_of
from imperative.serialization.values import Decoder

PAGE = (ROOT / "docs" / "formats.md").read_text()


def rows(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    return [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]


def names(cell):
    return re.findall(r"[\w.]+", cell)


def keys(heading):
    return {name for row in rows(heading) for name in names(row[0])}


def test_each_op_has_its_inputs_and_attributes():
    described = {}
    for ops, takes, _ in rows("Ops"):
        inputs, _, attributes = takes.partition(";")
        written = re.findall(r"\*\*(\w+)", inputs)
        described |= dict.fromkeys(names(ops), (names(inputs), written, {*names(attributes)}))
    assert described == {
        name: ([*filter(None, (*op.inputs, op.starred))], [*op.writes], {*schema_of(op)[1]})
        for name, op in SAVED_OPS.items()
    }


def test_each_plain_kind_of_value_is_described():
    assert keys("Encoded values") > Decoder({}).kinds.keys()


def test_a_saved_model_is_as_described(tmp_path):
    paddle.jit.save(paddle.nn.Linear(3, 2), tmp_path / "net", [paddle.static.InputSpec([None, 3])])
    with safetensors.safe_open(tmp_path / "net.pdiparams", "numpy") as file:
        metadata, arrays = (
            file.metadata(),
            {name: file.get_tensor(name) for name in ("bias", "weight")},
        )
    assert metadata.keys() == keys("Checkpoints")
    covered = metadata["imperative.content"].encode()
    for name, array in arrays.items():
        covered += f"{name} {array.dtype} {list(array.shape)}".encode() + array.tobytes()
    assert metadata["imperative.crc32"] == f"{zlib.crc32(covered):08x}"

    program = json.loads((tmp_path / "net.json").read_text())
    graph = program["graphs"]["eval"]
    assert keys("Programs") == {
        *program,
        *graph,
        *graph["ops"][0],
        "value",
        "size",
        "literal",
        "block",
    }
    covered = json.dumps({key: program[key] for key in ("stamp", "graphs")}, sort_keys=True)
    assert program["crc32"] == f"{zlib.crc32(covered.encode()):08x}"

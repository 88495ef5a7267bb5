"""Each rule of the importer, on small programs that three versions of the real Paddle saved."""

import tarfile

import numpy as np
import pytest
from support.helpers import TESTS

import imperative as paddle
from imperative.serialization.paddle_programs.reading import describe
from imperative.static.importer.rules.registry import RULES, rule_for

ARCHIVES = sorted((TESTS / "saved" / "paddle_ops").glob("*.tar.xz"))


def programs_in(path):
    with tarfile.open(path) as archive:
        folders = {name.partition("/")[0] for name in archive.getnames()}
    return [f"{path.name.removesuffix('.tar.xz')}/{folder}" for folder in sorted(folders)]


PROGRAMS = [program for path in ARCHIVES for program in programs_in(path)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives what to load, for a program's name."""
    root = tmp_path_factory.mktemp("paddle_ops")
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(root / path.name.removesuffix(".tar.xz"), filter="data")
    return root


def model_in(folder):
    return folder if (folder / "__model__").exists() else folder / "model"


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_paddle_gave(program, saved):
    folder = saved / program
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "outputs.npz") as outputs:
        results = paddle.jit.load(model_in(folder))(*map(paddle.to_tensor, inputs.values()))
        results = results if isinstance(results, list | tuple) else [results]
        for number, (result, expected) in enumerate(zip(results, outputs.values(), strict=True)):
            result = result.numpy()
            assert (number, result.dtype, result.shape) == (number, expected.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, 1e-5, 2e-6, err_msg=f"result {number}")


def test_every_rule_is_used(saved):
    """But those for control flow, which has tests of its own."""
    files = [
        path for name in ("__model__", "*.pdmodel", "*.json") for path in saved.glob(f"*/*/{name}")
    ]
    nodes = [node for path in files for node in describe(path).block.all_nodes()]
    used = {rule_for(node).function for node in nodes}
    unused = [name for name, rule in RULES.items() if rule.function not in used]
    assert not unused

"""Seeded damage to files, and wild arguments to ops. As a script it runs one kind, and counts.

It runs in a process of its own, since the fault that it looks for is a crash.
"""

import collections
import contextlib
import copy
import faulthandler
import gzip
import json
import random
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np

import imperative as paddle
from imperative.core.trees import leaves
from imperative.serialization import programs
from imperative.vision.datasets.idx import read_idx
from kernels_cpu.runtime import pool
from support.helpers import TESTS
from support.op_table import CASES

WILD = [None, True, -1, 0, 1, 2, 3, 7, -9, 1000, 2**31, 2**63, 0.5, "x", [], {"tuple": []}]
CLEAR = ValueError, TypeError, IndexError, ZeroDivisionError, MemoryError


def damaged(content, dice):
    start, rest = dice.randrange(len(content)), dice.choice([1, 1, 1, 2, 8, 64])
    return dice.choice(
        [
            content[:start],
            content[:start]
            + bytes([content[start] ^ 1 << dice.randrange(8)])
            + content[start + 1 :],
            content[:start] + dice.randbytes(rest) + content[start + rest :],
            content[:start] + b"\xff" * rest + content[start + rest :],
            content[:start] + content[start + rest :],
            content[:start] + b"9" * rest + content[start:],
        ]
    )


def contents(value):
    return [np.asarray(x).tobytes() if hasattr(x, "shape") else repr(x) for x in leaves(value)]


def outcomes(path, content, read, count, has_checksum):
    dice = random.Random(path.name)
    path.write_bytes(content)
    want = contents(read())
    for _ in range(count):
        path.write_bytes(damaged(content, dice))
        try:
            got = contents(read())
        except (ValueError, MemoryError) as error:
            yield "refused" if path.name in str(error) else f"unnamed: {error}"
        else:
            yield "read" if got == want or not has_checksum else "misread"
    path.write_bytes(content)


def files(folder, count):
    for source in [TESTS / "saved" / "checkpoint-1", *sorted(TESTS.glob("saved/*/*.pd[po]*"))]:
        path, is_ours = folder / source.name, source.parent.name == "saved"
        yield from outcomes(
            path, source.read_bytes(), lambda p=path: paddle.load(p), count, is_ours
        )
    model, x = paddle.nn.Conv2D(1, 2, 2), paddle.ones([1, 1, 3, 3])
    paddle.jit.save(model, folder / "model", [x])
    for path in folder / "model.json", folder / "model.pdiparams":
        run = lambda: paddle.jit.load(folder / "model")(x)  # noqa: E731
        yield from outcomes(path, path.read_bytes(), run, count, True)
    idx = b"\0\0\x08\x03" + b"\0\0\0\x02" * 3 + bytes(range(8))
    for content in idx, gzip.compress(idx, mtime=0):
        read = lambda: read_idx(folder / "idx", 3)  # noqa: E731
        yield from outcomes(folder / "idx", content, read, count, content is not idx)


def paddle_models(folder, count):
    """Paddle's files have no checksum, so damage may also give another model."""

    def run(path):
        layer = paddle.jit.load(path)
        with contextlib.suppress(*CLEAR):
            layer(paddle.ones([2, 1, 8, 8]))

    shutil.copytree(TESTS / "conformance" / "saved", folder, dirs_exist_ok=True)
    for name in (
        *(
            "fluid/inference/__model__",
            "fluid/inference/fc_0.b_0",
            "fluid/inference_two_files/params",
        ),
        *("pdmodel/model.pdmodel", "pdmodel/model.pdiparams.info"),
        *("pir/model.json", "pir/model.pdiparams"),
    ):
        path = folder / name
        yield from outcomes(path, path.read_bytes(), lambda p=path: run(p.parent), count, False)


def slots(holder):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key not in ("from", "layer", "differentiable"):
            yield holder, key
            if isinstance(item, dict | list):
                yield from slots(item)


def forged(folder, count):
    """Edited programs whose checksum has been made to match."""
    path = folder / "model.json"
    savable = (case for case in CASES if not case.is_update)
    for case in (case for case in savable if max(map(np.size, case.sample()), default=0) < 3000):
        inputs, dice = case.tensors(case.sample(), "float32"), random.Random(case.id)
        paddle.jit.save(lambda *x, case=case: case.op(*x), folder / "model", inputs)
        text = path.read_text()
        for _ in range(count):
            content = json.loads(text)
            places = list(slots(content["graphs"]["eval"]["ops"])) or [({0: 0}, 0)]
            holder, key = dice.choice(places)
            others = [*WILD, *sorted(programs.SAVED_OPS), *(copy.deepcopy(h[k]) for h, k in places)]
            alike = [other for other in others if type(other) is type(holder[key])]
            holder[key] = dice.choice(dice.choice([alike, alike, WILD]))
            content["crc32"] = programs._checksum(
                {key: content[key] for key in ("stamp", "graphs")}
            )
            path.write_text(json.dumps(content))
            try:
                contents(paddle.jit.load(folder / "model")(*inputs))
                yield "read"
            except (*CLEAR, OverflowError):
                yield "refused"


def forged_for_paddle(folder, count):
    """Paddle 3's programs with a wild number, which loading must not allocate or count up to."""
    for source in TESTS / "conformance/saved/pir", TESTS / "saved/paddle/control_flow/pir":
        path = shutil.copytree(source, folder, dirs_exist_ok=True) / "model.json"
        text, dice = path.read_text(), random.Random(0)
        for _ in range(count):
            content = json.loads(text)
            holder, key = dice.choice([(h, k) for h, k in slots(content) if type(h[k]) is int])
            holder[key] = dice.choice([*WILD, 10**9, 10**12])
            path.write_text(json.dumps(content))
            try:
                paddle.jit.load(path)
                yield "read"
            except ValueError as error:
                yield "refused" if path.name in str(error) else f"unnamed: {error}"


def variants(array, dice):
    """Each as a tensor, and whether it has the same values."""
    x, axis = paddle.to_tensor(array), dice.randrange(array.ndim or 1)
    if array.ndim:
        doubled = paddle.to_tensor(np.flip(array.repeat(2, axis), axis))
        yield doubled[(slice(None),) * axis + (slice(None, None, -2),)], True
        yield paddle.to_tensor(array.T).T, True
        yield x[(slice(None),) * axis + (slice(dice.choice([0, 0, 1])),)], False
    yield paddle.to_tensor(array.ravel()[:1].sum()), False
    yield x.unsqueeze(axis), False
    yield x.astype(dice.choice(["bool", "uint8", "int32", "int64", "float64"])), False
    yield (
        paddle.full_like(x, dice.choice([np.nan, np.inf]) if array.dtype.kind == "f" else 1),
        False,
    )
    yield dice.choice([None, "text", [1.0], object()]), False


def arguments(folder, count):
    """One input of each row at a time: strided, empty, 0-D, NaN, or of a wrong type."""
    for case in (case for case in CASES for _ in range(count)):
        arrays = [x.astype("float32") if x.dtype.kind == "f" else x for x in case.sample()]
        if not arrays or max(map(np.size, arrays)) > 20_000:
            continue
        dice = random.Random(f"{case.id} {random.random()}")
        wanted = [out.numpy() for out in case.run(*map(paddle.to_tensor, arrays))]
        position = dice.randrange(len(arrays))
        for variant, is_same in variants(arrays[position], dice):
            given = [
                variant if i == position else paddle.to_tensor(x) for i, x in enumerate(arrays)
            ]
            for x in given:
                if case.differentiable and isinstance(x, paddle.Tensor) and x.is_floating_point():
                    x.stop_gradient = False
            try:
                outputs = list(leaves(case.op(*given)))  # another shape may give another number
                for out in outputs:
                    if isinstance(out, paddle.Tensor) and not out.stop_gradient:
                        out.backward(retain_graph=out is not outputs[-1])
            except (*CLEAR, AttributeError) as error:
                last = error.__traceback__
                while last.tb_next:
                    last = last.tb_next
                module = last.tb_frame.f_globals["__name__"]
                is_clear = not module.startswith(("kernels", "numba", "numpy")) and not (
                    isinstance(error, AttributeError) and module.startswith("imperative")
                )
                yield "refused" if is_clear and not is_same else f"{case.id}: {module}: {error}"
            else:
                is_right = not is_same or all(
                    np.allclose(out, want, 1e-4, 1e-4, equal_nan=True)
                    for out, want in zip(outputs, wanted, strict=True)
                )
                yield "read" if is_right else f"{case.id}: misread"


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    random.seed(0)
    pool.MEMORY = 2**29  # so that a forged size is refused, and not merely slow
    kind, folder, count = sys.argv[1:]
    print(json.dumps(collections.Counter(globals()[kind](Path(folder), int(count)))))

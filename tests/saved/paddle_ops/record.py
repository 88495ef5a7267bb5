"""Has the real Paddle save and run small programs that use every op that can be imported.

    python record.py    under each of Paddle 1.8.5, 2.6.2 and 3.3.1

It writes VERSION.tar.xz, with a folder for each line of `fluid.txt` or `modern.txt`. A line is a
name and an expression over `INPUTS`, whose first axes are open. The name may end in @2 or @3.
"""

import builtins
import io
import re
import tarfile
import tempfile
import traceback
from pathlib import Path

import numpy as np
import paddle

HERE, MAJOR = Path(__file__).parent, paddle.__version__[0]
generator = np.random.RandomState(0)


def floats(*shape):
    return (generator.randint(-999, 999, shape) / 512).astype("float32")


def boxes(*shape):
    corners = np.abs(floats(*shape, 2)) * 2
    return np.concatenate([corners, corners + 1 + np.abs(floats(*shape, 2))], -1)


INPUTS = {
    "x": floats(2, 3),
    "y": floats(2, 3),
    "u": np.abs(floats(2, 3)) / 2.5 + 0.1,  # between 0 and 1
    "s": floats(2, 3, 4),
    "image": floats(2, 4, 5, 6),
    "volume": floats(1, 2, 3, 4, 4),
    "ids": np.array([[0, 2, 1], [1, 0, 2]], "int64"),
    "index": np.array([1, 0], "int64"),
    "column": np.array([[2], [0]], "int64"),
    "counts": np.array([1, 2], "int32"),
    "sizes": np.array([[40, 48], [30, 60]], "int32"),
    "rois": boxes(3),
    "boxes": boxes(2, 4),
}

if MAJOR == "1":
    from paddle import fluid as static

    NAMES = dict(vars(static.layers), fluid=static)
else:
    from paddle import _C_ops, static

    paddle.enable_static()
    NAMES = {**vars(paddle), "F": paddle.nn.functional, "V": paddle.vision.ops, "C": _C_ops}


def weight(*shape):
    initializer = static.initializer.Uniform if MAJOR == "1" else paddle.nn.initializer.Uniform
    return NAMES["create_parameter"](shape, "float32", default_initializer=initializer(-1.0, 1.0))


def legacy(kind, inputs, outputs="Out", **attributes):
    """An op that has no function. An output is float32, or is written as NAME:DTYPE."""
    block, made = static.default_main_program().global_block(), {}
    for output in outputs.split():
        name, _, dtype = output.partition(":")
        made[name] = block.create_var(dtype=dtype or "float32")
    block.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes)
    return list(made.values())


NAMES.update(w=weight, legacy=legacy, builtins=builtins, np=np)


def leaves(value):
    if isinstance(value, (list, tuple)):
        return [leaf for part in value for leaf in leaves(part)]
    return [] if value is None else [value]


def save(expression, folder):
    main, startup = static.Program(), static.Program()
    executor = static.Executor(*static.cpu_places(1))
    feed = {name: x for name, x in INPUTS.items() if re.search(rf"\b{name}\b(?![=(])", expression)}
    with static.program_guard(main, startup):
        fed = {k: static.data(k, [-1, *x.shape[1:]], x.dtype.name) for k, x in feed.items()}
        results = leaves(eval(expression, {**NAMES, **fed}))
        executor.run(startup)
        if MAJOR == "1":
            path, functions = str(folder), static.io
            static.io.save_inference_model(path, list(fed), results, executor, main)
        else:
            path, functions = str(folder / "model"), static
            static.save_inference_model(path, list(fed.values()), results, executor, program=main)
    program, names, results = functions.load_inference_model(path, executor)
    outputs = executor.run(
        program, {name: feed[name] for name in names}, results, return_numpy=False
    )
    np.savez(folder / "inputs.npz", **{name: feed[name] for name in names})
    np.savez(folder / "outputs.npz", *map(np.array, outputs))


def main():
    table = (HERE / ("fluid.txt" if MAJOR == "1" else "modern.txt")).read_text()
    with tempfile.TemporaryDirectory() as temporary:
        for name, only, expression in re.findall(r"^(\w+)(?:@(\d))? +(.*(?:\n .*)*)", table, re.M):
            if only in ("", MAJOR):
                save(f"({expression},)", Path(temporary, name))
        with tarfile.open(HERE / f"{paddle.__version__}.tar.xz", "w:xz") as archive:
            for path in sorted(filter(Path.is_file, Path(temporary).rglob("*"))):
                entry = tarfile.TarInfo(str(path.relative_to(temporary)))
                entry.size = path.stat().st_size
                archive.addfile(entry, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    # Or each op would hold the paths of the machine that saved it.
    traceback.extract_stack = traceback.format_stack = lambda *_, **__: []
    main()

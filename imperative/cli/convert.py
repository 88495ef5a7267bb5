"""`imperative convert`: a saved model, in our format or ONNX, checked before it is written."""

import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imperative.core.modes import call_with_grad, changed, modes
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.trees import leaves
from imperative.ir.program import Value
from imperative.ir.run import Replay
from imperative.onnx.exporting import serialized
from imperative.ops.creation import to_tensor
from imperative.ops.random import seed
from imperative.serialization import files, model_files, programs
from imperative.static.inputs import fits
from imperative.static.saving import read_model

TOLERANCE = 1e-3  # of a result's largest magnitude

# Tried in turn, until the model takes them: open sizes after the batch, and the range of integers.
_SIZES, _BATCH = (64, 224, 16), 2
_INTEGERS = (1, 16), (0, 2), (1, 2), (0, 1)

Array = NDArray[Any]
Feed = dict[str, Array]


def _made_up(value: Value, shape: Shape, integers: tuple[int, int], random: Any) -> Array:
    """Floats are positive, since some inputs are sizes or scales."""
    dtype = value.spec.dtype
    array = random.integers(*integers, shape) if dtype.kind in "iu" else random.random(shape) + 0.1
    return np.asarray(array > 0.5 if dtype.kind == "b" else array, dtype)


def _feeds(inputs: list[Value], given: Mapping[str, Shape]) -> Iterator[Feed]:
    declared = {value.name: declared_shape(value.spec.shape) for value in inputs}
    for name, shape in given.items():
        if name not in declared or not fits(declared[name], shape):
            listed = ", ".join(f"{key} {list(sizes)}" for key, sizes in declared.items())
            raise ValueError(f"--shape {name}={list(shape)} fits none of the inputs: {listed}")
    known = [shape[0] for shape in (*given.values(), *declared.values()) if shape and shape[0] > 0]
    batch, random = known[0] if known else _BATCH, np.random.default_rng(0)
    has_integers = any(value.spec.dtype.kind in "iu" for value in inputs)
    for size, integers in itertools.product(_SIZES, _INTEGERS if has_integers else _INTEGERS[:1]):
        shapes = {
            name: tuple(n if n >= 0 else size if axis else batch for axis, n in enumerate(shape))
            for name, shape in (declared | dict(given)).items()
        }
        yield {
            value.name: _made_up(value, shapes[value.name], integers, random) for value in inputs
        }


def _results(graph: programs.Graph, feed: Feed) -> list[Array]:
    """Of the program as it is, with no passes."""
    seed(0)
    replay = Replay(graph.program, [x for x in leaves(graph.outputs) if isinstance(x, Value)])
    return [x.numpy() for x in call_with_grad(False, replay, list(map(to_tensor, feed.values())))]


def _example(graph: programs.Graph, shapes: Mapping[str, Shape]) -> tuple[Feed, list[Array]]:
    """Inputs that the model takes, and its results. Its ops check every size and index."""
    errors = []
    for feed in _feeds(graph.program.inputs, shapes):
        try:
            return feed, _results(graph, feed)
        except (ValueError, IndexError) as error:
            errors.append(f"on {_described(feed)}, {error}")
    raise ValueError(
        f"the model runs on none of the made-up inputs: {errors[0]}. Give its open sizes with "
        "--shape NAME=1,3,224,224."
    )


def _described(feed: Feed) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in feed.items())


def _difference(found: Array, expected: Array) -> float:
    """As a share of the largest magnitude. For labels, it is the share of them that differ."""
    if found.shape != expected.shape:
        return np.inf
    if expected.dtype.kind in "biu":
        return float(np.mean(found != expected)) if expected.size else 0.0
    is_finite = np.isfinite(expected)
    if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
        return np.inf
    gap, largest = (
        float(np.abs(x).max(initial=0))
        for x in (found[is_finite] - expected[is_finite], expected[is_finite])
    )
    return gap / largest if largest else gap


def _check(found: list[Array], expected: list[Array], tolerance: float) -> float:
    differences = list(itertools.starmap(_difference, zip(found, expected, strict=True)))
    for i, difference in enumerate(differences):
        if not difference <= tolerance:
            raise ValueError(
                f"output {i} of the converted model, {list(found[i].shape)}, differs from the "
                f"source's, {list(expected[i].shape)}, by {difference:.1e}, and --tolerance is "
                f"{tolerance:g}. Nothing was written."
            )
    return max(differences, default=0.0)


def _without_idle_state(graph: programs.Graph) -> programs.Graph:
    """ONNX has no state. A batch norm that was saved in training mode moves statistics in vain."""
    program = graph.program
    _, needed = program.slice_for(x for x in leaves(graph.outputs) if isinstance(x, Value))
    program.updates = {value: end for value, end in program.updates.items() if value in needed}
    return graph


def _run_onnx(content: bytes, feed: Feed) -> list[Array]:
    """By onnxruntime, or without that by the onnx package's own, slow, evaluator."""
    try:
        if importlib.util.find_spec("onnxruntime"):
            runtime = importlib.import_module("onnxruntime")
            session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        else:
            session = importlib.import_module("onnx.reference").ReferenceEvaluator(content)
        return list(map(np.asarray, session.run(None, feed)))
    except Exception as error:  # each has classes of its own
        raise ValueError(
            f"the converted model does not run, so nothing was written: {error}"
        ) from None


def _targets(out: Path, source: model_files.ModelFiles) -> list[Path]:
    if out.suffix == ".pdmodel":
        raise ValueError(f"cannot write {out}: OUT is NAME.onnx, or a prefix for our own format")
    prefix = out / "model" if out.is_dir() else out
    prefix = prefix.with_suffix("") if prefix.suffix in (".json", ".pdiparams") else prefix
    pair = [files.as_path(prefix, suffix) for suffix in (".json", ".pdiparams")]
    targets = [out] if out.suffix == ".onnx" else pair
    for target in filter(Path.exists, targets):
        if any(path.exists() and target.samefile(path) for path in source[:2]):
            raise ValueError(
                f"{target} is part of the source, and would be lost; choose another OUT"
            )
    return targets


def convert(
    path: Path,
    out: Path,
    params: Path | None = None,
    shapes: Mapping[str, Shape] | None = None,
    opset: int = 17,
    tolerance: float = TOLERANCE,
) -> str:
    """Write the model, unless its results differ from the source's. Returns what was done."""
    where = path, None, str(params.absolute()) if params else None
    targets = _targets(out, model_files.locate(*where))
    is_onnx = out.suffix == ".onnx"
    model = read_model(*where, with_training=not is_onnx)
    feed, expected = _example(model.graphs["eval"], shapes or {})
    if is_onnx:
        with changed(modes, "is_for_onnx", True):
            content = serialized(_without_idle_state(read_model(*where).graphs["eval"]), opset)
        difference = _check(_run_onnx(content, feed), expected, tolerance)
        files.write_to(out, lambda draft: draft.write_bytes(content))
    else:
        with tempfile.TemporaryDirectory() as folder:
            programs.write(model, Path(folder, "model"))
            found = _results(read_model(folder).graphs["eval"], feed)
        difference = _check(found, expected, tolerance)
        programs.write(model, targets[0].with_suffix(""))
    return (
        f"Wrote {' and '.join(map(str, targets))}. On made-up inputs ({_described(feed)}), its "
        f"results differ from the source's by {difference:.1g}."
    )


def main(*arguments: Any) -> int:
    """Takes the arguments of `convert`."""
    try:
        print(convert(*arguments))
    except (ImportError, NotImplementedError, OSError, ValueError) as error:
        sys.exit(f"imperative convert: {error}")
    return 0

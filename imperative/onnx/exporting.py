"""From a model to a checked ONNX file."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import integer
from imperative.core.modes import building, changed, modes
from imperative.jit.branches import warn_of_branches
from imperative.jit.export import Model, capture
from imperative.serialization import files
from imperative.serialization.files import PathLike
from imperative.serialization.programs import Graph


def export(
    layer: Model,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    opset_version: int = 17,
    *,
    enable_onnx_checker: bool = True,
) -> None:
    """Trace a layer in evaluation mode, or a function, and write it as `PATH.onnx`.

    `input_spec` has an `InputSpec`, a tensor or a plain value for each argument, as for `jit.save`.
    A size of None may vary in the exported model too. The file is always checked, whatever
    `enable_onnx_checker` says.
    """
    target = files.as_path(path, "" if str(path).endswith(".onnx") else ".onnx")
    with changed(modes, "is_for_onnx", True):
        graph = capture(layer, input_spec, is_training=False, with_grad=False)
    content = serialized(graph, integer(opset_version, "opset_version"))
    files.write_to(target, lambda draft: draft.write_bytes(content))


def serialized(graph: Graph, opset: int) -> bytes:
    """The content of its ONNX file."""
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("export needs the onnx package: install it, or the extra 'onnx'")
    from imperative.onnx.conversion import converted, decomposed  # which imports that package

    with building(None):
        graph = decomposed(graph)
        content: bytes = converted(graph, opset).SerializeToString()
    warn_of_branches(graph.program, "the ONNX model is right")
    return content

"""From a model to a checked ONNX file."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import integer
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building
from imperative.core.program import Program
from imperative.jit.capture import Model, broken_guards, capture
from imperative.serialization import files
from imperative.serialization.files import PathLike


def _warn_of_branches(program: Program) -> None:
    """A saved program checks its guards when it runs, but an ONNX graph has nowhere to put them."""
    probes = (1, lambda n: n), (1000, lambda n: n), (2, lambda n: 8 * n), (2, lambda n: n + 1)
    for guard in (guard for probe in probes for guard in broken_guards(program, *probe)):
        warn_at_caller(f"the ONNX model is right only while {guard}, as {guard.location} assumes")
        return


def export(
    layer: Model,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    opset_version: int = 17,
    *,
    enable_onnx_checker: bool = True,
) -> None:
    """Trace a layer in evaluation mode, or a function, and write PATH.onnx.

    `input_spec` is as for `jit.save`, and its open sizes stay open. The file is always checked.
    """
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("export needs the onnx package: install it, or the extra 'onnx'")
    from imperative.onnx.conversion import converted  # which imports that package

    target = files.as_path(path, "" if str(path).endswith(".onnx") else ".onnx")
    graph = capture(layer, input_spec, is_training=False, with_grad=False)
    with building(None):
        content = converted(graph, integer(opset_version, "opset_version")).SerializeToString()
    _warn_of_branches(graph.program)
    files.write_to(target, lambda draft: draft.write_bytes(content))

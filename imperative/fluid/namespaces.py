"""Fluid's many import paths, and its names that are out of scope."""

import re
import sys
from collections.abc import Callable
from typing import NoReturn

from imperative.core.errors import not_offered

LOD = "LoD tensors and sequence ops are out of scope. Pad the sequences, and use nn.LSTM or a mask"
_SEQUENCES = r"sequence_.*|(?i:.*lod.*)|dynamic_(lstmp?|gru)|lstm(_unit)?|gru_unit|.*RNN(Cell)?|rnn"
_CONTROL = r"While|Switch|IfElse|array_(read|write|length)|create_array"
_SERVERS = r"DistributeTranspiler.*|transpiler|fleet|incubate|DatasetFactory|AsyncExecutor"
_DETECTION = r".*(box|roi_|yolo|nms|anchor|proposal|detection|ssd_loss|bipartite|iou_sim).*"
_REASONS = {
    f"{_SEQUENCES}|(LSTM|GRU)Cell|.*crf.*|warpctc|ctc_.*|edit_distance|im2sequence": LOD,
    f"{_CONTROL}|beam_search.*|BeamSearchDecoder|dynamic_decode": (
        "Blocks and tensor arrays are out of scope. Use layers.cond, case and while_loop, with "
        "concat for a result that grows"
    ),
    _SERVERS: "Parameter servers are out of scope. Use with_data_parallel under mpiexec",
    _DETECTION: "Detection ops are out of scope. Compose them, or write an autograd.CustomOp",
}


def _reason(name: str) -> str | None:
    return next((why for names, why in _REASONS.items() if re.fullmatch(names, name)), None)


def missing(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`."""
    return not_offered(module, _reason)


def also_at(module: str, *paths: str) -> None:
    """Make a module importable under more paths, each within a module that exists."""
    for path in paths:
        parent, _, name = path.rpartition(".")
        sys.modules[path] = sys.modules[module]
        setattr(sys.modules[parent], name, sys.modules[module])

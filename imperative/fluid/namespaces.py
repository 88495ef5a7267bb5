"""Fluid's many import paths, and its names that are out of scope.

Such a name can be imported and subclassed, since programs do that in code which they never run.
"""

import functools
import re
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from imperative.core.errors import not_offered

LOD = "LoD tensors and sequence ops are out of scope. Pad the sequences, and use nn.LSTM or a mask"
_SERVERS = "Parameter servers are out of scope. Use with_data_parallel under mpiexec"
_SLIM = "Pruning and quantization are out of scope. For a smaller model, use amp or export to ONNX"
_BEAMS = "Beams in LoD tensors are out of scope. Use BeamSearchDecoder and dynamic_decode"
_DETECTION = "Detection ops are out of scope. Use paddle.vision.ops, or write an autograd.CustomOp"
_OPS = "Tools that read fluid's op lists are out of scope. Print the program, or use paddle.summary"
_INTERNALS = "Paddle's graph passes and op registry are out of scope. Compose layers instead"
_COMPLEX = "Pairs of real tensors are out of scope. Use paddle.to_tensor of a complex array"

# For each reason, a pattern of the names that it applies to, in any of fluid's modules.
_NAMES = {
    LOD: r"sequence_.*|(.*_)?lod(_.*|tensor)|LoD.*|dynamic_(lstmp?|gru)|DynamicRNN|im2sequence"
    r"|SequenceConv|RowConv|max_sequence_len|shrink_memory|search_pyramid_hash"
    r"|row_conv|hash|var_conv_2d|match_matrix_tensor|fused_embedding_seq_pool|evaluator",
    _BEAMS: r"beam_search(_decode)?|InitState|StateCell|TrainingDecoder",
    _SERVERS: r"DistributeTranspiler.*|transpiler|fleet|incubate|(InMemory|Queue)Dataset|dataset"
    r"|DatasetFactory|DataFeedDesc|AsyncExecutor|data_generator|HDFSClient|.*selected_rows"
    r"|continuous_value_model|filter_by_instag|ctr_metric_bundle|multi_(up|down)load"
    r"|data_norm|(DGCMomentum|Pipeline)Optimizer|tdm_.*|load_persistables_for_.*|convert_dist_to_sparse_program",
    _SLIM: r"slim|quantize|QuantizeTranspiler|Compressor",
    _OPS: r"model_stat|op_freq_statistic",
    _INTERNALS: r"Ir(Graph|(Var|Op)?Node)|Graph|(Op|Block|Program)Desc|OpProtoHolder"
    r"|get_all_op_protos|load_op_library",
    _COMPLEX: r"ComplexVariable",
    _DETECTION: r".*(box|roi_|yolo|nms|anchor|proposal|detection|target_assign).*|DetectionMAP"
    r"|ssd_loss|bipartite_match|iou_similarity|generate_mask_labels",
}
# The same for the packages of which no module is offered.
_PACKAGES = {
    LOD: "lod_tensor|evaluator",
    _BEAMS: "contrib.decoder",
    _SERVERS: "incubate|transpiler|dataset|data_feed_desc|communicator|distributed|contrib.utils"
    "|layers.collective|device_worker|trainer_(desc|factory)|distribute_lookup_table",
    _SLIM: "contrib.(slim|quantize)",
    _OPS: "contrib.(model_stat|op_frequence)|debugger|net_drawer|graphviz",
    _INTERNALS: "op|proto|default_scope_funcs|layers.(device|layer_function_generator)",
}


class OutOfScope(type):
    """The type of the stand-in for a function, class or object. Calling one is an error."""

    reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{cls.__name__} is not offered. {cls.reason}.")

    def __getattr__(cls, name: str) -> "OutOfScope":
        if name.startswith("_"):
            raise AttributeError(name)
        return _stand_in(f"{cls.__name__}.{name}", cls.reason)

    def __repr__(cls) -> str:
        return f"<{cls.__name__}, which is out of scope>"


@functools.cache
def _stand_in(name: str, reason: str) -> OutOfScope:
    return OutOfScope(name, (), {"reason": reason})


def _reason(text: str, patterns: dict[str, str]) -> str | None:
    return next((why for why, pattern in patterns.items() if re.fullmatch(pattern, text)), None)


def missing(module: str, everything: str | None = None) -> Callable[[str], Any]:
    """A module's `__getattr__`. `everything` is the reason why all its names are out of scope."""

    def stand_in(name: str) -> OutOfScope | None:
        reason = None if name.startswith("__") else everything or _reason(name, _NAMES)
        return _stand_in(name, reason) if reason else None

    return not_offered(module, stand_in=stand_in)


class _Finder:
    """Makes a module of stand-ins for each path in a package that is out of scope."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        patterns = {why: rf"{__package__}\.({paths})(\..*)?" for why, paths in _PACKAGES.items()}
        if not name.startswith(f"{__package__}.") or not (reason := _reason(name, patterns)):
            return None
        return ModuleSpec(name, self, loader_state=reason, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = missing(spec.name, spec.loader_state)
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.append(_Finder())


class _KeepsFunctions(ModuleType):
    """Importing a path would otherwise put its module in place of a function of that name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, ModuleType) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


def also_at(module: str, *paths: str) -> None:
    """Make a module importable under more paths, each within a module that exists.

    A name that the outer module has already, such as the function `layers.rnn`, keeps its meaning.
    """
    for path in paths:
        parent, _, name = path.rpartition(".")
        sys.modules[path] = sys.modules[module]
        outer = sys.modules[parent]
        vars(outer).setdefault("__path__", [])
        if callable(vars(outer).setdefault(name, sys.modules[module])):
            outer.__class__ = _KeepsFunctions

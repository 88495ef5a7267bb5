"""Which model a predictor runs, where, and how precisely."""

import copy
import dataclasses
import enum
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from imperative.core.arguments import integer
from imperative.core.errors import did_you_mean
from imperative.core.place import CPUPlace, CUDAPlace, Place
from imperative.serialization.files import PathLike
from imperative.serialization.programs import SavedModel
from imperative.static.saving import read_model
from kernels_cpu.runtime import threads

# Settings of Paddle's engines that change no result. Each switch has a method that reads it back.
_SWITCHES = {
    "disable_glog_info": ("glog_info_disabled", True),
    "disable_onednn": ("onednn_enabled", False),
    "disable_onnxruntime": ("onnxruntime_enabled", False),
    "enable_new_ir": ("new_ir_enabled", True),
    "enable_onednn": ("onednn_enabled", True),
    "enable_onnxruntime": ("onnxruntime_enabled", True),
    "switch_ir_optim": ("ir_optim", True),
    "switch_specify_input_names": ("specify_input_name", True),
    "switch_use_feed_fetch_ops": ("use_feed_fetch_ops_enabled", True),
}
_HINTS = """
    collect_shape_range_info delete_pass disable_onednn_fc_passes enable_cinn enable_custom_passes
    enable_memory_optim enable_new_executor enable_ort_optimization enable_profile
    enable_save_optim_model enable_tensorrt_dla enable_tensorrt_inspector enable_tensorrt_oss
    enable_tensorrt_memory_optim enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape
    exp_disable_tensorrt_dynamic_shape_ops exp_disable_tensorrt_ops exp_disable_tensorrt_subgraph
    exp_enable_use_cutlass set_onednn_cache_capacity set_onednn_op set_optim_cache_dir
    set_optimization_level set_tensorrt_optimization_level set_trt_dynamic_shape_info
    switch_ir_debug use_optimized_model
""".split()  # noqa: SIM905
_ABSENT = """
    lite_engine_enabled onednn_int8_enabled openvino_engine_enabled
    shape_range_info_collected tensorrt_dla_enabled tensorrt_dynamic_shape_enabled
    tensorrt_engine_enabled tuned_tensorrt_dynamic_shape use_xpu
""".split()  # noqa: SIM905


class PrecisionType(enum.Enum):
    """The arithmetic that a `Config` may ask for."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class PlaceType(enum.Enum):
    """Paddle's kinds of device."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


_ROUNDINGS = {PrecisionType.Half: "float16", PrecisionType.Bfloat16: "bfloat16"}


@dataclasses.dataclass
class Execution:
    """The settings that have an effect."""

    place: Place = dataclasses.field(default_factory=CPUPlace)
    threads: int | None = None
    precision: str | None = None  # to which products may round their operands


def _hint(*args: Any, **kwargs: Any) -> None:
    """A setting of one of Paddle's engines. It has no effect here."""


def _refusal(what: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: it raises NotImplementedError."""
        raise NotImplementedError(f"the predictor has no {what}; {remedy}")

    return refuse


_no_int8 = _refusal("int8 arithmetic", "use Float32, Half or Bfloat16")
_no_device = _refusal("such device", "use disable_gpu() for the CPU, or enable_use_gpu()")


class PassBuilder:
    """Paddle's list of passes. None of them exists here, so edits to it are hints."""

    append_pass = insert_pass = delete_pass = set_passes = turn_on_debug = _hint

    def all_passes(self) -> list[str]:
        return []


class Config:
    """The settings for `create_predictor`: which model to run, where, and how precisely.

    Name the model by one path, its folder or prefix, or by two: its program's and its weights'
    files, or a folder and a prefix within that. It may be ours, or in any of Paddle's formats.
    Settings for Paddle's own engines and passes, such as `enable_mkldnn` and `delete_pass`, are
    accepted and have no effect.
    """

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(
        self, model: "PathLike | Config | None" = None, params: PathLike | None = None
    ) -> None:
        self._folder = self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._execution = Execution()
        self._switches = {name: name == "ir_optim" for name, _ in _SWITCHES.values()}
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        elif model is not None:
            self.set_model(model, params)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        key = name.replace("mkldnn", "onednn")  # the library's two names
        if key != name and hasattr(Config, key):
            return getattr(self, key)  # type: ignore[no-any-return]
        if key in _HINTS:
            return _hint
        if key in _SWITCHES:
            reader, default = _SWITCHES[key]
            return lambda x=default: self._switches.update({reader: bool(x)})
        if key in _ABSENT or key in vars(self).get("_switches", ()):
            return lambda: self._switches.get(key, False)
        known = [*dir(Config), *_HINTS, *_SWITCHES]
        raise AttributeError(f"Config has no setting {name!r}{did_you_mean(name, known) or '.'}")

    # The model

    def set_model(self, model: PathLike, params: PathLike | None = None) -> None:
        """Name the model, by the same paths that the constructor takes."""
        paths = os.fspath(model), os.fspath(params or "")
        self._folder, self._program, self._params = ("", *paths) if params else (paths[0], "", "")
        self._buffers = None

    def set_prog_file(self, path: PathLike) -> None:
        """Name the program's file."""
        self._program = os.fspath(path)

    def set_params_file(self, path: PathLike) -> None:
        """Name the weights' file."""
        self._params = os.fspath(path)

    def set_model_buffer(
        self, program: bytes, program_size: int, params: bytes, params_size: int
    ) -> None:
        """Give the model as the bytes of its two files. Loading uses a temporary folder."""
        self._buffers = bytes(program[:program_size]), bytes(params[:params_size])

    def model_dir(self) -> str:
        """The model's folder or prefix, if only one path was given."""
        return self._folder

    def prog_file(self) -> str:
        """The program's file, if two paths were given."""
        return self._program

    def params_file(self) -> str:
        """The weights' file, if two paths were given."""
        return self._params

    def model_from_memory(self) -> bool:
        """Whether `set_model_buffer` gave the model."""
        return self._buffers is not None

    def _read(self) -> SavedModel:
        if self._buffers is not None:
            with tempfile.TemporaryDirectory() as folder:
                suffix = ".json" if self._buffers[0].startswith(b"{") else ".pdmodel"
                Path(folder, f"model{suffix}").write_bytes(self._buffers[0])
                Path(folder, "model.pdiparams").write_bytes(self._buffers[1])
                return read_model(folder)
        if not (path := self._program or self._folder):
            raise ValueError("the Config names no model; give it a path, or call set_model")
        if Path(path).is_dir():
            return read_model(Path(path, self._params))
        return read_model(path, None, self._params and str(Path(self._params).absolute()))

    # The device

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int = 0,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """Run on this GPU. If it is not there, the CPU stands in, with a warning."""
        self._round_to(precision_mode)
        self._execution.place = CUDAPlace(device_id)

    def disable_gpu(self) -> None:
        """Run on the CPU, as by default."""
        self._execution.place = CPUPlace()

    def use_gpu(self) -> bool:
        """Whether `enable_use_gpu` is in force."""
        return isinstance(self._execution.place, CUDAPlace)

    def gpu_device_id(self) -> int:
        """The number that `enable_use_gpu` was given, or 0."""
        return getattr(self._execution.place, "device_id", 0)

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Use at most so many threads. By default a predictor uses all cores."""
        self._execution.threads = integer(count, "the number of threads", minimum=1)

    def cpu_math_library_num_threads(self) -> int:
        """The most threads that a predictor will use."""
        return self._execution.threads or threads.COUNT

    enable_xpu = enable_npu = enable_mlu = enable_ipu = enable_custom_device = _no_device

    # Precision

    def _round_to(self, precision: PrecisionType) -> None:
        if PrecisionType(precision) is PrecisionType.Int8:
            _no_int8()
        if name := _ROUNDINGS.get(PrecisionType(precision)):
            self._execution.precision = name

    def enable_onednn_bfloat16(self) -> None:
        """Let products round their operands to bfloat16, as under `amp.auto_cast`."""
        self._round_to(PrecisionType.Bfloat16)

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Only `precision_mode` has an effect: products may round their operands to it."""
        self._round_to(precision_mode)

    def enable_low_precision_io(self, x: bool = True) -> None:
        """Not offered: it raises NotImplementedError unless `x` is false."""
        if x:
            _refusal("low-precision inputs or outputs", "feed the dtypes of the saved model")()

    enable_onednn_int8 = enable_quantizer = enable_tensorrt_explicit_quantization = _no_int8

    def pass_builder(self) -> PassBuilder:
        """Paddle's list of passes. It accepts edits, which have no effect here."""
        return PassBuilder()

    def summary(self) -> str:
        """The settings that have an effect, as lines of text."""
        files = filter(None, [self._program or self._folder, self._params])
        return (
            f"model: {'in memory' if self._buffers else ', '.join(files)}\n"
            f"place: {self._execution.place}\nthreads: {self.cpu_math_library_num_threads()}\n"
            f"products: {self._execution.precision or 'float32'}"
        )

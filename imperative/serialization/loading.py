"""Reading saved state from wherever it is: a checkpoint, a folder of variables, or a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from imperative.core import devices, dtypes, place
from imperative.core.modes import building
from imperative.core.tensor import Tensor, dtype_of
from imperative.serialization import checkpoints, files, model_files, programs, variables
from imperative.serialization.files import PathLike
from imperative.serialization.model_files import Layout, ModelFiles
from imperative.serialization.paddle_programs.reading import describe, read_state


def _of_model(model: ModelFiles) -> dict[str, Tensor]:
    program, weights, layout = model
    if layout is Layout.PAIR:
        return dict(checkpoints.read(weights).value)
    if layout is Layout.APART:
        return programs.state_apart(program, weights)
    return {key: x for key, (x, _) in read_state(describe(program), program, weights).items()}


def variables_at(path: Path, names: Sequence[str] | None = None) -> dict[str, Tensor]:
    """By name, from a folder or file of `save_vars`, or from a model. It has those of `names` that
    are there, and perhaps others."""
    if path.is_dir():
        model = model_files.find(path)
        if model is None or variables.are_in(path, model.paths()):
            return variables.read(path, names, model.paths() if model else ())
    else:
        suffixes = *model_files.PROGRAMS, model_files.WEIGHTS
        is_models = path.suffix in suffixes or path.name == model_files.MODEL or not path.exists()
        if (model := model_files.find(path) if is_models else None) is None:
            return variables.read(path, names)
    return {x.name: x for x in _of_model(model).values()}


def _as_loaded(x: Tensor, return_numpy: bool, keep_dtype: bool) -> Any:
    if dtypes.is_half(dtype_of(x)) and not keep_dtype:
        name, x = x.name, x.astype("float32")
        x.name = name
    return x.numpy() if return_numpy else x


def _checkpoint_at(path: Path, model: ModelFiles | None) -> Path | None:
    """The one file that has all that `load` gives, if any does."""
    if model is not None:
        return model.weights if model.layout is Layout.PAIR else None
    if path.is_dir():
        return None
    weights = files.as_path(path, model_files.WEIGHTS)
    return weights if weights.is_file() and not path.exists() else path


def load(
    path: PathLike | IO[bytes],
    *,
    return_numpy: bool = False,
    keep_dtype: bool = False,
    map_location: place.PlaceLike = None,
    safetensors: bool = False,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> Any:
    """Read a file from `save`, any other safetensors file, or one of Paddle's checkpoints.

    No code from the file is run. Tensors come back with `stop_gradient=True`.

    Args:
        path: A path, or a binary file object. The path of a saved model, or of a folder with a file
            for each variable, gives its state as a dict.
        return_numpy: Return NumPy arrays in place of tensors.
        keep_dtype: Keep the half precision of another library's file, which otherwise becomes
            float32.
        map_location: The device for the tensors, by default the current one.
        safetensors: Only a hint, since the content tells the format.
        model_filename: The name of the program's file in a model's folder.
        params_filename: The name of the weights' file in that folder.

    >>> import tempfile
    >>> trained, fresh = nn.Linear(2, 1), nn.Linear(2, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     paddle.save(trained.state_dict(), f"{folder}/linear.pdparams")
    ...     missing, unexpected = fresh.set_state_dict(paddle.load(f"{folder}/linear.pdparams"))
    >>> fresh.weight.tolist() == trained.weight.tolist()
    True
    """
    with devices.on(place.resolve(map_location)), building(None):
        if hasattr(path, "read"):
            return checkpoints.read(path, return_numpy, keep_dtype).value  # type: ignore[arg-type]
        source = Path(path) if files.is_folder(path) else files.as_path(path)
        is_checkpoint = source.is_file() and source.suffix != model_files.WEIGHTS
        model = None if is_checkpoint else model_files.find(source, model_filename, params_filename)
        if checkpoint := _checkpoint_at(source, model):
            return checkpoints.read(checkpoint, return_numpy, keep_dtype).value
        if not (state := _of_model(model) if model else variables.read(source)):
            raise ValueError(f"{source} is a folder with no variables; add the name of a file")
        return {key: _as_loaded(x, return_numpy, keep_dtype) for key, x in state.items()}

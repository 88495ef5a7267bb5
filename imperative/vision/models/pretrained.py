"""Loading trained weights.

The ResNets have those of Wightman, Touvron and Jégou, which timm publishes under Apache 2.0.
"""

from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from imperative.core.errors import warn_at_caller
from imperative.nn import Layer
from imperative.serialization.files import PathLike
from imperative.serialization.loading import load

Source: TypeAlias = bool | PathLike
Network = TypeVar("Network", bound=Layer)

_FILE = "model.safetensors"
_PADDLES_FOLDER = "~/.cache/paddle/hapi/weights"


def _downloaded(name: str) -> Path:
    repository = f"timm/{name}.a1_in1k"
    remedy = f"pass as pretrained a folder that holds the {_FILE} of {repository}"
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ImportError(
            f"pretrained=True needs huggingface_hub: install it, or the extra 'hub', or {remedy}"
        ) from None
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # its HTTP library has errors of its own
        raise OSError(f"could not fetch {repository} ({error}). Try again, or {remedy}.") from error


def _in_our_terms(state: dict[str, Any]) -> dict[str, Any]:
    """PyTorch names the running statistics differently, and transposes a linear layer's weight."""
    if "bn1.running_mean" not in state:
        return state
    return {
        key.replace("running_mean", "_mean").replace("running_var", "_variance"): (
            value.T if key == "fc.weight" else value
        )
        for key, value in state.items()
        if not key.endswith("num_batches_tracked")
    }


def load_pretrained(model: Layer, name: str, source: Source) -> None:
    """From the Hugging Face Hub, or from a folder or file. A head of another size stays new."""
    path = _downloaded(name) if isinstance(source, int) else Path(source).expanduser()
    path = path / _FILE if path.is_dir() else path
    state, own = _in_our_terms(load(path)), model.state_dict()
    if "fc.bias" in state and (
        "fc.bias" not in own or own["fc.bias"].shape != state["fc.bias"].shape
    ):
        if "fc.bias" in own:
            warn_at_caller(
                f"{name} was trained for {len(state['fc.bias'])} classes, so fc is untrained"
            )
        state = {key: value for key, value in state.items() if not key.startswith("fc.")}
        state |= {key: value for key, value in own.items() if key.startswith("fc.")}
    try:
        model.load_state_dict(state)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is not for this {name}: {error!s:.400}") from None


def with_weights(model: Network, name: str, source: Source) -> Network:
    """For a network with no weights to fetch. True looks where Paddle keeps its downloads."""
    if source and isinstance(source, int):
        source = Path(_PADDLES_FOLDER, f"{name}.pdparams").expanduser()
        if not source.exists():
            raise FileNotFoundError(
                f"no pretrained weights are offered for {name}. Pass as pretrained the path of a "
                f"checkpoint, such as Paddle's, or put it at {source}."
            )
    if source:
        load_pretrained(model, name, source)
    return model

"""A checkpoint of all that `fit` depends on, so that it resumes bit for bit."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imperative.callbacks import Callback
from imperative.comm import world
from imperative.nn.layer.state_dicts import own_state
from imperative.ops.creation import zeros_like
from imperative.ops.random import get_rng_state, set_rng_state
from imperative.serialization import checkpoints, loading
from imperative.serialization.files import PathLike

_FILE = "resume.ckpt"


def restore(model: Any, weights: Any, moments: Any, scaling: Any) -> None:
    """The weights go first, since they may give layers their shapes."""
    own = own_state(model.network)
    before = {key: x.detach().clone() for key, x in own.items()}
    model.network.set_state_dict(weights)
    try:
        if moments is not None and model._optimizer is not None:
            model._optimizer.set_state_dict(moments)
    except ValueError as error:
        for key in filter(lambda key: own[key].size == before[key].size, own):
            own[key].set_value(before[key])
        error.add_note("To leave the optimizer out, use Model.load with reset_optimizer=True.")
        raise
    model._precision.scaler.load_state_dict(scaling)  # noqa: SLF001


class FitState:
    """The state of `fit` between two epochs."""

    def __init__(self, model: Any, callbacks: Sequence[Callback], batches: Any) -> None:
        self._model, self._callbacks = model, callbacks
        self._sampler = getattr(batches, "batch_sampler", None)
        self.epochs = self.steps = 0  # done so far
        self._is_within_epoch = False

    def advance(self, steps: int, is_cut_short: bool) -> None:
        self.epochs = self.epochs + 1
        self.steps = self.steps + steps
        self._is_within_epoch = is_cut_short

    def _by_kind(self) -> dict[str, Callback]:
        kinds = [type(callback).__name__ for callback in self._callbacks]
        return {
            f"{kind} {kinds[:i].count(kind)}": self._callbacks[i] for i, kind in enumerate(kinds)
        }

    def _own_state(self) -> dict[str, Any]:
        """What differs from rank to rank."""
        # A gradient of zeros still lets momentum move its parameter, and None does not.
        named = self._model.network.named_parameters()
        grads = {key: p.grad for key, p in named if p.grad is not None}
        return {
            "gradients": {key: x.cpu() if (x != 0).any() else None for key, x in grads.items()},
            "random": (get_rng_state(), random.getstate(), np.random.get_state()),
        }

    def save(self, folder: PathLike, name: str) -> None:
        model = self._model
        model.save(Path(folder, name))
        if self._is_within_epoch:  # a resumed run repeats this epoch
            return
        ranks = world.current().gather(self._own_state(), "saving a checkpoint")
        if world.current().rank:
            return
        state = {
            "network": own_state(model.network),
            "optimizer": model._optimizer.state_dict(),
            "scaler": model._precision.scaler.state_dict(),  # noqa: SLF001
            "rate": model._optimizer.get_lr(),
            **ranks[0],
            "other_ranks": ranks[1:],
            "sampler_epoch": getattr(self._sampler, "epoch", None),
            "callbacks": {key: callback.state_dict() for key, callback in self._by_kind().items()},
            "done": (self.epochs, self.steps),
        }
        checkpoints.save(state, Path(folder, _FILE))

    def resume(self, folder: PathLike) -> None:
        """Only rank 0 reads the file, which the other machines may not have."""
        ranks, path = world.current(), Path(folder, _FILE).expanduser()
        is_here = not ranks.rank and path.exists()
        state = loading.load(path, map_location="cpu") if is_here else None
        if (state := ranks.share(state, 0, "resuming")) is None:
            return
        if 0 < ranks.rank <= len(others := state.get("other_ranks", ())):
            state |= others[ranks.rank - 1]
        model = self._model
        parameters = dict(model.network.named_parameters())
        if differing := state["network"].keys() ^ own_state(model.network).keys():
            raise ValueError(
                f"{path} is for another network: only one of them has {sorted(differing)}. Use "
                "another save_dir."
            )
        restore(model, state["network"], state["optimizer"], state.get("scaler", {}))
        if isinstance(model._optimizer._learning_rate, int | float):  # a callback may have set it
            model._optimizer.set_lr(state["rate"])
        for key, parameter in parameters.items():
            grad = state["gradients"].get(key)
            parameter.grad = (
                zeros_like(parameter) if grad is None and key in state["gradients"] else grad
            )
        set_rng_state(state["random"][0])
        random.setstate(state["random"][1])
        np.random.set_state(state["random"][2])
        if state["sampler_epoch"] is not None and hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(state["sampler_epoch"])  # type: ignore[union-attr]
        for key, callback in self._by_kind().items():
            if key in state["callbacks"]:
                callback.set_state_dict(state["callbacks"][key])
        self.epochs, self.steps = state["done"]

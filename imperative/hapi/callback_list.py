"""The callbacks of one call of `fit`, `evaluate` or `predict`."""

from collections.abc import Sequence
from typing import Any

from imperative.callbacks import Callback, LRScheduler, ProgBarLogger


class CallbackList:
    def __init__(self, model: Any, given: Sequence[Any], log_freq: int, **params: Any) -> None:
        self.callbacks = list(given)
        if wrong := [each for each in self.callbacks if not isinstance(each, Callback)]:
            raise TypeError(f"callbacks must be instances of callbacks.Callback, got {wrong[0]!r}")
        if not any(isinstance(each, ProgBarLogger) for each in self.callbacks):
            self.callbacks.insert(0, ProgBarLogger(log_freq, params["verbose"]))
        if not any(isinstance(each, LRScheduler) for each in self.callbacks):
            self.callbacks.append(LRScheduler())
        for callback in self.callbacks:
            callback.set_model(model)
            callback.set_params({**params, "metrics": model._figure_names()})  # noqa: SLF001

    def call(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, f"on_{event}")(*arguments)

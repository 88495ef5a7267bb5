"""Callbacks: code that `Model` runs before and after each batch, epoch and evaluation.

Pass them as the `callbacks` of `fit`, `evaluate` or `predict`.
"""

import math
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from tqdm import tqdm

from imperative.comm import world
from imperative.core.arguments import integer, number, one_of
from imperative.core.errors import not_offered
from imperative.optimizer import lr
from imperative.serialization.files import PathLike

__all__ = [
    "Callback",
    "EarlyStopping",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
    "TensorBoard",
    "VisualDL",
]
__getattr__ = not_offered(__name__)

Logs = dict[str, Any]


def _figures(logs: Logs) -> dict[str, float]:
    """The losses and metrics as plain numbers."""
    figures = {}
    for name, value in logs.items():
        values = value if isinstance(value, list | tuple) else [value]
        for i, each in enumerate(values if name not in ("step", "batch_size") else []):
            figures[f"{name}_{i}" if len(values) > 1 else name] = float(each)
    return figures


def _monitored(logs: Logs, name: str) -> float:
    if (value := _figures(logs).get(name)) is None:
        raise ValueError(f"cannot monitor {name!r}; there are {list(_figures(logs))}")
    return value


def _sign_of(mode: str, monitor: str) -> int:
    """-1 if higher values are better, and otherwise 1."""
    one_of(mode, "mode", ("auto", "min", "max"))
    return -1 if mode == "max" or (mode == "auto" and "acc" in monitor) else 1


class Callback:
    """The base of the callbacks. Subclass it, and define any of the `on_` methods.

    `self.model` is the `Model`, and `self.params` has the run's settings, such as `"epochs"` and
    `"steps"`. After a batch or a pass, `logs` holds `"loss"`, a list with the last batch's losses,
    and each metric so far in the pass.
    """

    model: Any = None
    params: dict[str, Any]

    def set_params(self, params: dict[str, Any]) -> None:
        """Keep the run's settings as `self.params`. `Model` calls this before it starts."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Keep the `Model` as `self.model`. `Model` calls this before it starts."""
        self.model = model

    def state_dict(self) -> dict[str, Any]:
        """The state to keep in a checkpoint, from which `fit(resume=True)` goes on."""
        return {}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` gave, as attributes. It runs after `on_train_begin`."""
        vars(self).update(state_dict)

    def on_train_begin(self, logs: Any = None) -> None:
        """Called when `fit` starts."""

    def on_train_end(self, logs: Any = None) -> None:
        """Called when `fit` ends, even after an error or an interrupt."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Called before each epoch of training. Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Called after each epoch's training, and before its evaluation."""

    def on_train_batch_begin(self, step: int, logs: Any = None) -> None:
        """Called before each training batch. `step` counts from 0 in each epoch."""

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        """Called after each training batch. Set `model.stop_training` to end `fit`."""

    def on_eval_begin(self, logs: Any = None) -> None:
        """Called before each evaluation, whether by `evaluate` or within `fit`."""

    def on_eval_end(self, logs: Any = None) -> None:
        """Called after each evaluation, with its figures in `logs`."""

    def on_eval_batch_begin(self, step: int, logs: Any = None) -> None:
        """Called before each batch of an evaluation."""

    def on_eval_batch_end(self, step: int, logs: Any = None) -> None:
        """Called after each batch of an evaluation."""

    def on_predict_begin(self, logs: Any = None) -> None:
        """Called when `predict` starts."""

    def on_predict_end(self, logs: Any = None) -> None:
        """Called when `predict` ends."""

    def on_predict_batch_begin(self, step: int, logs: Any = None) -> None:
        """Called before each batch of `predict`."""

    def on_predict_batch_end(self, step: int, logs: Any = None) -> None:
        """Called after each batch of `predict`."""


class ProgBarLogger(Callback):
    """Prints progress, and a line with the loss and metrics after each pass.

    During a pass it shows a bar at a terminal or in a notebook. Elsewhere, with `verbose=2`, it
    prints a line every `log_freq` steps. `verbose=0` is silent, as are all ranks but the first.
    """

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        self.log_freq, self.verbose = integer(log_freq, "log_freq", minimum=1), verbose

    def _begin(self, title: str, steps: int | None) -> None:
        self._title, self._steps, self._done, self._start = title, steps, 0, time.perf_counter()
        self._level = 0 if world.current().rank else self.verbose
        is_live = self._level and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._bar = tqdm(total=steps, desc=title, unit=" steps", leave=False) if is_live else None

    def _text(self, logs: Logs) -> str:
        return ", ".join(f"{name} {value:.4f}" for name, value in _figures(logs).items())

    def _advance(self, step: int, logs: Any = None) -> None:
        """Show the figures after a batch."""
        self._done = step + 1
        if self._bar is not None:
            self._bar.set_postfix_str(self._text(logs), refresh=False)
            self._bar.update()
        elif self._level == 2 and self._done % self.log_freq == 0 and self._done != self._steps:
            print(f"{self._title}, step {self._done}/{self._steps or '?'}: {self._text(logs)}")

    def _end(self, logs: Any = None) -> None:
        """Print the figures of the pass that has ended."""
        if self._bar is not None:
            self._bar.close()
        if self._level:
            pace = f"{1000 * (time.perf_counter() - self._start) / max(self._done, 1):.1f} ms/step"
            print(f"{self._title}: {', '.join(filter(None, [self._text(logs), pace]))}")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin(f"epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end(logs)

    def on_eval_begin(self, logs: Any = None) -> None:
        self._begin("evaluation", logs["steps"])

    def on_predict_begin(self, logs: Any = None) -> None:
        self._begin("prediction", logs["steps"])

    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _advance
    on_eval_end = on_predict_end = _end


class LRScheduler(Callback):
    """Steps the optimizer's schedule, after each batch or each epoch. `fit` has one by default."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError("by_step and by_epoch exclude each other; pass by_step=False")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self) -> None:
        schedule = self.model._optimizer._learning_rate
        if isinstance(schedule, lr.LRScheduler) and not isinstance(schedule, lr.ReduceOnPlateau):
            schedule.step()

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        if self.by_step:
            self._step()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.by_epoch:
            self._step()


class ModelCheckpoint(Callback):
    """Has `fit` save the model as `save_dir/EPOCH` every `save_freq` epochs.

    The model at the end is saved as `save_dir/final`, and `save_dir/resume.ckpt` has all that
    `fit(resume=True)` needs.
    """

    def __init__(self, save_freq: int = 1, save_dir: PathLike | None = None) -> None:
        self.save_freq = integer(save_freq, "save_freq", minimum=1)
        self.save_dir: Any = save_dir


class EarlyStopping(Callback):
    """Ends `fit` once `monitor` has not improved by `min_delta` in `patience` evaluations.

    `mode` is `"min"`, `"max"`, or `"auto"` for `"max"` if the name holds `"acc"`. As in Paddle, the
    loss is that of the last batch, and `save_best_model` writes `best_model` only if there is a
    `save_dir`.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        self.monitor, self._sign = monitor, _sign_of(mode, monitor)
        self.patience = integer(patience, "patience", 0)
        self.verbose = verbose
        self.min_delta, self.baseline, self.stopped_epoch = abs(min_delta), baseline, 0
        self.save_best_model, self._is_training = save_best_model, False

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("best_value", "wait_epoch", "stopped_epoch")}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().set_state_dict(state_dict)
        self.model.stop_training |= bool(self.stopped_epoch)

    def on_train_begin(self, logs: Any = None) -> None:
        self.wait_epoch, self.stopped_epoch, self._is_training = 0, 0, True
        self.best_value = self._sign * math.inf if self.baseline is None else self.baseline
        if not self.params["evaluates"]:
            warnings.warn(
                "EarlyStopping needs eval_data, so it will not stop this run", stacklevel=4
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_eval_end(self, logs: Any = None) -> None:
        if not self._is_training:
            return
        value = _monitored(logs, self.monitor)
        if self._sign * (value - self.best_value) < -self.min_delta:
            self.best_value, self.wait_epoch = value, 0
            if self.save_best_model and self.params.get("save_dir") is not None:
                self.model.save(Path(self.params["save_dir"], "best_model"))
            return
        self.wait_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training, self.stopped_epoch = True, self._epoch + 1
            if self.verbose and not world.current().rank:
                print(f"stopping early: the best {self.monitor} was {self.best_value:.4f}")


class ReduceLROnPlateau(Callback):
    """Multiplies the learning rate by `factor`, down to `min_lr`, when `monitor` has not improved.

    `patience`, `mode` and `min_delta` are as for `EarlyStopping`. After each change, `cooldown`
    evaluations pass before it counts again. The optimizer's rate must be a number.
    """

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        self.monitor, self._sign, self.verbose = monitor, _sign_of(mode, monitor), verbose
        self.factor, self.min_lr = number(factor, "factor", 0, 1), number(min_lr, "min_lr", low=0)
        self.patience = integer(patience, "patience", minimum=0)
        self.cooldown, self.min_delta = integer(cooldown, "cooldown", minimum=0), abs(min_delta)
        self._reset()

    def _reset(self) -> None:
        self.best, self.wait, self.cooldown_counter = self._sign * math.inf, 0, 0

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("best", "wait", "cooldown_counter")}

    def on_train_begin(self, logs: Any = None) -> None:
        self._reset()
        if not self.params["evaluates"]:
            warnings.warn("ReduceLROnPlateau needs eval_data, so it will do nothing", stacklevel=4)

    def on_eval_end(self, logs: Any = None) -> None:
        value, optimizer = _monitored(logs, self.monitor), self.model._optimizer
        if isinstance(optimizer._learning_rate, lr.LRScheduler):
            warnings.warn("ReduceLROnPlateau does nothing to a rate with a schedule", stacklevel=4)
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._sign * (value - self.best) < -self.min_delta:
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and optimizer.get_lr() > self.min_lr:
                optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
                self.wait, self.cooldown_counter = 0, self.cooldown
                if self.verbose and not world.current().rank:
                    print(f"reducing the learning rate to {optimizer.get_lr():g}")


class TensorBoard(Callback):
    """Writes the loss and metrics into `log_dir`, for TensorBoard. It needs tensorboardX.

    Rank 0 logs `train/...` at each step, and `eval/...` after each evaluation.
    """

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise ImportError(
                "this callback needs tensorboardX: install it, or the extra 'tensorboard'"
            ) from None
        self.log_dir, self._open, self._steps = os.fspath(log_dir), SummaryWriter, 0
        self._writer: Any = None

    def state_dict(self) -> dict[str, Any]:
        return {"_steps": self._steps}

    def _write(self, stage: str, logs: Logs) -> None:
        if world.current().rank:
            return
        # The suffix keeps writers that open within one second from sharing a file.
        self._writer = self._writer or self._open(
            self.log_dir, filename_suffix=f".{time.time_ns()}"
        )
        for name, value in _figures(logs).items():
            self._writer.add_scalar(f"{stage}/{name}", value, self._steps)

    def _close(self, logs: Any = None) -> None:
        """Write out and close the log file."""
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def on_train_batch_end(self, step: int, logs: Any = None) -> None:
        self._steps += 1
        self._write("train", logs | {"learning_rate": self.model._optimizer.get_lr()})

    def on_eval_end(self, logs: Any = None) -> None:
        self._write("eval", logs)
        self._close(logs)

    on_train_end = _close


class VisualDL(TensorBoard):
    """`TensorBoard`, under the name that Paddle scripts use. Its files are TensorBoard's."""

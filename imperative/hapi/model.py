"""Model: a network with its optimizer, loss and metrics."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imperative import amp, jit
from imperative.callbacks import Callback, Logs, ModelCheckpoint
from imperative.comm import world
from imperative.core.arguments import integer
from imperative.core.errors import warn_at_caller
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.distributed.batches import turns
from imperative.distributed.data_parallel import DataParallel
from imperative.hapi import sharding
from imperative.hapi.callback_list import CallbackList
from imperative.hapi.checkpoint import FitState, restore
from imperative.hapi.data_parallel import Outcome, RankSync, mean_losses
from imperative.hapi.precision import FULL, Precision
from imperative.hapi.steps import (
    CompiledSteps,
    Results,
    add_gradients,
    assess,
    listed,
    update_weights,
)
from imperative.hapi.summary import summary
from imperative.ir.program import are_identical
from imperative.ir.static_builder import in_static_mode
from imperative.metric import Metric
from imperative.nn import Layer
from imperative.nn.layer.state_dicts import own_state
from imperative.nn.parameter import accepts_shape
from imperative.ops.creation import to_tensor
from imperative.optimizer import Optimizer
from imperative.serialization import checkpoints, loading
from imperative.serialization.files import PathLike, as_path
from imperative.static import InputSpec

Callbacks = Callback | Sequence[Callback] | None


def _tensors(values: Any) -> list[Any]:
    def is_data(x: Any) -> bool:
        return isinstance(x, np.ndarray) or (
            isinstance(x, list) and all(isinstance(leaf, int | float) for leaf in leaves(x))
        )

    return [to_tensor(x) if is_data(x) else x for x in listed(values)]


class Model:
    """A ready-made loop that trains, evaluates and runs a network.

    Call `prepare` with an optimizer, a loss and metrics, and then `fit`, `evaluate` or `predict`.
    Their data is a `Dataset`, or any iterable of batches, for which `batch_size` and the like are
    not used.

    A batch holds the network's inputs, and then the labels. `inputs`, a list of `InputSpec`, says
    how many the inputs are. By default they are as many as `forward` requires.

    Under a launcher, all ranks train one model. A `Dataset` that has indices is sharded among them,
    with `batch_size` samples for each. Other data is taken to be this rank's part already.

    >>> x = to_tensor([[-1.0], [1.0]])
    >>> data = paddle.io.TensorDataset([x, 3 * x])
    >>> model = paddle.Model(nn.Linear(1, 1))
    >>> model.prepare(paddle.optimizer.SGD(0.25, model.parameters()), nn.MSELoss())
    >>> model.fit(data, batch_size=2, epochs=15, verbose=0)
    >>> round(model.network.weight.item(), 2)
    3.0
    """

    # Released pickles lack these.
    _steps: CompiledSteps | None = None
    _precision = FULL

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        if not isinstance(network, Layer):
            raise TypeError(f"Model needs a Layer, got {type(network).__name__}")
        if in_static_mode():
            raise RuntimeError("Model runs eagerly; leave out enable_static, or use jit.to_static")
        self.network, self.stop_training = network, False
        self._inputs = list(inputs.values()) if isinstance(inputs, dict) else listed(inputs)
        self._seen: list[Any] | None = None  # specs for the last batch
        self._team = RankSync()  # released pickles hold this attribute name
        self.prepare()

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: Any = None,
        *,
        jit_compile: bool = False,
    ) -> None:
        """Set what `fit` and `evaluate` use.

        Args:
            optimizer: It is needed only for training.
            loss: A layer or function, called as `loss(*outputs, *labels)`. It gives a tensor, or a
                list whose sum is minimized.
            metrics: One `metric.Metric`, or a list of them.
            amp_configs: A level of mixed precision, `"O1"` or `"O2"`, or a dict with `"level"`,
                `"dtype"`, the lists of `amp.auto_cast` and the settings of `amp.GradScaler`.
            jit_compile: Make each batch's work one compiled step, as `jit.to_static` does with
                `full_graph=True`. The network and the loss must then not read tensors' values in
                Python.
        """
        if loss is not None and not callable(loss):
            raise TypeError(f"loss must be a layer or a function, got {loss!r}")
        if wrong := [each for each in listed(metrics) if not isinstance(each, Metric)]:
            raise TypeError(f"metrics must be instances of metric.Metric, got {wrong[0]!r}")
        self._precision = precision = Precision(amp_configs)
        if precision.level == "O2":
            amp.decorate(self.network, optimizer, "O2", precision.dtype)
        self._optimizer, self._loss, self._metrics = optimizer, loss, listed(metrics)
        self._steps = (
            CompiledSteps(self.network, loss, optimizer, precision) if jit_compile else None
        )

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        """The network's parameters, to give to an optimizer."""
        return self.network.parameters(include_sublayers)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Print `imperative.summary` of the network, by default for the model's `inputs`."""
        return summary(self.network, self._inputs if input_size is None else input_size, dtype)

    def save(self, path: PathLike, training: bool = True) -> None:
        """Save a checkpoint, or with `training=False`, a model for inference.

        A checkpoint is `PATH.pdparams`, with `PATH.pdopt` if there is an optimizer, and
        `PATH.pdscaler` if there is a loss scaler. A model for inference is written by `jit.save`,
        for the model's `inputs`, or else for batches like the last one. During `fit`, only rank 0
        writes.
        """
        if self._team.is_fitting and world.current().rank:
            return None
        if not training:
            with self._precision.forward(is_training=False):
                return jit.save(self.network, path, self._inputs or self._seen)
        states = {as_path(path, ".pdparams"): self.network.state_dict()}
        if self._optimizer is not None:
            states[as_path(path, ".pdopt")] = self._optimizer.state_dict()
        if scaling := self._precision.scaler.state_dict():
            states[as_path(path, ".pdscaler")] = scaling
        return checkpoints.save_together(states)

    def load(
        self, path: PathLike, skip_mismatch: bool = False, reset_optimizer: bool = False
    ) -> None:
        """Read what `save` wrote, here or in Paddle. If it does not fit, nothing changes.

        `skip_mismatch` keeps the network's own values where the file has none of their shape, and
        then leaves the optimizer as it is, as `reset_optimizer` does.
        """
        prefix = str(as_path(path)).removesuffix(".pdparams")
        uses_optimizer = self._optimizer is not None and not reset_optimizer
        weights, moments = checkpoints.read_pair(prefix, with_second=uses_optimizer)
        scaler_file, own = as_path(prefix, ".pdscaler"), own_state(self.network)
        uses_scaler = self._precision.scaler.is_enable() and scaler_file.exists()
        unfit = [
            k
            for k, x in own.items()
            if k not in weights or not accepts_shape(x, tuple(np.shape(weights[k])))
        ]
        if unfit and not skip_mismatch:
            raise ValueError(
                f"{prefix}.pdparams has no values of the right shape for {unfit}. Nothing was "
                "loaded; pass skip_mismatch=True to load the rest."
            )
        if unfit:
            warn_at_caller(f"{unfit} and the optimizer were not loaded, since they do not fit")
        moments = None if unfit else moments
        scaling = loading.load(scaler_file) if uses_scaler and moments is not None else {}
        restore(self, weights | {key: own[key] for key in unfit}, moments, scaling)

    # One batch

    def _noted(self, inputs: Any) -> list[Any]:
        tensors = _tensors(inputs)
        self._seen = [
            InputSpec([None, *x.shape[1:]][: x.ndim], x.dtype) if isinstance(x, Tensor) else x
            for x in tensors
        ]
        return tensors

    def _compiled(self) -> CompiledSteps | None:
        parts = self.network, self._loss, self._optimizer, self._precision
        if self._steps is not None and not are_identical(self._steps.parts, parts):
            self._steps = CompiledSteps(*parts)
        return self._steps

    def _run(self, inputs: Any, labels: list[Any] | None) -> Results:
        if (steps := self._compiled()) is None:
            return assess(self.network, self._loss, self._precision, self._noted(inputs), labels)
        return steps.assess(self._noted(inputs), labels)

    def _figure_names(self) -> list[str]:
        names = [name for metric in self._metrics for name in listed(metric.name())]
        return ["loss"] * (self._loss is not None) + names

    def _outcomes(self, results: Results, labels: list[Any]) -> list[Outcome]:
        """This batch's, or within a pass those of all ranks."""
        outputs, losses = results
        with no_grad():
            computed = [listed(metric.compute(*outputs, *labels)) for metric in self._metrics]
        arrays = [list(map(np.asarray, values)) for values in computed]
        return self._team.pooled([loss.numpy() for loss in losses], arrays)

    def _result(self, losses: list[Any], outcomes: list[Outcome]) -> Any:
        for outcome in outcomes:
            pairs = zip(self._metrics, outcome.computed, strict=True)
            figures = [metric.update(*values) for metric, values in pairs]
        return (losses, figures) if losses and figures else losses or figures

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Take one training step on a batch. Without `update`, its gradients only add up.

        It returns the list of losses, or if there are metrics, `(losses, metrics)`.
        """
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("to train, first call prepare with an optimizer and a loss")
        self.network.train()
        labels = _tensors(labels)
        with self._team.training(self, is_averaged=update):
            if steps := self._compiled():
                results = steps.train(
                    self._noted(inputs), labels, self._team.weight(), bool(update)
                )
                outcomes = self._outcomes(results, labels)
                return self._result(mean_losses(outcomes), outcomes)
            outcomes = self._outcomes(results := self._run(inputs, labels), labels)
            result = self._result(mean_losses(outcomes), outcomes)
            add_gradients(results[1], self._team.weight(outcomes), self._precision)
        if update:
            update_weights(self._optimizer, self._precision)
        return result

    @no_grad
    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The losses and metrics of a batch, as from `train_batch`, in evaluation mode."""
        self.network.eval()
        outcomes = self._outcomes(self._run(inputs, labels := _tensors(labels)), labels)
        return self._result(outcomes[-1].losses, outcomes)

    @no_grad
    def predict_batch(self, inputs: Any) -> list[Any]:
        """The network's outputs for a batch, in evaluation mode, as a list of NumPy arrays."""
        self.network.eval()
        return [out.numpy() for out in self._run(inputs, None)[0]]

    # Passes over data

    def _split(self, batch: Any) -> tuple[list[Any], list[Any]]:
        fields = list(batch.values()) if isinstance(batch, dict) else listed(batch)
        network = self.network._layers if isinstance(self.network, DataParallel) else self.network  # noqa: SLF001
        function = getattr(network.forward, "dygraph_function", network.forward)
        parameters = inspect.signature(function).parameters.values()
        required = [
            p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        count = len(self._inputs) or len(required) or 1
        return fields[:count], fields[count:]

    def _agree_on_stopping(self) -> bool:
        votes = world.current().gather(bool(self.stop_training), "deciding whether to stop")
        self.stop_training = any(votes)
        return self.stop_training

    def _pass(
        self,
        stage: str,
        batches: Iterable[Any],
        run: Callable[..., Any],
        callback_list: CallbackList,
    ) -> Logs:
        logs: Logs = {}
        for metric in self._metrics:
            metric.reset()
        for step, (batch, is_filler) in enumerate(turns(batches)):
            callback_list.call(f"{stage}_batch_begin", step, logs)
            inputs, labels = self._split(batch)
            size = (np.shape(inputs[0]) or (1,))[0]
            with self._team.step(0 if is_filler else size):
                result = run(step, inputs, labels)
            if stage != "predict":
                losses = result[0] if self._metrics else result
                figures = (
                    [[float(np.mean(loss)) for loss in losses]] if self._loss is not None else []
                )
                figures += [
                    each for metric in self._metrics for each in listed(metric.accumulate())
                ]
                logs = dict(zip(self._figure_names(), figures, strict=True))
            logs |= {"step": step, "batch_size": size}
            callback_list.call(f"{stage}_batch_end", step, logs)
            if stage == "train" and self._agree_on_stopping():
                break
        return logs

    def _evaluate(self, batches: Any, most: int | None, callback_list: CallbackList) -> Logs:
        callback_list.call(
            "eval_begin",
            {"steps": sharding.steps_in(batches, most), "metrics": self._figure_names()},
        )
        some = itertools.islice(batches, most)
        logs = self._pass("eval", some, lambda _, *batch: self.eval_batch(*batch), callback_list)
        callback_list.call("eval_end", logs)
        return {name: logs[name] for name in self._figure_names() if name in logs}

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: PathLike | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
        *,
        resume: bool = False,
    ) -> None:
        """Train the network on `train_data` for a number of `epochs`.

        Args:
            train_data: A `Dataset`, which is loaded by `batch_size`, `shuffle`, `drop_last` and
                `num_workers`, or an iterable of batches such as a `DataLoader`.
            eval_data: Data to evaluate on, after the first epoch and every `eval_freq` from there.
            log_freq: How many batches pass between reports of progress.
            save_dir: A folder for checkpoints, which are written every `save_freq` epochs and at
                the end.
            verbose: 0 prints nothing.
            callbacks: One `callbacks.Callback`, or a list of them.
            accumulate_grad_batches: How many batches' gradients add up for each update.
            num_iters: A number of batches to train for, in place of `epochs`.
            resume: Go on from the latest checkpoint in `save_dir`, if there is one yet.
        """
        callbacks = listed(callbacks)
        keepers = [
            x for x in callbacks if isinstance(x, ModelCheckpoint) and x.save_dir is not None
        ]
        if save_dir is not None and all(Path(x.save_dir) != Path(save_dir) for x in keepers):
            keepers.insert(0, ModelCheckpoint(save_freq, save_dir))
        plans = world.current().share([(x.save_freq, x.save_dir) for x in keepers], 0, "fit")
        if world.current().rank:  # a script may give its save_dir to rank 0 alone
            keepers = [ModelCheckpoint(*plan) for plan in plans]
        if resume and not keepers:
            raise ValueError("resume=True needs a save_dir, or a ModelCheckpoint that has one")
        sizes = batch_size, num_workers
        batches = sharding.for_training(train_data, *sizes, shuffle, drop_last, self._team.epochs)
        held_out = None if eval_data is None else sharding.for_testing(eval_data, *sizes)
        steps = sharding.steps_in(batches)
        together = integer(accumulate_grad_batches, "accumulate_grad_batches", 1)
        left = None if num_iters is None else integer(num_iters, "num_iters", minimum=0)
        epochs = (
            math.ceil(left / steps) if left is not None and steps else integer(epochs, "epochs", 0)
        )
        params = {
            "epochs": epochs,
            "steps": steps,
            "verbose": verbose,
            "evaluates": held_out is not None,
            "save_dir": next((x.save_dir for x in keepers), None),
        }
        callback_list = CallbackList(self, callbacks, log_freq, **params)
        eval_freq = integer(eval_freq, "eval_freq", 1)

        def train(step: int, inputs: Any, labels: Any) -> Any:
            updates = (step + 1) % together == 0 or step + 1 == steps
            with self._team.training(self, is_averaged=True):  # for a subclass's own train_batch
                return self.train_batch(inputs, labels, updates)

        self.stop_training, logs = False, Logs()
        self._team.epochs += epochs
        self._team.copy_first_weights(self)
        callback_list.call("train_begin", logs)
        try:
            self._team.is_fitting = True
            run = FitState(self, callback_list.callbacks, batches)
            if resume:
                run.resume(keepers[0].save_dir)
            left = None if left is None else max(left - run.steps, 0)
            for epoch in range(run.epochs, epochs):
                if self._agree_on_stopping() or left == 0:
                    break
                callback_list.call("epoch_begin", epoch, {})
                logs = self._pass("train", itertools.islice(batches, left), train, callback_list)
                if not logs:
                    raise ValueError(
                        f"train_data gave no batch in epoch {epoch + 1}. A generator lasts one "
                        "epoch, and drop_last needs at least batch_size samples."
                    )
                left = None if left is None else left - logs["step"] - 1
                stopped_within = self.stop_training
                callback_list.call("epoch_end", epoch, logs)
                if held_out is not None and epoch % eval_freq == 0:
                    self._evaluate(held_out, None, callback_list)
                is_cut_short = (stopped_within or left == 0) and logs["step"] + 1 != steps
                run.advance(logs["step"] + 1, is_cut_short)
                for keeper in keepers:
                    if epoch % keeper.save_freq == 0:
                        run.save(keeper.save_dir, str(epoch))
            for keeper in keepers:
                run.save(keeper.save_dir, "final")
        finally:  # so that logs are written out after a Ctrl-C too
            try:
                callback_list.call("train_end", logs)
            finally:
                self._team.is_fitting = False
        self._team.copy_first_weights(self)  # which also waits for the last checkpoint

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> Logs:
        """Run the network over `eval_data` in evaluation mode, and return a dict of figures.

        It has each metric over all the data, or over `num_iters` batches. As in Paddle, `"loss"` is
        a list of the last batch's losses, not a mean.
        """
        callback_list = CallbackList(self, listed(callbacks), log_freq, verbose=verbose)
        batches = sharding.for_testing(eval_data, batch_size, num_workers)
        self._team.copy_first_weights(self)
        return self._evaluate(batches, num_iters, callback_list)

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """Run the network over `test_data` in evaluation mode, and return its outputs.

        The result has an entry for each output: its NumPy arrays batch by batch, or with
        `stack_outputs` one array of them all.
        """
        batches = sharding.for_testing(test_data, batch_size, num_workers)
        results: list[Any] = []
        callback_list = CallbackList(self, listed(callbacks), 10, verbose=verbose)
        ranks = world.current() if sharding.is_sharded(batches) else world.ALONE

        def predict(step: int, inputs: Any, labels: Any) -> None:
            own = None if self._team.is_idle() else self.predict_batch(inputs)
            results.extend(x for x in ranks.gather(own, "pooling outputs") if x is not None)

        self._team.copy_first_weights(self)
        callback_list.call("predict_begin", {"steps": sharding.steps_in(batches)})
        logs = self._pass("predict", batches, predict, callback_list)
        callback_list.call("predict_end", logs)
        outputs = list(zip(*results, strict=True))
        return [np.concatenate(each) for each in outputs] if stack_outputs else outputs

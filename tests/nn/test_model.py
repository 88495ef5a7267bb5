"""`Model` against the loop that it stands for, with its callbacks and metrics."""

import contextlib
import copy
import io
import random
import struct
import sys
from unittest import mock

import numpy as np
import pytest
from support.helpers import assert_close, normal, python
from tensorboardX.proto.event_pb2 import Event

import imperative as paddle
import imperative.nn.functional as F
from imperative import callbacks, metric, nn
from imperative.ir.recording import Graph
from imperative.optimizer import SGD, AdamW, lr

X = normal(10, 4)
Y = X[:, :3].argmax(1)[:, None]
DATA = paddle.io.TensorDataset([paddle.to_tensor(X), paddle.to_tensor(Y)])


def prepared(rate=0.1, metrics=None):
    model = paddle.Model(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1D(5), nn.Linear(5, 3)))
    model.prepare(SGD(rate, model.parameters()), nn.CrossEntropyLoss(), metrics)
    return model


@pytest.mark.parametrize("together", [1, 2])
def test_fit_is_the_plain_loop(together):
    model = prepared(lr.ExponentialDecay(0.1, 0.5))
    network = copy.deepcopy(model.network)
    model.fit(DATA, DATA, 4, 2, shuffle=False, verbose=0, accumulate_grad_batches=together)
    optimizer = SGD(0.1, network.parameters())
    for step in range(6):
        x, y = (paddle.to_tensor(each[4 * (step % 3) :][:4]) for each in (X, Y))
        optimizer.set_lr(0.1 * 0.5**step)
        F.cross_entropy(network(x), y).backward()
        if together == 1 or step % 3:
            optimizer.step()
            optimizer.clear_grad()
    for key, value in network.state_dict().items():
        assert_close(model.network.state_dict()[key], value)


@pytest.mark.parametrize("together", [1, 2])
def test_a_compiled_model_gives_the_same_bits(together):
    def history(jit_compile):
        paddle.seed(0)
        network = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1D(5), nn.Dropout(), nn.Linear(5, 3))
        model = paddle.Model(network)
        optimizer = AdamW(lr.ExponentialDecay(0.1, 0.9), parameters=model.parameters())
        model.prepare(optimizer, nn.CrossEntropyLoss(), metric.Accuracy(), jit_compile=jit_compile)
        model.fit(DATA, DATA, 4, 4, shuffle=False, verbose=0, accumulate_grad_batches=together)
        twin = copy.deepcopy(model)
        twin.train_batch(X, Y)
        arrays = [*twin.network.state_dict().values(), *model.predict(DATA, 4, 0, True, 0)]
        return model.evaluate(DATA, 4, verbose=0), [np.asarray(x).tobytes() for x in arrays]

    with mock.patch.object(Graph, "run", autospec=True, side_effect=Graph.run) as run:
        assert history(jit_compile=True) == history(jit_compile=False)
    assert run.call_count > 5


def test_evaluate_and_predict():
    model = prepared(metrics=metric.Accuracy((1, 2)))
    scores = model.network.eval()(paddle.to_tensor(X)).numpy()
    model.network.train()
    assert_close(model.predict(DATA, 4, stack_outputs=True, verbose=0)[0], scores)
    assert [len(batch) for batch in model.predict(DATA, 4, verbose=0)[0]] == [4, 4, 2]
    places = (scores > np.take_along_axis(scores, Y, 1)).sum(1)
    losses = np.log(np.exp(scores).sum(1)) - np.take_along_axis(scores, Y, 1).ravel()
    assert model.evaluate(DATA, batch_size=4, verbose=0) == {
        "loss": [pytest.approx(losses[8:].mean(), 1e-5)],
        "acc_top1": (places < 1).mean(),
        "acc_top2": (places < 2).mean(),
    }


def test_the_order_of_events():
    events, listener = [], callbacks.Callback()
    for name in filter(lambda name: name.startswith("on_"), dir(listener)):
        setattr(listener, name, lambda *_, name=name: events.append(name[3:]))
    prepared().fit(DATA, DATA, batch_size=10, verbose=0, callbacks=listener)
    assert " ".join(events) == (
        "train_begin epoch_begin train_batch_begin train_batch_end epoch_end "
        "eval_begin eval_batch_begin eval_batch_end eval_end train_end"
    )
    prepared().fit(DATA, batch_size=5, num_iters=3, verbose=0, callbacks=listener)
    assert (events.count("epoch_end"), events.count("train_batch_end")) == (1 + 2, 1 + 3)


class Scripted(metric.Metric):
    """One value for each epoch's evaluation."""

    def __init__(self, values):
        self.values, self.passes = values, 0

    def name(self):
        return "acc"

    def reset(self):
        self.passes += 1

    def update(self, *_):
        pass

    def accumulate(self):
        return self.values[(self.passes - 1) // 2]


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({"patience": 1}, 3),
        ({"patience": 2}, 6),
        ({"patience": 1, "min_delta": 1.5}, 2),
        ({"patience": 1, "mode": "min"}, 2),
        ({"patience": 2, "baseline": 9}, 2),
    ],
)
def test_early_stopping(options, epochs):
    script = Scripted([1, 2, 2, 3, 1, 1, 9, 9])
    stopper = callbacks.EarlyStopping("acc", verbose=0, **options)
    prepared(metrics=script).fit(DATA, DATA, 10, 8, verbose=0, callbacks=[stopper])
    assert script.passes == 2 * epochs


def test_tensorboard(tmp_path):
    model = prepared(metrics=metric.Accuracy())
    model.fit(DATA, DATA, 5, 2, verbose=0, callbacks=callbacks.TensorBoard(tmp_path))
    logged = {}
    for path in tmp_path.iterdir():
        records = io.BytesIO(path.read_bytes())
        while head := records.read(12):
            event = Event.FromString(records.read(struct.unpack("<QI", head)[0] + 4)[:-4])
            logged |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    assert sorted(step for tag, step in logged if tag == "train/loss") == [1, 2, 3, 4]
    assert logged["eval/acc", 4] == pytest.approx(model.evaluate(DATA, 5, verbose=0)["acc"])


def test_progress(capsys, monkeypatch):
    prepared().fit(DATA, DATA, batch_size=2, log_freq=4)
    titles = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert titles == ["epoch 1/1, step 4/5", "epoch 1/1", "evaluation, step 4/5", "evaluation"]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    prepared().fit(DATA, batch_size=2, log_freq=4)
    printed = capsys.readouterr()
    assert ("0/5" in printed.err, len(printed.out.splitlines())) == (True, 1)


def test_mistakes():
    with pytest.raises(RuntimeError, match="prepare"):
        paddle.Model(nn.Linear(4, 3)).fit(DATA, verbose=0)
    with pytest.raises(ValueError, match="no batch in epoch 2"):
        prepared().fit(iter([(X, Y)]), epochs=2, verbose=0)
    with pytest.raises(ValueError, match="cannot monitor 'acc'.*loss"):
        prepared().fit(DATA, DATA, 5, verbose=0, callbacks=callbacks.EarlyStopping("acc"))


def test_summary(capsys):
    network = prepared().network
    network[1].eval()
    assert paddle.summary(network, (None, 4)) == {"total_params": 63, "trainable_params": 53}
    assert "2 Linear [1, 5] [1, 3] 18" in " ".join(capsys.readouterr().out.split())
    assert [layer.training for layer in network] == [True, False, True]


def test_precision_and_recall():
    precision, recall = metric.Precision(), metric.Recall()
    for each in precision, recall:
        each.update(np.array([0.9, 0.6, 0.1]), np.array([1, 0, 1]))
        each.update(np.array([[0.2]]), np.array([[1]]))
    assert (precision.accumulate(), recall.accumulate()) == (1 / 2, 1 / 3)


def test_amp_runs_in_float32_and_says_so_once():
    source = """
import imperative as paddle
x = paddle.to_tensor(1.0, stop_gradient=False)
scaler, optimizer = paddle.amp.GradScaler(), paddle.optimizer.SGD(0.25, [x])
for _ in range(2):
    with paddle.amp.auto_cast():
        loss = x * x
    scaler.scale(loss).backward()
    scaler.step(optimizer), scaler.update(), optimizer.clear_grad()
print(x.item(), loss.dtype == paddle.float32)
"""
    result = python("-W", "always", "-c", source)
    assert (result.stdout, result.stderr.count("keeps float32")) == ("0.25 True\n", 1)


class Augmented(paddle.io.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + np.float32(random.random() + np.random.rand()), Y[index]


class Skips(nn.Layer):
    """In some steps a parameter gets no gradient."""

    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(nn.FC(5), nn.BatchNorm(5), nn.Dropout(), nn.Linear(5, 3))
        self.rare = nn.Linear(3, 3)

    def forward(self, x):
        return self.rare(self.main(x)) if random.random() < 0.3 else self.main(x)


class Interrupts(callbacks.Callback):
    def __init__(self, steps, politely):
        self.steps, self.politely = steps, politely

    def on_train_batch_end(self, step, logs):
        self.steps -= 1
        if not (self.steps or self.politely):
            raise KeyboardInterrupt
        self.model.stop_training = not self.steps


@pytest.mark.parametrize(("workers", "politely"), [(0, False), (0, True), (2, False)])
def test_a_resumed_fit_gives_the_same_bits(tmp_path, workers, politely):
    def run(seed, folder, *more):
        for seeder in paddle.seed, random.seed, np.random.seed:
            seeder(seed)
        model, stopper = paddle.Model(Skips()), callbacks.EarlyStopping(patience=9)
        schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 9), 4, 0.01, 0.1)
        model.prepare(AdamW(schedule, parameters=model.parameters()), nn.CrossEntropyLoss())
        options = {"num_workers": workers, "verbose": 0, "callbacks": [stopper, *more]}
        model.fit(Augmented(), DATA, 4, 5, save_dir=tmp_path / folder, resume=True, **options)
        return stopper.state_dict(), [x.tolist() for x in model.network.state_dict().values()]

    with contextlib.suppress(KeyboardInterrupt):
        run(0, "cut", Interrupts(8, politely))
    assert paddle.load(tmp_path / "cut" / "resume.ckpt")["done"] == (2, 6)
    assert run(1, "cut") == run(0, "whole")
    stems = {path.stem for path in (tmp_path / "whole").iterdir()}
    assert stems == {*"01234", "final", "best_model", "resume"}


def test_save_and_load(tmp_path):
    first, second = prepared(), prepared()
    first.fit(DATA, batch_size=5, verbose=0, callbacks=callbacks.ModelCheckpoint(1, tmp_path))
    first.save(tmp_path / "served", training=False)
    second.load(tmp_path / "final")
    want = first.predict_batch(X)[0].tolist()
    assert (
        second.predict_batch(X)[0].tolist()
        == want
        == paddle.jit.load(tmp_path / "served")(X).tolist()
    )

    other = paddle.Model(nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1D(5), nn.Linear(5, 2)))
    with pytest.raises(ValueError, match="2.weight.*skip_mismatch"):
        other.load(tmp_path / "final")
    with pytest.warns(UserWarning, match="2.weight"):
        other.load(tmp_path / "final", skip_mismatch=True)
    assert other.network[0].weight.tolist() == first.network[0].weight.tolist()


def test_an_optimizer_that_does_not_fit_leaves_the_weights_too(tmp_path):
    first, second = prepared(), prepared()
    first.prepare(AdamW(parameters=first.parameters()))
    first.save(tmp_path / "model")
    before = second.network[0].weight.tolist()
    with pytest.raises(ValueError, match="(?s)not state of SGD.*reset_optimizer"):
        second.load(tmp_path / "model")
    assert second.network[0].weight.tolist() == before
    paddle.Model(first.network).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="model.pdopt is from another save"):
        second.load(tmp_path / "model")
    second.load(tmp_path / "model", reset_optimizer=True)
    assert second.network[0].weight.tolist() == first.network[0].weight.tolist()


def test_accuracy_of_byte_labels_among_many_classes_and_its_counts():
    scores, labels = paddle.eye(3, 300), paddle.to_tensor([0, 1, 200], "uint8")
    correct, total = paddle.zeros([], "int32"), paddle.zeros([], "int32")
    assert paddle.metric.accuracy(scores, labels, 1, correct, total).item() == pytest.approx(2 / 3)
    assert (correct.item(), total.item()) == (2, 3)


def test_accuracy_of_no_rows_is_zero():
    assert paddle.metric.accuracy(paddle.zeros([0, 2]), paddle.zeros([0], "int64")).item() == 0

"""`train` and `eval` go through the sublayers' own."""

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import nn


class Block(nn.Layer):
    def __init__(self, norm=None):
        super().__init__()
        self.norm, self.dropout, self.calls = norm or nn.BatchNorm1D(2), nn.Dropout(0), []

    def forward(self, x):
        return self.dropout(self.norm(x))

    def flags(self):
        return self.training, self.norm.training, self.dropout.training


class Frozen(Block):
    def train(self, *args):
        super().train(*args)
        self.norm.eval()


class FrozenWithMode(Block):
    def train(self, mode):
        super().train(mode)
        self.norm.eval()
        return self


class ForgetsItsMode(Block):
    def train(self, mode=True):
        super().train()
        self.norm.eval()


class EachCallsTheOther(Block):
    def train(self, mode=True):
        super().train() if mode else super().eval()
        self.norm.eval()

    def eval(self):
        return self.train(False)


class EvalThroughBase(Block):
    def train(self, mode=True):
        if not mode:
            return self.eval()
        super().train()
        return self.norm.eval()


@pytest.mark.parametrize(
    "kind", [Frozen, FrozenWithMode, ForgetsItsMode, EachCallsTheOther, EvalThroughBase]
)
def test_an_override_keeps_a_part_frozen(kind):
    block, x = kind(), normal(6, 2) + 4
    model = nn.Sequential(nn.Sequential(block))
    assert_close(model.train()(paddle.to_tensor(x)), x / np.sqrt(1 + 1e-5))
    for switch in model.eval, block.eval, lambda: model.train(False):
        assert model.train() is model
        assert block.flags() == (True, False, True)
        switch()
        assert block.flags() == (False, False, False)


class SamplesInEval(Block):
    def eval(self):
        super().eval()
        self.dropout.train()


class SamplesInAnyMode(Block):
    def train(self, mode=True):
        super().train(mode)
        self.dropout.train()


@pytest.mark.parametrize("kind", [SamplesInEval, SamplesInAnyMode])
def test_an_override_keeps_dropout_on(kind):
    assert nn.Sequential(kind()).eval()[0].flags() == (False, False, True)


def test_an_instances_train_may_do_nothing():
    block = Block().eval()
    block.train = lambda mode=True: None
    assert nn.Sequential(block).train()[0].flags() == (False, False, False)


def test_loops_flags_and_layers_of_those_names_are_not_called():
    class Agent(Block):
        def train(self, loader):
            self.calls.append("train")

        def eval(self, episodes=10):
            self.calls.append("eval")

    other = Block()
    other.train, other.eval = True, nn.Dropout()
    model = nn.Sequential(Agent(), other)
    assert not any(layer.training for layer in model.eval().sublayers())
    assert all(layer.training for layer in model.train().sublayers())
    assert model[0].calls == []


@pytest.mark.parametrize("order", [1, -1])
def test_an_override_has_the_last_word_on_a_shared_layer(order):
    class Counted(nn.BatchNorm1D):
        def train(self):
            super().train()

    for norm in nn.BatchNorm1D(2), Counted(2):
        nn.LayerList([Frozen(norm), Block(norm), norm][::order]).train()
        assert not norm.training


def test_an_override_runs_once_even_if_it_calls_its_owner():
    class Child(Block):
        def train(self):
            self.calls.append("train")
            super().train()
            self.owner.train()

    child = Child()
    child.owner = nn.LayerList([child, child])
    child.owner.train()
    assert child.calls == ["train"]


def test_summary_undoes_what_an_override_did():
    class Merging(Block):
        def train(self):
            super().train()
            self.is_merged = False

        def eval(self):
            super().eval()
            self.is_merged = True

    model = nn.Sequential(Merging())
    model[0].norm.eval()
    paddle.summary(model, (3, 2))
    assert (model[0].is_merged, model[0].flags()) == (False, (True, False, True))


def test_a_mode_that_is_no_flag_is_refused():
    with pytest.raises(TypeError, match="mode.*'eval'"):
        Block().train("eval")

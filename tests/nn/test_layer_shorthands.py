"""`Layer`'s second spellings, its hooks' options, and the dicts of members."""

import pytest

import imperative as paddle
from imperative import nn


def test_members_by_path():
    inner = nn.Sequential(nn.BatchNorm1D(1))
    inner.register_buffer("mask", paddle.ones([1]))
    model = nn.Sequential(inner)
    assert [name for name, _ in model.named_modules()] == ["", "0", "0.0"]
    assert list(model.modules()) == [model, inner, model.get_sublayer("0.0")]
    assert model.get_parameter("0.0.bias") is inner[0].bias
    assert model.get_buffer("0.mask") is inner.mask
    model.set_sublayer("0.0", relu := nn.ReLU())
    assert inner[0] is relu
    with pytest.raises(AttributeError, match=r"'0.1'.*\['0'\]"):
        model.set_sublayer("0.1", relu, strict=True)


def test_converting_freezing_and_clearing():
    layer = nn.BatchNorm1D(1)
    assert layer.double().cpu().weight.dtype == paddle.float64
    assert not any(x.trainable for x in layer.float().requires_grad_(False).parameters())
    assert [x.trainable for x in layer.requires_grad_().parameters()] == [True, True, False, False]
    layer.weight.sum().backward()
    layer.zero_grad()
    assert layer.weight.grad is None


def test_a_member_hides_a_shorthand_of_its_name():
    layer = nn.Layer()
    for member in nn.ReLU(), nn.Tanh():
        layer.modules = member
        assert layer.sublayers() == [layer.modules] == [member]
    del layer.modules
    assert list(layer.modules()) == [layer]


def test_hooks_can_come_first_and_see_keywords():
    layer = nn.Layer()
    layer.forward = lambda x, scale=1: x * scale
    layer.register_forward_pre_hook(
        lambda _, x, kw: (x, {"scale": 2 * kw["scale"]}), with_kwargs=True
    )
    layer.register_forward_hook(lambda _, x, kw, out: out + kw["scale"], with_kwargs=True)
    first = layer.register_forward_post_hook(lambda _, x, out: -out, prepend=True)
    assert layer(5, scale=1) == -10 + 2
    first.remove()
    assert layer(5, scale=1) == 10 + 2


def test_a_parameter_dict():
    one, two = nn.Linear(1, 1).parameters()
    members = nn.ParameterDict({"one": one})
    members.update([("two", two)])
    assert list(nn.ParameterDict(members).state_dict()) == list(members) == ["one", "two"]
    assert members["two"] is two
    with pytest.raises(TypeError, match="Parameter"):
        members["three"] = paddle.ones([1])


def test_a_list_pops_and_numbers_its_layers_anew():
    first, second = nn.ReLU(), nn.Tanh()
    layers = nn.LayerList([first, second])
    assert (layers.pop(0), list(layers.named_children())) == (first, [("0", second)])

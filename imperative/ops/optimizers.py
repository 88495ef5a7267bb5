"""Optimizer updates. Each overwrites a weight and its state; `rate` is a 0-D tensor."""

from imperative.core.op import Op, Spec, common_float, expect_shape


def _like_weight(weight: Spec, rate: Spec, **others: Spec | None) -> Spec:
    expect_shape(rate, "the learning rate", ())
    for name, other in others.items():
        expect_shape(other, name, weight.shape)
    return Spec(weight.shape, common_float(weight, *others.values()))


class Sgd(Op, savable=False):
    writes = ("weight",)

    def infer(weight: Spec, gradient: Spec, rate: Spec, **settings: float) -> Spec:
        return _like_weight(weight, rate, gradient=gradient)


class Momentum(Op, savable=False):
    writes = "weight", "velocity"

    def infer(weight: Spec, velocity: Spec, gradient: Spec, rate: Spec, **settings: float) -> Spec:
        return _like_weight(weight, rate, velocity=velocity, gradient=gradient)


class Adam(Op, savable=False):
    writes = "weight", "moment1", "moment2", "moment2_max", "beta1_power", "beta2_power"

    def infer(
        weight: Spec,
        moment1: Spec,
        moment2: Spec,
        moment2_max: Spec | None,
        beta1_power: Spec,
        beta2_power: Spec,
        gradient: Spec,
        rate: Spec,
        **settings: float,
    ) -> Spec:
        expect_shape(beta1_power, "beta1_power", (1,))
        expect_shape(beta2_power, "beta2_power", (1,))
        state = {"moment1": moment1, "moment2": moment2, "moment2_max": moment2_max}
        return _like_weight(weight, rate, gradient=gradient, **state)

"""Changing how a layer's weight is made, clipping gradients in place, and flattening weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from imperative.core.arguments import axis_of, integer, number
from imperative.core.autocast import without_autocast
from imperative.core.errors import not_offered
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import initializing
from imperative.nn import functional as F
from imperative.nn.clip import norm_and_factor, scaled
from imperative.nn.initializer import Normal
from imperative.nn.layer.common import Linear
from imperative.nn.layer.container import ParameterList
from imperative.nn.layer.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from imperative.nn.layer.hooks import DerivedWeight
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import Parameter
from imperative.ops.creation import zeros
from imperative.ops.joining import concat

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "remove_weight_norm",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
__getattr__ = not_offered(__name__)

Model = TypeVar("Model", bound=Layer)

# From random vectors, these bring the estimate of a singular value to within a few percent.
_FIRST_ITERATIONS = 15


def _weight_of(layer: Layer, name: str) -> Parameter:
    if (weight := layer._parameters.get(name)) is None:
        raise ValueError(
            f"{type(layer).__name__} has no parameter {name!r}, only {list(layer._parameters)}"
        )
    if isinstance(layer, ParameterList):
        raise ValueError(f"{name!r} is an item of a ParameterList; keep it in a layer's attribute")
    if weight._deferred:
        raise ValueError(f"{name!r} has no shape yet; call the {type(layer).__name__} once first")
    return weight


@dataclass
class _Derived(DerivedWeight):
    name: str
    dim: int | None

    def __call__(self, layer: Layer, inputs: Any) -> None:
        vars(layer).pop(self.name, None)  # left by `spectral_norm`, or in a release's pickle

    def install(self, layer: Model) -> Model:
        delattr(layer, self.name)
        layer.register_forward_pre_hook(self)
        return layer


class _WeightNorm(_Derived):
    def length(self, direction: Tensor) -> Tensor:
        others = [axis for axis in range(direction.ndim) if axis != self.dim]
        squares = direction.square()
        return ((squares.sum(others, keepdim=True) if others else squares) + 1e-12).sqrt()

    def weight(self, layer: Layer) -> Tensor:
        direction, gain = (getattr(layer, f"{self.name}_{part}") for part in "vg")
        length = self.length(direction)
        return direction * (gain.reshape(length.shape) / length)  # type: ignore[no-any-return]


def weight_norm(layer: Model, name: str = "weight", dim: int | None = 0) -> Model:
    """Reparameterize a layer's weight as `g * v / norm(v)`, in place, and return the layer.

    The parameter `name` gives way to two that are trained: the direction, such as `weight_v`, and
    the lengths, `weight_g`. There is one length for each index along `dim`, or a single one if
    `dim` is None or -1.
    """
    weight = _weight_of(layer, name)
    hook = _WeightNorm(name, None if dim in (None, -1) else axis_of(dim or 0, weight.ndim, "dim"))
    layer.add_parameter(f"{name}_v", weight)
    with initializing(weight):
        length = hook.length(weight.detach()).reshape([] if hook.dim is None else [-1])
    layer.add_parameter(f"{name}_g", Parameter(length, weight.trainable))
    return hook.install(layer)


def remove_weight_norm(layer: Model, name: str = "weight") -> Model:
    """Undo `weight_norm`: make the weight a plain parameter with its current value."""
    for key, hook in (hooks := layer._forward_pre_hooks).items():  # noqa: SLF001
        if isinstance(hook, _WeightNorm) and hook.name == name:
            weight = getattr(layer, f"{name}_v")
            weight.set_value(hook.weight(layer))
            del hooks[key]
            for part in "vg":
                delattr(layer, f"{name}_{part}")
            layer.add_parameter(name, weight)
            return layer
    raise ValueError(f"{name!r} of this {type(layer).__name__} has no weight_norm")


@dataclass
class _SpectralNorm(_Derived):
    dim: int
    iterations: int
    eps: float

    def parts(self, layer: Layer) -> tuple[Tensor, Tensor, Tensor]:
        """The weight as a matrix, and the estimates of its first singular vectors."""
        weight, u, v = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = weight.transpose(self.dim, 0) if self.dim else weight
        return matrix.reshape([len(u), len(v)]), u, v

    def turn(self, vector: Tensor, towards: Tensor) -> None:
        """A vector of zeros would stay so, whatever became of the weight."""
        unit = F.normalize(towards, axis=0, epsilon=self.eps)
        vector.set_value((unit != 0).any().where(unit, vector))

    @no_grad
    @without_autocast
    def iterate(self, layer: Layer, count: int) -> None:
        matrix, u, v = self.parts(layer)
        for _ in range(count):
            self.turn(v, u @ matrix)
            self.turn(u, matrix @ v)

    def __call__(self, layer: Layer, inputs: Any) -> None:
        super().__call__(layer, inputs)
        if layer.training:
            self.iterate(layer, self.iterations)

    @without_autocast
    def weight(self, layer: Layer) -> Tensor:
        matrix, u, v = self.parts(layer)
        largest = u.clone() @ (matrix @ v.clone())
        weight: Tensor = getattr(layer, f"{self.name}_orig")
        return weight / (largest != 0).where(largest, 1)


def spectral_norm(
    layer: Model,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Model:
    """Divide a layer's weight by its largest singular value, in place, and return the layer.

    The parameter `weight` becomes `weight_orig`, and likewise for another `name`. The singular
    value is estimated by power iteration: now, and by `n_power_iterations` more at each call in
    training mode. `dim` is the axis of the outputs. Until the first call, `weight` is still the raw
    weight, for an initializer to fill.
    """
    weight = _weight_of(layer, name)
    if type(layer).forward is Layer.forward:
        raise ValueError(
            f"spectral_norm follows {name!r} when its layer is called, and "
            f"{type(layer).__name__} has no forward; move it to the layer that uses it"
        )
    usual = int(isinstance(layer, Linear | Conv1DTranspose | Conv2DTranspose | Conv3DTranspose))
    axis = axis_of(usual if dim is None else dim, weight.ndim, "dim")
    if axis > 1:
        raise ValueError(f"spectral_norm: dim must be 0 or 1, got {dim}")
    count = integer(n_power_iterations, "n_power_iterations", minimum=1)
    layer.add_parameter(f"{name}_orig", weight)
    for part, size in ("u", weight.shape[axis]), ("v", weight.size // weight.shape[axis]):
        vector = layer.create_parameter([size], None, weight.dtype, False, Normal())
        vector.stop_gradient = True
        with initializing(vector):
            vector.set_value(F.normalize(vector, axis=0, epsilon=eps))
        layer.register_buffer(f"{name}_{part}", vector)
    hook = _SpectralNorm(name, axis, count, eps)
    with initializing(weight):
        hook.iterate(layer, _FIRST_ITERATIONS)
    vars(hook.install(layer))[name] = weight.detach()
    return layer


@no_grad
def clip_grad_norm_(
    parameters: Iterable[Tensor] | Tensor,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients in place, down to a joint norm of at most `max_norm`.

    Call it between `backward` and `step`. It returns the norm before clipping. `norm_type` is the
    norm's `p`, and with `error_if_nonfinite` a norm that is NaN or infinite is an error.
    """
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    grads, limit = [p.grad for p in listed if p.grad is not None], number(max_norm, "max_norm", 0)
    if not grads:
        return zeros([])
    norm, factor = norm_and_factor(grads, limit, number(norm_type, "norm_type"))
    if error_if_nonfinite and not math.isfinite(norm):
        raise RuntimeError(f"the gradients' norm is {norm.item()}, so they cannot be clipped")
    for grad, new in zip(grads, scaled(grads, factor), strict=True):
        grad.copy_(new)
    return norm.astype(grads[0].dtype)


@no_grad
def clip_grad_value_(parameters: Iterable[Tensor] | Tensor, clip_value: float) -> None:
    """Limit each element of the gradients, in place, to within `clip_value` of 0."""
    limit = number(clip_value, "clip_value", low=0)
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        if (grad := parameter.grad) is not None:
            grad.copy_(grad.clip(-limit, limit))


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """Join the parameters into one vector. As in Paddle, it is a new leaf that takes a gradient.

    >>> parameters_to_vector(nn.Linear(2, 3).parameters()).shape
    [9]
    """
    vector = concat([parameter.detach().flatten() for parameter in parameters])
    vector.stop_gradient = False
    return vector


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Overwrite the parameters with the parts of a vector from `parameters_to_vector`."""
    listed = list(parameters)
    sizes = [parameter.size for parameter in listed]
    if vec.shape != [sum(sizes)]:
        raise ValueError(f"these parameters need a vector of {sum(sizes)}, got shape {vec.shape}")
    for parameter, part in zip(listed, vec.detach().split(sizes), strict=True):
        parameter.set_value(part.reshape(parameter.shape).astype(parameter.dtype))

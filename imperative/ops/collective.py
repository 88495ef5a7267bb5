"""Ops that exchange values between ranks. Every rank must run the same ones in the same order."""

from typing import Any

import numpy as np

from imperative.comm import world
from imperative.comm.buckets import Bucket
from imperative.core import devices
from imperative.core.dispatch import apply
from imperative.core.dtypes import is_floating
from imperative.core.op import TOKEN, Op, Spec
from imperative.core.tensor import Tensor
from kernels_cpu import Array

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def to_host(x: Array) -> Array:
    return devices.kernels_of(x).to_host(x)  # type: ignore[no-any-return]


def from_host_like(x: Array, values: Any) -> Array:
    """Host values, on the device of `x` and in its dtype."""
    return devices.kernels_of(x).from_host(np.asarray(values), x.dtype)  # type: ignore[no-any-return]


class AllReduce(Op):
    """Only a sum is ever differentiated."""

    def infer(x: Spec, *, how: str) -> Spec:
        return x

    def compute(x: Array, *, how: str) -> Array:
        purpose = f"all_reduce ({how}) of {Spec(x.shape, x.dtype)}"
        ranks, kernels = world.current(), devices.kernels_of(x)
        if how in ("sum", "avg") and is_floating(x.dtype):
            total = ranks.sum(kernels.copy(x, order=tuple(range(x.ndim))), purpose)
            count = kernels.scalar(ranks.size, x.dtype)
            return total if how == "sum" else kernels.divide(total, count)
        # MPI cannot add booleans, and its maximum may lose a NaN on some ranks.
        parts = ranks.gather(to_host(x), purpose)
        with np.errstate(all="ignore"):
            return from_host_like(x, _COMBINERS[how].reduce(parts, dtype=x.dtype))

    def grad_x(dout: Tensor) -> Tensor:
        return all_sum(dout)


def all_sum(x: Tensor) -> Tensor:
    """Its gradient is that of the sum of all ranks' losses."""
    return apply(AllReduce, x, how="sum")


class AllGather(Op):
    """An output for each rank. Their first sizes may differ, as last batches do."""

    def infer(x: Spec, *, ranks: int) -> tuple[Spec, ...]:
        return (Spec((-1, *x.shape[1:])[: x.ndim], x.dtype),) * ranks

    def compute(x: Array, *, ranks: int) -> tuple[Array, ...]:
        (spec,) = AllGather.infer(Spec(x.shape, x.dtype), ranks=1)
        parts = world.current().gather(to_host(x), f"all_gather of {spec}")
        return tuple(from_host_like(x, part) for part in parts)


class BroadcastFrom(Op):
    def infer(x: Spec, *, source: int) -> Spec:
        return x

    def compute(x: Array, *, source: int) -> Array:
        purpose = f"broadcast of {Spec(x.shape, x.dtype)} from rank {source}"
        return from_host_like(x, world.current().share(to_host(x), source, purpose))


class StartAverage(Op):
    """Gives a token for FinishAverage. The ops between the two overlap with the exchange."""

    outputs = ("token",)
    takes_half = True

    def infer(*arrays: Spec, purpose: str) -> Spec:
        return TOKEN

    def compute(*arrays: Array, purpose: str) -> Array:
        ranks: Any = world.current()
        specs, token = [Spec(x.shape, x.dtype) for x in arrays], np.empty((), object)
        own = [devices.order_of(x) for x in arrays]  # which may vary with a rank's batch
        orders = ranks.share(own, 0, f"averaging {purpose} ({len(specs)} tensors: {specs})")
        token[()] = Bucket(ranks, devices.current(), specs, orders, arrays)
        return token


class FinishAverage(Op):
    takes_half = True

    def infer(token: Spec, *, specs: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return specs

    def compute(token: Array, *, specs: tuple[Spec, ...]) -> tuple[Array, ...]:
        return tuple(token.item().result()[0])

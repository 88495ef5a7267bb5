"""The three passes of a 2-D convolution.

Images may come in any layout, and results are channels-last. Weights are fastest in WEIGHT_ORDER,
which their gradients also have. `padding` is (top, bottom, left, right). The number of groups
follows from the shapes.

`accumulate` is an array of the result's shape. If given, the finished result is added to it, once,
so that it rounds as a separate sum would. Only the returned array is sure to hold the total.
`cache` is a dict in which packed weights are kept; its owner empties it when the weight changes.
"""

import math
from typing import Any

import numpy as np

from kernels_cpu import convolution_kernels as kernels
from kernels_cpu import elementwise, layout, microkernel, winograd
from kernels_cpu.convolution_plan import Geometry, Pair, Plan, Shape, forward_plan, input_grad_plans
from kernels_cpu.layout import CHANNELS_LAST, Order, arrange, flat
from kernels_cpu.microkernel import DEPTH, Epilogue, whole_tiles
from kernels_cpu.runtime import pool, threads
from kernels_cpu.runtime.kernel import Array
from kernels_cpu.runtime.numpy_calls import quietly

# [height, width, input channels of a group, filters]: a matrix with a column for each filter.
WEIGHT_ORDER = (2, 3, 1, 0)

Padding = tuple[int, int, int, int]
Cache = dict[Any, Array] | None


def output_shape(x: Shape, weight: Shape, stride: Pair, padding: Padding, dilation: Pair) -> Shape:
    reach = [(taps - 1) * step + 1 for taps, step in zip(weight[2:], dilation, strict=True)]
    height = (x[2] + padding[0] + padding[1] - reach[0]) // stride[0] + 1
    width = (x[3] + padding[2] + padding[3] - reach[1]) // stride[1] + 1
    return x[0], weight[0], height, width


def _parts(geometry: Geometry) -> int:
    outputs = math.prod(geometry.out_shape)
    multiplications = outputs * math.prod(geometry.weight_shape[1:])
    return threads.parts_for(multiplications // microkernel.MULTIPLICATIONS_PER_MOVE + outputs)


def _destination(shape: Shape, like: Array, order: Order, accumulate: Array | None) -> Array:
    if accumulate is not None and layout.is_dense(accumulate, order):
        return accumulate
    return layout.empty(shape, like.dtype, order)


def _deliver(result: Array, accumulate: Array | None) -> Array:
    if accumulate is None or accumulate is result:
        return result
    return elementwise.add(accumulate, result, into=accumulate)


def _packed(weight: Array, plan: Plan, backward: bool, is_winograd: bool, cache: Cache) -> Array:
    s = plan.sweep
    key = backward, is_winograd, s.groups, s.lanewise, plan.taps.tobytes()
    if cache is not None and key in cache:
        return cache[key]
    filters, group_channels = weight.shape[:2]
    strides = (1, filters) if backward and not s.lanewise else (filters, 1)
    panels = pool.empty((plan.panels * len(plan.steps) * s.panel_width,), weight.dtype)
    kernels.pack_weight(
        threads.parts_for(2 * panels.size),
        flat(arrange(weight, WEIGHT_ORDER)),
        panels,
        plan.taps,
        s,
        group_channels * filters,
        filters // s.groups,
        *strides,
    )
    if is_winograd:
        panels = winograd.transformed(panels, plan, flip=backward)
    if cache is not None:
        cache[key] = panels
    return panels


def _sweep(
    source: Array,
    panels: Array,
    bias: Array | None,
    out: Array,
    plan: Plan,
    epilogue: Epilogue,
    is_winograd: bool,
) -> None:
    arrays = flat(source), panels, panels if bias is None else arrange(bias, (0,)), flat(out)
    if is_winograd:
        winograd.convolve(*arrays, plan, epilogue)
        return
    sums = whole_tiles(plan.band_pixels) * plan.sweep.panel_width
    scratch = pool.scratch(plan.parts, plan.sweep.frame_size + sums, out.dtype)
    tables = pool.scratch(plan.parts, 2 * plan.band_pixels, plan.steps.dtype)
    kernels.convolve(plan.parts, *arrays, plan.steps, plan.sweep, epilogue, scratch, tables)


def _correlate(source: Array, dout: Array, out: Array, plan: Plan, epilogue: Epilogue) -> None:
    s = plan.sweep
    sums = plan.panels // s.panel_parts * whole_tiles(len(plan.steps))
    targets = np.arange(len(plan.steps)) * s.out_pixel_stride
    scratch = pool.scratch(plan.parts, s.frame_size + (DEPTH + sums) * s.panel_width, out.dtype)
    tables = pool.scratch(plan.parts, plan.band_pixels, plan.steps.dtype)
    kernels.correlate(
        plan.parts, source, dout, out, plan.steps, targets, s, epilogue, scratch, tables
    )


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    relu: bool = False,
    accumulate: Array | None = None,
    cache: Cache = None,
) -> Array:
    """x correlated with each filter, plus bias, through a ReLU if asked."""
    shape = output_shape(x.shape, weight.shape, stride, padding, dilation)
    out = _destination(shape, x, CHANNELS_LAST, accumulate)
    if out.size:
        geometry = Geometry(x.shape, weight.shape, out.shape, stride, padding[::2], dilation)
        plan = forward_plan(geometry, _parts(geometry))
        epilogue = Epilogue(bias is not None, relu, out is accumulate)
        is_winograd = winograd.pays(geometry, x.dtype)
        panels = _packed(weight, plan, False, is_winograd, cache)
        _sweep(arrange(x, CHANNELS_LAST), panels, bias, out, plan, epilogue, is_winograd)
    return _deliver(out, accumulate)


def conv2d_input_grad(
    dout: Array,
    weight: Array,
    bias: Array | None,
    *,
    x_shape: Shape,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    relu: bool = False,
    accumulate: Array | None = None,
    cache: Cache = None,
) -> Array:
    """The gradient of conv2d's input. It has an epilogue because it is also a transposed conv."""
    out = _destination(x_shape, dout, CHANNELS_LAST, accumulate)
    if out.size:
        geometry = Geometry(x_shape, weight.shape, dout.shape, stride, padding[::2], dilation)
        source = arrange(dout, CHANNELS_LAST)
        epilogue = Epilogue(bias is not None, relu, out is accumulate)
        is_winograd = winograd.pays(geometry, dout.dtype)
        for plan in input_grad_plans(geometry, _parts(geometry)):
            panels = _packed(weight, plan, True, is_winograd, cache)
            _sweep(source, panels, bias, out, plan, epilogue, is_winograd)
    return _deliver(out, accumulate)


def conv2d_weight_grad(
    x: Array,
    dout: Array,
    *,
    weight_shape: Shape,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    accumulate: Array | None = None,
) -> Array:
    """The gradient of conv2d's weight. Its last bits depend on the number of threads."""
    if dout.size == 0:
        zeros = layout.empty(weight_shape, x.dtype, WEIGHT_ORDER)
        zeros.fill(0)
        return _deliver(zeros, accumulate)
    geometry = Geometry(x.shape, weight_shape, dout.shape, stride, padding[::2], dilation)
    plan = forward_plan(geometry, _parts(geometry))
    is_winograd = winograd.pays(geometry, x.dtype)
    copies = winograd.copies(plan) if is_winograd else plan.parts // plan.sweep.panel_parts
    out = _destination(weight_shape, x, WEIGHT_ORDER, accumulate if copies == 1 else None)
    partial = out if copies == 1 else pool.empty((copies, out.size), x.dtype)
    (winograd.correlate if is_winograd else _correlate)(
        flat(arrange(x, CHANNELS_LAST)),
        flat(arrange(dout, CHANNELS_LAST)),
        flat(partial),
        plan,
        Epilogue(add_bias=False, relu=False, accumulate=out is accumulate),
    )
    if copies > 1:
        quietly(np.add.reduce, partial, 0, None, flat(out))
    return _deliver(out, accumulate)

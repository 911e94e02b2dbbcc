"""Convolutions, pools and matrix products. Sums are made in float64, which holds the integer ones exactly."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Activation, Array, Op, Operand, Operation, params
from nnpydelegate.nnapi.fixed_point import Rescale, rescaler, wide_rescaler
from nnpydelegate.nnapi.quantization import round_half_away, scales_of
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.image import in_layout, output_nhwc, pad_image
from nnpydelegate_backends.reference.values import storer

Accumulate = Callable[[Array, Array], Array]


def _widened(x: Array, operand: Operand) -> Array:
    return x.astype(np.float64) - operand.zero_point


def _sum_rescaler(op: Operation) -> Rescale:
    """From sums of products of the first two inputs to steps of the output."""
    (source, weights), (output,) = op.inputs[:2], op.outputs
    ratios = source.scale * scales_of(weights) / output.scale
    if op.type is Op.FULLY_CONNECTED:  # TFLite's reference kernel rounds this one in floating point
        return lambda total: round_half_away(total * ratios)
    has_int32_bias = op.inputs[2].dtype == np.int32
    return wide_rescaler(ratios) if output.dtype == np.int16 and not has_int32_bias else rescaler(ratios)


def _layer(op: Operation, accumulate: Accumulate, activation: Activation) -> Kernel:
    """Add the bias, the rescaling and the activation to a function that sums products."""
    (first, second), (output,) = op.inputs[:2], op.outputs
    store = storer(output, activation)
    rescale = _sum_rescaler(op) if output.type.is_quantized else None

    def run(x: Array, weights: Array, bias: Any = 0) -> Array:
        total = accumulate(_widened(x, first), _widened(weights, second)) + bias
        return store(rescale(total.astype(np.int64)) if rescale else total)

    return run


def _taps(
    x: Array, window: Sequence[int], size: Sequence[int], strides: params.Pair, dilations: params.Pair = (1, 1)
) -> Iterator[tuple[int, int, Array]]:
    """For each row and column of the window, a view of the pixels that it meets as the window slides."""
    for row, column in np.ndindex(*window):
        pixels = x[:, row * dilations[0] :: strides[0], column * dilations[1] :: strides[1]]
        yield row, column, pixels[:, : size[0], : size[1]]


@kernel(Op.CONV_2D, Op.GROUPED_CONV_2D)
def conv_2d(op: Operation) -> Kernel:
    conv: params.Conv = op.params
    shape = output_nhwc(op)
    pixel_count, group_width = math.prod(shape[:3]), shape[3] // conv.groups

    def accumulate(x: Array, weights: Array) -> Array:
        window, depth = weights.shape[1:3], weights.shape[3]
        total = np.zeros((conv.groups, pixel_count, group_width))
        for row, column, pixels in _taps(
            pad_image(x, conv.padding, 0), window, shape[1:3], conv.strides, conv.dilations
        ):
            matrices = np.ascontiguousarray(weights[:, row, column]).reshape(conv.groups, group_width, depth)
            total += pixels.reshape(pixel_count, conv.groups, depth).swapaxes(0, 1) @ matrices.swapaxes(1, 2)
        return total.swapaxes(0, 1).reshape(shape)

    return in_layout(op, _layer(op, accumulate, conv.activation))


@kernel(Op.DEPTHWISE_CONV_2D)
def depthwise_conv_2d(op: Operation) -> Kernel:
    conv: params.Conv = op.params
    shape = output_nhwc(op)

    def accumulate(x: Array, weights: Array) -> Array:
        x = pad_image(x, conv.padding, 0).repeat(shape[3] // conv.groups, axis=3)
        total = np.zeros(shape)
        for row, column, pixels in _taps(x, weights.shape[1:3], shape[1:3], conv.strides, conv.dilations):
            total += pixels * weights[0, row, column]
        return total

    return in_layout(op, _layer(op, accumulate, conv.activation))


@kernel(Op.TRANSPOSE_CONV_2D)
def transpose_conv_2d(op: Operation) -> Kernel:
    conv: params.Conv = op.params
    (batches, height, width, channels), (top, bottom, left, right) = output_nhwc(op), conv.padding

    def accumulate(x: Array, weights: Array) -> Array:
        total = np.zeros((batches, top + height + max(bottom, 0), left + width + max(right, 0), channels))
        for row, column, pixels in _taps(total, weights.shape[1:3], x.shape[1:3], conv.strides):
            pixels += np.tensordot(x, weights[:, row, column], axes=(3, 1))
        return total[:, top : top + height, left : left + width]

    return in_layout(op, _layer(op, accumulate, conv.activation))


@kernel(Op.FULLY_CONNECTED)
def fully_connected(op: Operation) -> Kernel:
    rows = (op.outputs[0].shape[0], op.inputs[1].shape[1])
    return _layer(op, lambda x, weights: x.reshape(rows) @ weights.T, op.params.activation)


@kernel(Op.BATCH_MATMUL)
def batch_matmul(op: Operation) -> Kernel:
    def accumulate(a: Array, b: Array) -> Any:
        return (a.swapaxes(-1, -2) if op.params.adjoint_a else a) @ (b.swapaxes(-1, -2) if op.params.adjoint_b else b)

    return accumulate if op.outputs[0].dtype == np.int32 else _layer(op, accumulate, Activation.NONE)


def _pooled(op: Operation, x: Array, combine: np.ufunc, identity: float) -> Array:
    """Padding takes no part in a pool."""
    pool: params.Pool = op.params
    taps = _taps(pad_image(x, pool.padding, identity), pool.window, output_nhwc(op)[1:3], pool.strides)
    return functools.reduce(combine, (pixels for _, _, pixels in taps))


def _pool_kernel(op: Operation, function: Callable[[Array], Array]) -> Kernel:
    """Input and output are quantized alike, so pools work on the stored values."""
    store, zero_point = storer(op.outputs[0], op.params.activation), op.outputs[0].zero_point
    return in_layout(op, lambda x: store(function(x.astype(np.float64)) - zero_point))


def _average(op: Operation, x: Array) -> Array:
    return np.asarray(_pooled(op, x, np.add, 0) / _pooled(op, np.ones((1, *x.shape[1:3], 1)), np.add, 0))


@kernel(Op.AVERAGE_POOL_2D)
def average_pool_2d(op: Operation) -> Kernel:
    finish = round_half_away if op.outputs[0].type.is_quantized else np.asarray
    return _pool_kernel(op, lambda x: finish(_average(op, x)))


@kernel(Op.L2_POOL_2D)
def l2_pool_2d(op: Operation) -> Kernel:
    return _pool_kernel(op, lambda x: np.sqrt(_average(op, np.square(x, dtype=np.float32))))


@kernel(Op.MAX_POOL_2D)
def max_pool_2d(op: Operation) -> Kernel:
    return _pool_kernel(op, lambda x: _pooled(op, x, np.fmax, -math.inf))

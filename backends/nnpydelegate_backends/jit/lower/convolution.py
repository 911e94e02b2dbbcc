"""Convolutions, fully connected layers and matrix products."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Op, Operation
from nnpydelegate_backends.jit.cpu.kernels.convolution import MOST_UNROLLED_TAPS
from nnpydelegate_backends.jit.ir.expr import Load, Result
from nnpydelegate_backends.jit.ir.steps import Convolution
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.ir.window import Window
from nnpydelegate_backends.jit.lower.layout import bind_image, channels_last, output_shape, windows
from nnpydelegate_backends.jit.lower.movement import padded
from nnpydelegate_backends.jit.lower.products import Products, as_float, unit_width
from nnpydelegate_backends.jit.lower.quantization import from_real, per_channel
from nnpydelegate_backends.jit.lower.steps import Steps, lowers

MOST_DEPTHWISE_TAPS = 1024
MOST_FILTER_COLUMNS = 256  # where they cannot be read as one run
MOST_PHASES = 64
MOST_PADDING_IN_CODE = 12


def _sliding_input(steps: Steps, x: View, out: View, columns: Window, most_taps: int) -> tuple[View, Window]:
    """Wide padding is written out, because every tile that meets padding gets code of its own."""
    before, after = columns.padding(x.shape[2], out.shape[2])
    x = steps.for_kernel(x)
    if max(before, after) <= MOST_PADDING_IN_CODE * columns.stride and columns.size <= most_taps:
        return x, columns
    x = padded(steps, x, [(0, 0), (0, 0), (before, after), (0, 0)], x.zero_point)
    return steps.dense(x), replace(columns, before=columns.before - before)


def _convolve(steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window) -> None:
    if rows == columns == Window() and x.shape[:3] == out.shape[:3]:
        images = out.shape[0] if layer.dynamic else 1  # each has its own quantization
        pixels = math.prod(out.shape[:3]) // images
        width = unit_width(pixels, out.shape[2])
        flat = out.try_reshape((images, pixels // width, width, out.shape[3]))
        if flat:
            return layer.convolve(steps, steps.for_kernel(x, (*flat.shape[:3], x.shape[3])), flat, rows, columns)
    require(columns.dilation == 1 or columns.size <= MOST_FILTER_COLUMNS, "its dilated filter is too wide")
    x, columns = _sliding_input(steps, x, out, columns, MOST_UNROLLED_TAPS)
    layer.convolve(steps, x, out, rows, columns)


def _convolve_depthwise(steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window) -> None:
    require(rows.size * columns.size <= MOST_DEPTHWISE_TAPS, f"its filter has over {MOST_DEPTHWISE_TAPS} taps")
    multiplier = out.shape[3] // x.shape[3]
    if multiplier > 1:
        x = steps.copied(x.restrided((*x.shape, multiplier), (*x.strides, 0))).reshaped((*x.shape[:3], out.shape[3]))
    x, columns = _sliding_input(steps, x, out, columns, MOST_DEPTHWISE_TAPS)
    layer.convolve_depthwise(steps, x, out, rows, columns)


@lowers(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D)
def convolution(steps: Steps, op: Operation) -> None:
    params, groups = op.params, op.params.groups
    x = channels_last(op, steps.view(op.inputs[0]))
    layer, x = Products.of(steps, op, x, channel_axis=3 if op.type is Op.DEPTHWISE_CONV_2D else 0)
    if op.type is Op.DEPTHWISE_CONV_2D:  # now [channels, 1, rows, columns]
        layer = replace(layer, weights=np.moveaxis(layer.weights, 1, 3))
    result = out = steps.storage(op.outputs[0], output_shape(op))
    rows, columns = windows(layer.weights.shape[1:3], params.strides, params.dilations, params.padding)
    if out.shape[2] == x.shape[2] == columns.size == 1 and not columns.before:
        # Tiles run along the width, so a column of pixels is taken as a row.
        x, out = x.transposed((0, 2, 1, 3)), out.transposed((0, 2, 1, 3))
        rows, columns, layer = Window(), rows, replace(layer, weights=layer.weights.transpose(0, 2, 1, 3))
    if groups == 1:
        _convolve(steps, layer, x, out, rows, columns)
    elif groups == x.shape[3] and (x.dtype.kind != "f" or layer.weights.dtype.kind == "f"):
        _convolve_depthwise(steps, layer, x, out, rows, columns)
    else:
        x, depth, count = steps.for_kernel(x), x.shape[3] // groups, out.shape[3] // groups
        for group in range(groups):
            inputs, outputs = x.sliced(3, group * depth, depth), out.sliced(3, group * count, count)
            _convolve(steps, layer.channels(group * count, count), inputs, outputs, rows, columns)
    bind_image(steps, op, result)


def _phases(extent: int, size: int, stride: int, cropped: int) -> Iterator[tuple[int, int, list[int], Window]]:
    """Every `stride`th output of a transposed convolution is an ordinary one: (first output, count, taps, window)."""
    for first in range(min(stride, extent)):
        newest, first_tap = divmod(first + cropped, stride)
        taps = list(range(first_tap, size, stride))[::-1]
        yield first, len(range(first, extent, stride)), taps, Window(len(taps), before=len(taps) - 1 - newest)


@lowers(Op.TRANSPOSE_CONV_2D)
def transposed_convolution(steps: Steps, op: Operation) -> None:
    (row_stride, column_stride), padding = op.params.strides, op.params.padding
    require(row_stride * column_stride <= MOST_PHASES, f"its strides multiply to over {MOST_PHASES}")
    layer, x = Products.of(steps, op, channels_last(op, steps.view(op.inputs[0])))
    x, out = steps.for_kernel(x), steps.storage(op.outputs[0], output_shape(op))
    _, height, width, _ = layer.weights.shape
    for top, row_count, row_taps, rows in _phases(out.shape[1], height, row_stride, padding.top):
        for left, column_count, column_taps, columns in _phases(out.shape[2], width, column_stride, padding.left):
            part = out.sliced(1, top, row_count, row_stride).sliced(2, left, column_count, column_stride)
            if row_taps and column_taps:
                weights = layer.weights[:, row_taps][:, :, column_taps]
                _convolve(steps, replace(layer, weights=weights), x, part, rows, columns)
            else:
                steps.assign(part, layer.finished(per_channel(layer.bias, part), part))
    bind_image(steps, op, out)


@lowers(Op.FULLY_CONNECTED)
def fully_connected(steps: Steps, op: Operation) -> None:
    (output,), (units, depth) = op.outputs, op.inputs[1].shape
    x = steps.view(op.inputs[0])
    pixels = x.size // depth
    layer, x = Products.of(steps, op, steps.reshaped(x, (pixels, depth)) if op.inputs[1].input_quantization else x)
    width = unit_width(pixels, 1)
    out = steps.storage(output, (1, pixels // width, width, units))
    layer = replace(layer, weights=layer.weights.reshape(units, 1, 1, depth))
    layer.convolve(steps, steps.for_kernel(x, (*out.shape[:3], depth)), out, Window(), Window())
    steps.bind(output, out)


def _matrices(steps: Steps, view: View, adjoint: bool) -> View:
    *batches, row, column = range(len(view.shape))
    view = as_float(steps, view)
    return view.transposed((*batches, column, row)) if adjoint else view


@lowers(Op.BATCH_MATMUL)
def matrix_product(steps: Steps, op: Operation) -> None:
    (output,), (a, b) = op.outputs, map(steps.view, op.inputs[:2])
    require(a.scale or a.dtype.kind == "f", "there is no product of plain integers")
    scale = a.scale * b.scale
    a, b = _matrices(steps, a, op.params.adjoint_a), _matrices(steps, b, op.params.adjoint_b)
    *batches, pixels, channels = output.shape
    depth, width = a.shape[-1], unit_width(pixels, 1)
    rows = (*batches, pixels // width)
    a = steps.for_kernel(a)
    x = a.broadcast((*batches, pixels, depth)).reshaped((*rows, width, depth))
    # Every tile reads all of b, so it is worth a copy with aligned rows.
    stride = channels + -channels % steps.target.lanes
    if not b.is_dense or stride != channels:
        b = steps.assign_early(View.temporary(np.float32, (*b.shape[:-1], stride)).sliced(-1, 0, channels), Load(b))
    weights = b.reshaped((*b.shape[:-2], 1, depth, channels)).broadcast((*rows, depth, channels))
    out = steps.storage(output, (*rows, width, channels))
    value = from_real(Result() * scale, out) if scale else Result()
    steps.add(Convolution(out, value, x, Window(), Window(), weights, np.zeros(channels, np.float32)))
    steps.bind(output, out)

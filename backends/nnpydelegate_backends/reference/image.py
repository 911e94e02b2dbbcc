"""Operations that rearrange or resize the pixels of an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, Shape, fixed_point, params
from nnpydelegate.nnapi.quantization import round_half_away
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.shape import padded


def as_nhwc(op: Operation, image: Array) -> Array:
    return image.transpose(0, 2, 3, 1) if op.params.nchw else image


def in_layout(op: Operation, function: Kernel) -> Kernel:
    """Make a kernel whose first input and output are NHWC serve NCHW as well."""
    if not op.params.nchw:
        return function
    return lambda image, *others: function(as_nhwc(op, image), *others).transpose(0, 3, 1, 2)


def output_nhwc(op: Operation) -> Shape:
    shape = op.outputs[0].shape
    return (shape[0], shape[2], shape[3], shape[1]) if op.params.nchw else shape


def pad_image(image: Array, padding: params.Padding, value: Any) -> Array:
    return padded(image, [(0, 0), (padding.top, padding.bottom), (padding.left, padding.right), (0, 0)], value)


@kernel(Op.DEPTH_TO_SPACE)
def depth_to_space(op: Operation) -> Kernel:
    shape = output_nhwc(op)
    return in_layout(op, lambda x: x.reshape(*x.shape[:3], *op.params.block, shape[3]).swapaxes(2, 3).reshape(shape))


@kernel(Op.SPACE_TO_DEPTH)
def space_to_depth(op: Operation) -> Kernel:
    shape, (rows, columns) = output_nhwc(op), op.params.block
    blocks = (*shape[:2], rows, shape[2], columns)
    return in_layout(op, lambda x: x.reshape(*blocks, x.shape[3]).swapaxes(2, 3).reshape(shape))


@kernel(Op.BATCH_TO_SPACE_ND)
def batch_to_space_nd(op: Operation) -> Kernel:
    shape = output_nhwc(op)
    blocks = (*op.params.block, shape[0])
    return in_layout(op, lambda x: x.reshape(*blocks, *x.shape[1:]).transpose(2, 3, 0, 4, 1, 5).reshape(shape))


@kernel(Op.SPACE_TO_BATCH_ND)
def space_to_batch_nd(op: Operation) -> Kernel:
    shape, (rows, columns) = output_nhwc(op), op.params.block

    def run(x: Array) -> Array:
        x = pad_image(x, op.params.padding, op.inputs[0].zero_point)
        return x.reshape(len(x), shape[1], rows, shape[2], columns, shape[3]).transpose(2, 4, 0, 1, 3, 5).reshape(shape)

    return in_layout(op, run)


def _spans(op: Operation, axis: int) -> tuple[int, int]:
    """Along an NHWC axis, the lengths of input and of output that are mapped to each other."""
    extent, size = op.inputs[0].shape[axis + op.params.nchw], op.params.size[axis - 1]
    return (extent - 1, size - 1) if op.params.align_corners and size > 1 else (extent, size)


def _source_positions(op: Operation, axis: int) -> Array:
    """In float32, like TFLite's: rounding decides which pixel a boundary falls in."""
    source, target = _spans(op, axis)
    centres = np.arange(op.params.size[axis - 1], dtype=np.float32) + np.float32(op.params.half_pixel_centers / 2)
    return centres * (np.float32(source) / np.float32(target))


@kernel(Op.RESIZE_NEAREST_NEIGHBOR)
def resize_nearest_neighbor(op: Operation) -> Kernel:
    nearest = round_half_away if op.params.align_corners else np.floor
    rows, columns = (nearest(_source_positions(op, axis)).astype(np.int64) for axis in (1, 2))
    return in_layout(op, lambda x: x.take(rows, axis=1, mode="clip").take(columns, axis=2, mode="clip"))


def _neighbours(positions: Array, extent: int, one: int) -> list[tuple[Array, Array]]:
    """The pixels before and after each position, with their weights."""
    before, after = np.clip([positions // one, -(-positions // one)], 0, extent - 1)
    fraction = positions - before * one
    return [(before.astype(np.int64), one - fraction), (after.astype(np.int64), fraction)]


def _interpolate(x: Array, positions: Sequence[Array], one: int) -> Any:
    """Positions count `one` to a pixel, and the result is `one` squared times too large."""
    return sum(
        x[:, rows[:, None], columns] * row_weights[:, None, None] * column_weights[:, None]
        for columns, column_weights in _neighbours(positions[1], x.shape[2], one)
        for rows, row_weights in _neighbours(positions[0], x.shape[1], one)
    )


def _fixed_point_positions(op: Operation, axis: int) -> Any:
    source, target = _spans(op, axis)
    step = (1024 * source + target // 2) // target
    return np.arange(op.params.size[axis - 1]) * step + (step // 2 - 512 if op.params.half_pixel_centers else 0)


@kernel(Op.RESIZE_BILINEAR)
def resize_bilinear(op: Operation) -> Kernel:
    kind = op.inputs[0].dtype.kind
    if kind == "i":  # TFLite interpolates the signed types with 10 fractional bits
        steps = [_fixed_point_positions(op, axis) for axis in (1, 2)]
        return in_layout(op, lambda x: fixed_point.shift_right(_interpolate(x.astype(np.int64), steps, 1024), 20))
    positions = [_source_positions(op, axis) - np.float32(op.params.half_pixel_centers / 2) for axis in (1, 2)]
    rounding = np.float32(0.5 if kind == "u" else 0)  # conversion to uint8 then truncates
    return in_layout(op, lambda x: _interpolate(x.astype(np.float32), positions, 1) + rounding)

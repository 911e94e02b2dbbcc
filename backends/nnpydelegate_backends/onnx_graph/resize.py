"""Resizes. ONNX's Resize is used where it samples the positions that TFLite does; elsewhere they are gathered."""

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Array, Op, Operation
from nnpydelegate.nnapi.positions import FIXED_POINT_ONE, bilinear_positions, nearest_positions, resize_step
from nnpydelegate_backends.onnx_graph.table import is_int16, is_real, translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter, arranged, channels_first, natural

SPATIAL_AXES = (2, 3)


@translates(Op.RESIZE_BILINEAR)
def bilinear(graph: GraphWriter, op: Operation) -> None:
    x, params, order = op.inputs[0], op.params, channels_first(op.params.nchw)
    require(is_real(x) and not is_int16(x), "only float and 8-bit images are interpolated")
    require(not (params.align_corners and params.half_pixel_centers), "ONNX has no mode with both flags")
    result, sizes = graph.read(x, order), arranged(x.shape, order)[2:]
    steps = [float(resize_step(params, old, new)) for old, new in zip(sizes, params.size)]
    in_fixed_point = x.dtype == np.int8 and any(step * FIXED_POINT_ONE % 2 for step in steps)
    # ONNX Runtime moves an unusual transposition past a Resize, and then cannot run what it has made.
    is_unusual = graph.order_of(x) not in (order, natural(x))
    if in_fixed_point or is_unusual or graph.may_meet_non_finite():  # Resize spreads infinities in its own way
        for axis, old, new in zip(SPATIAL_AXES, sizes, params.size):
            positions = bilinear_positions(params, old, new, in_fixed_point)
            result = _interpolate(graph, result, axis, positions.clip(0, old - 1))
    else:
        mode = "align_corners" if params.align_corners else "half_pixel" if params.half_pixel_centers else "asymmetric"
        shape = arranged(op.outputs[0].shape, order)
        result = graph.add("Resize", result, "", "", shape, mode="linear", coordinate_transformation_mode=mode)
    graph.write(op.outputs[0], result, order)


@translates(Op.RESIZE_NEAREST_NEIGHBOR)
def nearest(graph: GraphWriter, op: Operation) -> None:
    x, params, order = op.inputs[0], op.params, channels_first(op.params.nchw)
    result, sizes = graph.read(x, order), arranged(x.shape, order)[2:]
    sources = [nearest_positions(params, old, new) for old, new in zip(sizes, params.size)]
    if is_real(x) and all(_repeats_evenly(indexes, old) for indexes, old in zip(sources, sizes)):
        shape = arranged(op.outputs[0].shape, order)
        result = graph.add("Resize", result, "", "", shape, mode="nearest", nearest_mode="round_prefer_floor")
    else:
        for axis, indexes in zip(SPATIAL_AXES, sources):
            result = graph.add("Gather", result, indexes, axis=axis)
    graph.write(op.outputs[0], result, order)


def _interpolate(graph: GraphWriter, image: str, axis: int, positions: Array) -> str:
    before = graph.add("Gather", image, np.floor(positions).astype(np.int32), axis=axis)
    after = graph.add("Gather", image, np.ceil(positions).astype(np.int32), axis=axis)
    weights = (positions % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
    return graph.add("Add", before, graph.add("Mul", graph.add("Sub", after, before), weights))


def _repeats_evenly(indexes: Array, old: int) -> bool:
    return np.array_equal(indexes, np.repeat(np.arange(old), len(indexes) // old))

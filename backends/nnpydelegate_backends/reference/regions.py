"""Features and keypoints of regions of interest."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, ResultCode, params
from nnpydelegate.nnapi.errors import require
from nnpydelegate.nnapi.quantization import round_half_away
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.detection import check_boxes
from nnpydelegate_backends.reference.image import as_nhwc, in_layout, output_nhwc
from nnpydelegate_backends.reference.indexing import check_indexes
from nnpydelegate_backends.reference.values import on_reals

# Pools the first axis of a feature map: from its start and end there, the number of bins, and the samples for each.
PoolAxis = Callable[[Array, Any, Any, int, int], Array]


def _pool_regions(op: Operation, pool_axis: PoolAxis) -> Kernel:
    roi: params.Roi = op.params
    scales = 1 / np.array(roi.ratios, np.float32)[[1, 0, 1, 0]]

    def run(x: Array, boxes: Array, batches: Array) -> Array:
        check_indexes(op, batches, len(x))
        check_boxes(op, boxes)
        boxes = boxes * scales
        inside = np.all((boxes >= 0) & (boxes <= np.array(x.shape)[[2, 1, 2, 1]]))
        require(inside, f"{op.type.name} has a region outside its feature map", ResultCode.OP_FAILED)
        pooled = np.zeros(output_nhwc(op), np.float32)
        for index, (x1, y1, x2, y2) in enumerate(boxes):
            rows = pool_axis(x[batches[index]], y1, y2, roi.size[0], roi.samples[0])
            pooled[index] = pool_axis(rows.swapaxes(0, 1), x1, x2, roi.size[1], roi.samples[1]).swapaxes(0, 1)
        return pooled

    return on_reals(op, in_layout(op, run))


@kernel(Op.ROI_ALIGN)
def roi_align(op: Operation) -> Kernel:
    def average_samples(x: Array, start: Any, end: Any, bins: int, samples: int) -> Array:
        step = float(np.float32(max(end - start, 1)) / np.float32(bins))
        samples = samples or math.ceil(step)
        positions = np.minimum(start + (np.arange(bins * samples) + 0.5) * step / samples, len(x) - 1)
        weights = (1 - np.abs(positions[:, None] - np.arange(len(x)))).clip(0)
        return np.tensordot(weights.reshape(bins, samples, len(x)).mean(1), x, axes=1)

    return _pool_regions(op, average_samples)


@kernel(Op.ROI_POOLING)
def roi_pooling(op: Operation) -> Kernel:
    def bin_maxima(x: Array, start: Any, end: Any, bins: int, _: int) -> Array:
        start, end = round_half_away([start, end]).astype(np.float32)
        step = np.float32(end - start + 1) / np.float32(bins)
        edges = np.arange(bins + 1, dtype=np.float32) * step + start
        spans = (x[math.floor(low) : math.ceil(high)] for low, high in itertools.pairwise(edges))
        return np.stack([span.max(0) if len(span) else np.zeros(x.shape[1:]) for span in spans])

    return _pool_regions(op, bin_maxima)


def _refine_peak(grid: Array, tolerance: float) -> tuple[Array, float]:
    """The (x, y) offset and the height of the top of the quadratic through a peak's 3 by 3 neighbourhood."""
    slope = np.array([grid[1, 2] - grid[1, 0], grid[2, 1] - grid[0, 1]]) / 2
    xx, yy = grid[1, 0] - 2 * grid[1, 1] + grid[1, 2], grid[0, 1] - 2 * grid[1, 1] + grid[2, 1]
    xy = (grid[2, 2] - grid[2, 0] - grid[0, 2] + grid[0, 0]) / 4
    determinant = xx * yy - xy * xy
    if abs(determinant) < tolerance * (1 + xx * yy):
        return np.zeros(2), grid[1, 1]
    offset = np.array([[-yy, xy], [xy, -xx]]) @ slope / determinant
    offset *= 1.5 / max(np.abs(offset).max(), 1.5)
    return offset, grid[1, 1] + slope @ offset + offset @ np.array([[xx, xy], [xy, yy]]) @ offset / 2


@kernel(Op.HEATMAP_MAX_KEYPOINT)
def heatmap_max_keypoint(op: Operation) -> Kernel:
    tolerance = 1e-5 if op.inputs[0].dtype == np.float32 else 1e-3

    def run(heatmaps: Array, boxes: Array) -> tuple[Array, Array]:
        check_boxes(op, boxes)
        scores, points = (np.zeros(output.shape) for output in op.outputs)
        for box, keypoint in np.ndindex(scores.shape):
            heatmap = as_nhwc(op, heatmaps)[box, :, :, keypoint].astype(np.float64)
            row, column = divmod(heatmap.argmax(), len(heatmap))
            grid = np.pad(heatmap, 1, "reflect")[row : row + 3, column : column + 3]
            offset, scores[box, keypoint] = _refine_peak(grid, tolerance)
            start, end = boxes[box].reshape(2, 2)
            points[box, keypoint] = start + (np.array([column, row]) + offset + 0.5) / len(heatmap) * (end - start)
        return scores, points

    return on_reals(op, run)

"""Where TFLite's resizes sample their input, along one axis."""

import numpy as np

from nnpydelegate.nnapi.operand import Array
from nnpydelegate.nnapi.params import Resize

FIXED_POINT_ONE = 1024  # TFLite steps through signed integer images in 1024ths of a pixel


def resize_step(params: Resize, inputs: int, outputs: int) -> np.float32:
    """How far apart neighbouring outputs are in the input."""
    corners = params.align_corners and outputs > 1
    return np.float32(inputs - corners) / np.float32(outputs - corners)


def bilinear_positions(params: Resize, inputs: int, outputs: int, fixed_point: bool) -> Array:
    """In float32. Near an edge, a position may lie outside the input."""
    if fixed_point:
        corners = params.align_corners and outputs > 1
        step = (FIXED_POINT_ONE * (inputs - corners) + (outputs - corners) // 2) // (outputs - corners)
        first = step // 2 - FIXED_POINT_ONE // 2 if params.half_pixel_centers else 0
        return ((first + np.arange(outputs) * step) / FIXED_POINT_ONE).astype(np.float32)
    return _centres(params, inputs, outputs) - np.float32(0.5 * params.half_pixel_centers)


def nearest_positions(params: Resize, inputs: int, outputs: int) -> Array:
    """In int32, and inside the input."""
    positions = _centres(params, inputs, outputs).astype(np.float64) + 0.5 * params.align_corners
    nearest: Array = np.floor(positions).astype(np.int32)
    return nearest.clip(max=inputs - 1)


def _centres(params: Resize, inputs: int, outputs: int) -> Array:
    half = np.float32(0.5 * params.half_pixel_centers)
    return (np.arange(outputs, dtype=np.float32) + half) * resize_step(params, inputs, outputs)

"""The arithmetic on scales and zero points that every quantized backend needs."""

import math
from typing import Any

import numpy as np

from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.operand import Array, OperandType
from nnpydelegate.nnapi.params import Activation

_ZERO_POINTS = {
    OperandType.TENSOR_QUANT8_ASYMM: range(256),
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: range(-128, 128),
    OperandType.TENSOR_QUANT16_ASYMM: range(65536),
    OperandType.TENSOR_QUANT8_SYMM: range(1),
    OperandType.TENSOR_QUANT16_SYMM: range(1),
}


def quantize_multiplier(real: float) -> tuple[int, int]:
    """`(multiplier, shift)` with `real = multiplier * 2 ** (shift - 31)`, rounded as TFLite rounds it."""
    fraction, shift = math.frexp(real)
    multiplier = _round_half_away(fraction * 2**31)
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


def activation_range(output: Operand, activation: Activation = Activation.NONE) -> tuple[int, int]:
    """The lowest and highest stored value that a quantized output can have after a fused activation."""
    limits = np.iinfo(output.dtype)

    def stored(bound: float) -> int:
        steps = float(np.float32(bound) / np.float32(output.scale))
        return output.zero_point + _round_half_away(min(max(steps, -(2.0**31)), 2.0**31))

    low, high = activation.bounds
    return max(limits.min, stored(low)), min(limits.max, stored(high))


def scales_of(operand: Operand) -> Array:
    """A vector of float64: one scale per channel, or a single one for the whole tensor."""
    scales = operand.scale if operand.channel_scales is None else operand.channel_scales
    return np.asarray(scales, np.float32).astype(np.float64).reshape(-1)


def quantization_fault(operand: Operand) -> str | None:
    """What is wrong with the scale or zero point of a quantized operand, if anything."""
    if operand.type is OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL:
        scales, axis = operand.channel_scales, operand.channel_dim
        if scales is None or not 0 <= axis < len(operand.shape) or len(scales) != operand.shape[axis]:
            return f"needs one scale for each channel on axis {axis} of {list(operand.shape)}"
        return None if np.min(scales, initial=1) > 0 else f"needs scales above 0, not {np.min(scales)}"
    if not 0 < operand.scale < math.inf:
        return f"needs a scale above 0, not {operand.scale}"
    allowed = _ZERO_POINTS[operand.type]
    if not allowed[0] <= operand.zero_point <= allowed[-1]:
        return f"needs a zero point from {allowed[0]} to {allowed[-1]}, not {operand.zero_point}"
    return None


def round_half_away(x: Any) -> Array:
    return np.asarray(np.trunc(np.asarray(x, np.float64) + np.copysign(0.5, x)))


def interpolation_samples(points: Array) -> Array:
    """Every other point, rounded as in TFLite's int16 tables: each moves by half the error at the next midpoint."""
    samples, midpoints = round_half_away(points[::2]), round_half_away(points[1::2])
    samples[:-1] -= round_half_away((round_half_away((samples[:-1] + points[2::2]) / 2) - midpoints) / 2)
    return samples.astype(np.int64)


def _round_half_away(value: float) -> int:
    """For one number, without NumPy's overhead."""
    return int(math.copysign(math.floor(abs(value) + 0.5), value))

"""The interpolated tables with which TFLite computes functions of int16."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnpydelegate.nnapi import fixed_point
from nnpydelegate.nnapi.operand import Array
from nnpydelegate.nnapi.quantization import interpolation_samples


def _sample(function: Callable[[Array], Array], start: float, stop: float) -> Array:
    """512 steps."""
    return np.minimum(interpolation_samples(function(np.linspace(start, stop, 1025)) * 32768), 32767)


def _sample_sigmoid() -> Array:
    """sigmoid(i / 24) with 16 bits. It shares the error of interpolating too, but rounds only at the end."""
    exact, midpoints, following = 65536 / (1 + np.exp(-(np.arange(256) + np.array([[0], [0.5], [1]])) / 24))
    table = np.rint(exact + (midpoints - (exact + following) / 2) / 2).astype(np.int64)
    table[-1] = 65535
    return np.asarray(table)


EXP = _sample(np.exp, -10, 0)
ONE_OVER_ONE_PLUS = _sample(lambda x: 1 / (1 + x), 0, 1)
_SIGMOID = _sample_sigmoid()


def look_up(table: Array, x: Array) -> Array:
    """The whole range of int16 spans the table."""
    x = fixed_point.saturate(x, 16)
    index = 256 + (x >> 7)
    return np.asarray(table[index] + (((table[index + 1] - table[index]) * (x & 127) + 64) >> 7))


def _sigmoid_of_magnitude(x: Array, scale: float, fraction_bits: int, limit: int) -> tuple[Array, Array]:
    """Where x is negative, and the sigmoid of its magnitude with `16 + fraction_bits` bits."""
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    position = (x.astype(np.int64) * int(multiplier) + (1 << shift >> 1)) >> shift
    whole, fraction = np.divmod(np.abs(position), 1 << fraction_bits)
    index = np.minimum(whole, 254)
    value = (_SIGMOID[index] << fraction_bits) + fraction * (_SIGMOID[index + 1] - _SIGMOID[index])
    return position < 0, np.where(whole > 254, limit << fraction_bits, value)


def logistic_of_int16(x: Array, scale: float) -> Any:
    negative, value = _sigmoid_of_magnitude(x, scale, fraction_bits=9, limit=0xFFFE)
    return (np.where(negative, (1 << 25) - value - 1, value) + (1 << 9)) >> 10


def tanh_of_int16(x: Array, scale: float) -> Any:
    """tanh(x) is 2 sigmoid(2x) - 1."""
    negative, value = _sigmoid_of_magnitude(x, scale, fraction_bits=8, limit=0xFFFF)
    return (np.where(negative, (1 << 23) - value - 1, value - (1 << 23)) + (1 << 7)) >> 8


def softmax_weights(differences: Array, scale: float) -> Array:
    """The exponentials of int16 values that have had their maximum subtracted."""
    return look_up(EXP, fixed_point.rescaler(scale / (10 / 65535))(differences) + 32767)

"""Elementary functions on float32 vectors, good to a few units in the last place. None calls the C library."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnpydelegate_backends.jit.cpu.codegen.value import I32, Type, Value

LARGEST = float(np.finfo(np.float32).max)
_LN2_HIGH = 0.693359375  # few bits, so that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a biased exponent in the low bits


@functools.cache
def _fit_expm1() -> list[float]:
    """A polynomial for (e^r - 1) / r, where |r| <= ln(2) / 2."""
    points = np.polynomial.chebyshev.chebpts1(32) * math.log(2) / 2
    return [float(each) for each in np.polyfit(points, np.expm1(points) / points, 4, w=np.abs(points) + 0.1)]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.multiply_add(x, coefficient)
    return total


def _reduce(x: Value) -> tuple[Value, Value]:
    """Write x as n ln(2) + r. Returns n + 127 in the low bits of an integer, and r."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    return shifted.bits_as("i32"), n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))


def _power_of_two(biased: Value) -> Value:
    return (biased << 23).bits_as("float")


def exp_of_negative(x: Value) -> Value:
    """e^x for x <= 0."""
    biased, r = _reduce(x.maximum(-88.0))
    return _polynomial(r, [*_fit_expm1(), 1.0]) * _power_of_two(biased)


def exp(x: Value) -> Value:
    biased, r = _reduce(x.clip(-104.0, 89.0))
    # 2^n alone may overflow, so it is applied in two halves.
    n = biased - x.like(_ROUNDER).bits_as("i32")
    half = n >> 1
    return _polynomial(r, [*_fit_expm1(), 1.0]) * _power_of_two(half + 127) * _power_of_two(n - half + 127)


def logistic(x: Value) -> Value:
    small = exp_of_negative(-abs(x))
    return small.where(x < 0.0, 1.0) / (small + 1.0)


def tanh(x: Value) -> Value:
    biased, r = _reduce((abs(x) * -2.0).maximum(-40.0))
    scale = _power_of_two(biased)
    expm1 = (_polynomial(r, _fit_expm1()) * r).multiply_add(scale, scale - 1.0)
    return (expm1 / (expm1 + 2.0)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    bits = x.bits_as("i32")
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as("i32")) >> 23
    mantissa = (bits - (exponent << 23)).bits_as("float")
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0]) * ratio
    n = exponent.to("float")
    ordinary = n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, series))
    special = x.like(-math.inf).where(x.equals(0.0), x.where(x > 0.0, math.nan))
    return ordinary.where((x > 0.0) & (x < math.inf), special)


def normal_cdf(x: Value) -> Value:
    """By formula 7.1.26 of Abramowitz and Stegun."""
    t = 1.0 / abs(x).multiply_add(0.3275911 / math.sqrt(2), 1.0)
    series = _polynomial(t, [c / 2 for c in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)])
    tail = series * t * exp_of_negative(x * x * -0.5)
    return tail.where(x < 0.0, 1.0 - tail)


def clip_to_finite(x: Value, low: float, high: float) -> Value:
    """A fused activation. TFLite's kernels take "no bound" as the largest float, so infinities end there too."""
    code = x.code
    if code.target.has_masks and high == math.inf and low in (0.0, -math.inf):
        # One instruction does it, with a response per class of input: NaN, NaN, 0, 1, -inf, inf, negative, positive.
        table = code.splat("i32", 0x18E81111 if low == 0 else 0x11EF1111)
        settings = code.constant(I32, 0), code.constant(Type("i16"), -1), code.constant(I32, 4)
        return code.call(x.type, "llvm.x86.avx512.mask.fixupimm.ps.512", x, x, table, *settings)
    return x.clip(max(low, -LARGEST), min(high, LARGEST))

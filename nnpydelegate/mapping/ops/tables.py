"""Functions of 8-bit and 16-bit data as lookups, for where NNAPI's arithmetic would not give TFLite's answers."""

from collections.abc import Callable

import numpy as np

from nnpydelegate import nnapi
from nnpydelegate.base.reasons import Reason
from nnpydelegate.mapping.builder import Builder
from nnpydelegate.mapping.ops.common import INT32, NONE, number, to_float
from nnpydelegate.nnapi import Array, Op, Operand
from nnpydelegate.nnapi.quantization import interpolation_samples, quantize_multiplier, round_half_away

_VALUES = np.arange(-(2**15), 2**15)
_SEGMENTS = 512
_SIGMOID_UNIT = 3 * 4096  # what TFLite's LOGISTIC and TANH rescale 1.0 to


def all_steps(x: Operand) -> Array:
    """Every value of an 8-bit operand, in order, less its zero point."""
    return np.arange(256, dtype=np.int64) + np.iinfo(x.dtype).min - x.zero_point


def rescaled(values: Array, factor: float) -> Array:
    """TFLite's fixed-point product, which rounds twice."""
    multiplier, shift = quantize_multiplier(factor)
    left, right = min(max(shift, 0), 15), max(-shift, 0)
    product = ((values << left) * multiplier + 2**30) >> 31
    return np.asarray(np.sign(product) * ((np.abs(product) + (1 << right) // 2) >> right))


def positions_of(b: Builder, x: Operand) -> Operand:
    """Each element's index in `all_steps(x)`. It is found by way of float, since Android cannot cast int8."""
    reals = to_float(b, x)
    steps = b.apply(Op.MUL, [reals, number(1 / x.scale, reals), NONE])
    return b.apply(Op.CAST, [b.apply(Op.ADD, [steps, number(0.5 - all_steps(x)[0], reals), NONE])], INT32)


def is_int16(b: Builder) -> bool:
    """Whether this is the int16 form of a unary op, which only EXTENDED has."""
    return b.is_extended and b.input(0).dtype == b.output(0).dtype == np.int16


def emit_interpolated(b: Builder, function: Callable[[Array], Array]) -> None:
    """TFLite interpolates between 513 samples."""
    x, output = b.input(0), b.output(0)
    if not (x.scale > 0 and output.scale > 0) or x.zero_point or output.zero_point:
        b.refuse(Reason.QUANTIZATION, "int16 tensors need a scale above 0 and zero point 0")
    points = np.linspace(x.scale * _VALUES[0], x.scale * _VALUES[-1], 2 * _SEGMENTS + 1)
    with np.errstate(all="ignore"):
        exact = function(points) / output.scale * 65536 / 65535
    samples = np.clip(interpolation_samples(np.clip(exact, -(2**40), 2**40)), _VALUES[0], _VALUES[-1])
    segment, offset = np.divmod(_VALUES + 2**15, 128)
    slopes = np.diff(samples).astype(np.int16)
    _emit_lookup(b, samples[segment] + ((slopes[segment] * offset + 64) >> 7), output.scale)


def sigmoid_overflows(x: Operand) -> bool:
    """At a coarse input scale, TFLite's int32 product wraps around. Real models depend on the result."""
    return 2**16 <= x.scale * _SIGMOID_UNIT < 2**31


def emit_overflowing_sigmoid(b: Builder, op: Op) -> None:
    reals = (_VALUES * int(b.input(0).scale * _SIGMOID_UNIT)).astype(np.int32) / _SIGMOID_UNIT
    results = np.tanh(reals) if op is Op.TANH else (1 + np.tanh(reals / 2)) / 2
    _emit_lookup(b, np.clip(round_half_away(results * 2**15), -32767, 32767), 2**-15)


def _emit_lookup(b: Builder, results: Array, scale: float) -> None:
    table = nnapi.constant(b.output(0).type, results.astype(np.int16), scale)
    values = b.apply(Op.CAST, [b.input(0)], INT32)
    b.emit(Op.GATHER, [table, 0, b.apply(Op.ADD, [values, number(2**15, values), NONE])], [b.output(0)])

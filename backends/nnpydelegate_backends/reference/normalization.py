"""Softmax and the normalizations."""

import math
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, fixed_point, params, tables
from nnpydelegate.nnapi.quantization import quantize_multiplier
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.values import centered, on_reals, storer


def _below_maximum(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True) if x.size else x


@kernel(Op.SOFTMAX)
def softmax(op: Operation) -> Kernel:
    source, beta, axis = op.inputs[0], op.params.beta, op.params.axis
    if source.type.is_quantized:
        integer_softmax = _softmax8 if source.dtype.itemsize == 1 else _softmax16
        store = storer(op.outputs[0])
        return lambda x: store(integer_softmax(_below_maximum(centered(x, source), axis), beta * source.scale, axis))

    def run(x: Array) -> Any:
        weights = np.exp(_below_maximum(x, axis) * beta)
        return weights / weights.sum(axis, keepdims=True)

    return on_reals(op, run)


def _softmax8(differences: Array, scale: float, axis: int) -> Array:
    """The exponents have 5 integer bits, and their sum has 12."""
    multiplier, shift = quantize_multiplier(min(scale * 2**26, 2**31 - 1))
    in_range = differences >= -math.floor(31 * 2**26 / 2**shift)
    weights = in_range * fixed_point.exp_of_negative(fixed_point.scale_by(differences, multiplier, shift), 5)
    total = fixed_point.shift_right(weights, 12).sum(axis, keepdims=True)
    length = fixed_point.bit_length(total)
    reciprocal = fixed_point.one_over_one_plus((np.frexp(total)[0] * 2**32).astype(np.int64) - 2**31)
    return fixed_point.shift_right(fixed_point.multiply(reciprocal, weights), length + 3)


def _softmax16(differences: Array, scale: float, axis: int) -> Array:
    weights = tables.softmax_weights(differences, scale)
    total = weights.sum(axis, keepdims=True)
    length = fixed_point.bit_length(total)
    normalized = fixed_point.shift_right(total << 17, length)
    reciprocal = tables.look_up(tables.ONE_OVER_ONE_PLUS, normalized - (1 << 16) - (1 << 15))
    return fixed_point.shift_right(weights * reciprocal, length - 1)


@kernel(Op.LOG_SOFTMAX)
def log_softmax(op: Operation) -> Kernel:
    def run(x: Array) -> Any:
        shifted = _below_maximum(x, op.params.axis) * op.params.beta
        return shifted - np.log(np.exp(shifted).sum(op.params.axis, keepdims=True))

    return on_reals(op, run)


@kernel(Op.L2_NORMALIZATION)
def l2_normalization(op: Operation) -> Kernel:
    source, axis, store = op.inputs[0], op.params.axis, storer(op.outputs[0])
    if not source.type.is_quantized:
        return on_reals(op, lambda x: x / np.maximum(np.sqrt(np.square(x).sum(axis, keepdims=True)), 1e-6))

    def run(stored: Array) -> Array:
        x = centered(stored, source)
        multiplier, shift = fixed_point.inverse_sqrt(np.square(x).sum(axis, keepdims=True))
        if source.dtype == np.int8:  # the two types round at different points
            return store(fixed_point.scale_by(x, multiplier, shift + 7))
        return store(fixed_point.scale_by(x << 7, multiplier, shift))

    return run


@kernel(Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response_normalization(op: Operation) -> Kernel:
    settings: params.LocalResponse = op.params

    def run(x: Array) -> Any:
        squares = np.moveaxis(np.square(x), settings.axis, 0)
        sums = squares.copy()
        for distance in range(1, min(settings.radius + 1, len(squares))):
            sums[distance:] += squares[:-distance]
            sums[:-distance] += squares[distance:]
        return x * (settings.bias + settings.alpha * np.moveaxis(sums, 0, settings.axis)) ** -settings.beta

    return on_reals(op, run)


@kernel(Op.INSTANCE_NORMALIZATION)
def instance_normalization(op: Operation) -> Kernel:
    settings: params.InstanceNorm = op.params
    axes = (2, 3) if settings.nchw else (1, 2)
    return lambda x: standardize(x.astype(np.float64), axes, settings.epsilon) * settings.gamma + settings.beta


def standardize(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    deviations = x - x.sum(axes, keepdims=True) / count
    return np.asarray(deviations / np.sqrt(np.square(deviations).sum(axes, keepdims=True) / count + epsilon))

"""Element-wise activations."""

import math
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, fixed_point
from nnpydelegate.nnapi.fixed_point import rescaler
from nnpydelegate.nnapi.quantization import quantize_multiplier
from nnpydelegate.nnapi.tables import logistic_of_int16, tanh_of_int16
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.values import centered, from_real, on_reals, storer

RELU_BOUNDS: dict[Any, tuple[float, float]] = {
    Op.RELU: (0, math.inf),
    Op.RELU1: (-1, 1),
    Op.RELU6: (0, 6),
    Op.RELU_0_TO_1: (0, 1),
}


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@kernel(*RELU_BOUNDS)
def relu(op: Operation) -> Kernel:
    (source,), (output,), bounds = op.inputs, op.outputs, RELU_BOUNDS[op.type]
    if not output.type.is_quantized:
        return lambda x: np.clip(x, *bounds)
    rescale = rescaler(source.scale / output.scale)
    low, high = from_real(np.array(bounds, np.float32), output).astype(np.int64)
    return lambda x: np.clip(rescale(centered(x, source)) + output.zero_point, low, high)


@kernel(Op.LEAKY_RELU)
def leaky_relu(op: Operation) -> Kernel:
    source, (output,), alpha = op.inputs[0], op.outputs, op.params.alpha
    if not output.type.is_quantized:
        return on_reals(op, lambda x: np.where(x > 0, x, x * np.float32(alpha)))
    positive, negative = (rescaler(source.scale * slope / output.scale) for slope in (1, alpha))
    store = storer(output)

    def run(stored: Array) -> Array:
        x = centered(stored, source)
        return store(np.where(x >= 0, positive(x), negative(x)))

    return run


@kernel(Op.PRELU)
def prelu(op: Operation) -> Kernel:
    (source, slopes), (output,) = op.inputs, op.outputs
    if not output.type.is_quantized:
        return lambda x, alpha: np.where(x >= 0, x, x * alpha)
    positive, negative = (rescaler(source.scale * unit / output.scale) for unit in (1, slopes.scale))
    store = storer(output)

    def run(stored: Array, alpha: Array) -> Array:
        x = centered(stored, source)
        return store(np.where(x >= 0, positive(x), negative(x * centered(alpha, slopes))))

    return run


@kernel(Op.LOGISTIC)
def logistic(op: Operation) -> Kernel:
    if op.inputs[0].dtype == np.int16:
        return lambda x: logistic_of_int16(x, op.inputs[0].scale)
    return on_reals(op, sigmoid)


@kernel(Op.TANH)
def tanh(op: Operation) -> Kernel:
    if op.inputs[0].dtype == np.int16:
        return lambda x: tanh_of_int16(x, op.inputs[0].scale)
    return on_reals(op, np.tanh)


@kernel(Op.ELU)
def elu(op: Operation) -> Kernel:
    return on_reals(op, lambda x: np.where(x < 0, op.params.alpha * np.expm1(x), x))


@kernel(Op.GELU)
def gelu(op: Operation) -> Kernel:
    if op.params.approximate:
        return on_reals(op, lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
    erfc = np.vectorize(math.erfc, otypes=[np.float32])
    return on_reals(op, lambda x: 0.5 * x * erfc(-x * math.sqrt(0.5)))


@kernel(Op.HARD_SWISH)
def hard_swish(op: Operation) -> Kernel:
    (source,), (output,) = op.inputs, op.outputs
    # TFLite's 16-bit arithmetic cannot enlarge its result, and it refuses the scales that would need that.
    if not output.type.is_quantized or source.scale >= 128 * output.scale:
        return on_reals(op, lambda x: x * (np.clip(x + 3, 0, 6) / 6))
    output_multiplier, output_shift = _multiplier16(source.scale / 128 / output.scale)
    gate_multiplier, gate_shift = _multiplier16(source.scale / 128 / (3 / 32768))
    store = storer(output)

    def run(stored: Array) -> Array:
        x = centered(stored, source) * 128
        third = fixed_point.multiply(fixed_point.saturate(x << max(gate_shift - 1, 0), 16), gate_multiplier, 16)
        third = fixed_point.saturate(third * 2, 16) if gate_shift > 0 else fixed_point.shift_right(third, -gate_shift)
        gate = (third + 32768) >> 1
        product = fixed_point.divide_toward_zero(gate * fixed_point.multiply(x, output_multiplier, 16), 32768)
        return store(fixed_point.shift_right(product, -output_shift))

    return run


def _multiplier16(real: float) -> tuple[int, int]:
    multiplier, shift = quantize_multiplier(real)
    return min((multiplier + (1 << 15)) >> 16, 32767), shift

"""Between stored values and the numbers that kernels compute with."""

from collections.abc import Callable

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Activation, Array, Operand, Operation
from nnpydelegate.nnapi.quantization import activation_range, round_half_away, scales_of


def centered(x: Array, operand: Operand) -> Array:
    """Quantized values less their zero point, as int64."""
    return x.astype(np.int64) - operand.zero_point


def to_real(x: Array, operand: Operand) -> Array:
    """Quantized and float16 values as float32. Other types stay as they are."""
    if operand.type.is_quantized:
        along_channels = [-1 if axis == operand.channel_dim else 1 for axis in range(x.ndim)]
        return np.asarray(centered(x, operand) * scales_of(operand).reshape(along_channels), np.float32)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def from_real(x: Array, operand: Operand) -> Array:
    if not operand.type.is_quantized:
        return x
    return storer(operand)(round_half_away(np.nan_to_num(x / np.float32(operand.scale))))


def storer(output: Operand, activation: Activation = Activation.NONE) -> Callable[[Array], Array]:
    """The last step of a kernel: adds the zero point, if any, and applies the fused activation."""
    if output.type.is_quantized:
        low, high = activation_range(output, activation)
        return lambda x: np.clip(x + output.zero_point, low, high)
    if activation is Activation.NONE:
        return lambda x: x
    bottom, top = activation.bounds
    if output.dtype.kind == "i":
        return lambda x: np.clip(x, int(bottom), int(min(top, np.iinfo(output.dtype).max)))
    return lambda x: np.clip(x, bottom, top)


def data_operands(op: Operation) -> list[Operand]:
    """The operands whose values a kernel is given."""
    return [operand for position, operand in enumerate(op.inputs) if position not in op.settings]


def on_reals(op: Operation, function: Kernel) -> Kernel:
    """Make a function of real numbers into a kernel for whatever types the operation has."""
    operands = data_operands(op)

    def run(*arrays: Array) -> list[Array]:
        results = function(*map(to_real, arrays, operands))
        return list(map(from_real, results if isinstance(results, tuple) else [results], op.outputs))

    return run


def requantize(x: Array, source: Operand, target: Operand) -> Array:
    if not source.type.is_quantized or (source.scale, source.zero_point) == (target.scale, target.zero_point):
        return x
    return from_real(to_real(x, source), target)

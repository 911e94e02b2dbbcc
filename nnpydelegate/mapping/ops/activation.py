"""Activation functions."""

import math

import numpy as np

from nnpydelegate.base.reasons import Cause, Reason, Trait
from nnpydelegate.mapping.builder import Builder
from nnpydelegate.mapping.ops import tables
from nnpydelegate.mapping.ops.common import NONE, emit_in_float, has_same_quantization, number, real_input, to_float
from nnpydelegate.mapping.registry import maps
from nnpydelegate.nnapi import EXTENDED, Activation, Array, Op, Operand
from nnpydelegate.tflite.graph import Node

_RELUS = {"RELU": Activation.RELU, "RELU6": Activation.RELU6, "RELU_N1_TO_1": Activation.RELU1}


@maps("RELU", max_version=3, android_version=2)
@maps("RELU6", max_version=3, android_version=2)
@maps("RELU_N1_TO_1", max_version=2)
def relu(b: Builder, node: Node) -> None:
    x, output, activation = real_input(b, 0), b.output(0), _RELUS[node.op]
    if b.is_extended or has_same_quantization(x, output):
        b.emit(Op[activation.name], [x], [output])
    else:  # Android's RELUs cannot rescale, but ADD can
        b.emit(Op.ADD, [x, number(0, x), activation], [output])


@maps("RELU_0_TO_1", level=EXTENDED, max_version=1)
def relu_0_to_1(b: Builder, node: Node) -> None:
    b.emit(Op.RELU_0_TO_1, [real_input(b, 0)], [b.output(0)])


@maps("LOGISTIC", max_version=3, android_version=2)
@maps("TANH", max_version=3, android_version=2)
def logistic_tanh(b: Builder, node: Node) -> None:
    x = real_input(b, 0)
    if tables.is_int16(b) and tables.sigmoid_overflows(x):
        tables.emit_overflowing_sigmoid(b, Op[node.op])
    else:
        b.emit(Op[node.op], [x], [b.output(0)])


@maps("PRELU", max_version=1)
def prelu(b: Builder, node: Node) -> None:
    b.emit(Op.PRELU, [real_input(b, 0), real_input(b, 1)], [b.output(0)])


@maps("LEAKY_RELU", level=29, max_version=2, android_version=1)
def leaky_relu(b: Builder, node: Node) -> None:
    x, alpha = real_input(b, 0), float(node.options.alpha)
    if b.is_extended:
        b.emit(Op.LEAKY_RELU, [x, alpha], [b.output(0)])
    else:
        b.emit(Op.PRELU, [x, number(alpha, x)], [b.output(0)])


@maps("ELU", max_version=1)
def elu(b: Builder, node: Node) -> None:
    b.limit_types(0, float32=30)
    emit_in_float(b, Op.ELU, [real_input(b, 0), 1.0], b.output(0))


@maps("GELU", level=EXTENDED, max_version=3)
def gelu(b: Builder, node: Node) -> None:
    x, is_approximate = real_input(b, 0), bool(node.options.approximate)
    if tables.is_int16(b):
        tables.emit_interpolated(b, _approximate_gelu if is_approximate else _exact_gelu)
    else:
        emit_in_float(b, Op.GELU, [x, is_approximate], b.output(0))


def _exact_gelu(x: Array) -> Array:
    return np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x])


def _approximate_gelu(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


@maps("HARD_SWISH", max_version=1)
def hard_swish(b: Builder, node: Node) -> None:
    x, output = real_input(b, 0), b.output(0)
    if b.level >= 30:
        b.emit(Op.HARD_SWISH, [x], [output])
    elif b.level >= 29 or not x.type.is_quantized:
        x = to_float(b, x)
        gate = b.apply(Op.MUL, [b.apply(Op.ADD, [x, number(3, x), Activation.RELU6]), number(1 / 6, x), NONE])
        emit_in_float(b, Op.MUL, [x, gate, NONE], output)
    else:
        _emit_8_bit_hard_swish(b, x, output)


def _emit_8_bit_hard_swish(b: Builder, x: Operand, output: Operand) -> None:
    """For the levels without QUANTIZE. Rounding the gate, which varies only where |x| < 3, is the one added error."""
    error = min(3.0, x.scale * max(x.zero_point, 255 - x.zero_point)) * 0.5 / 255
    message = f"an 8-bit gate is too coarse for the output scale {output.scale:g}"
    cause = Cause(Trait.SCALE, "the output", f"a scale above {2 * error:g}")
    b.require(error <= output.scale / 2, Reason.QUANTIZATION, message, cause=cause)
    up_to_six, up_to_one = (Operand(x.type, scale=float(np.float32(top / 255))) for top in (6, 1))
    gate = b.apply(Op.ADD, [x, number(3, x), Activation.RELU6], up_to_six)
    b.emit(Op.MUL, [x, b.apply(Op.MUL, [gate, number(1 / 6, x), NONE], up_to_one), NONE], [output])

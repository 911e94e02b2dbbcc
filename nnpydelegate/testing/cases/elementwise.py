"""Cases for arithmetic, comparisons, activations and conversions."""

import numpy as np

from nnpydelegate.nnapi import Op, Operand
from nnpydelegate.testing.cases.draw import (
    B8,
    EVERY_TYPE,
    F16,
    F32,
    FLOATS,
    I8,
    I32,
    I64,
    NUMBERS,
    S8,
    S16,
    STANDARD,
    U8,
    Draw,
    Operands,
    Style,
    bool_scalar,
    generates,
    result,
    result_like,
)


def unit_result(draw: Draw, signed: bool) -> Operand:
    """The fixed quantization of a result within [-1, 1], or within [0, 1]."""
    if not draw.type.is_quantized:
        return result(draw.type)
    if draw.type is S16:
        return result(S16, 2**-15)
    lowest = int(np.iinfo(draw.type.dtype).min)
    return result(draw.type, 1 / 128, lowest + 128) if signed else result(draw.type, 1 / 256, lowest)


@generates(Op.ADD, Op.SUB, types=(*NUMBERS, S16, I64))
def add(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    return [draw.data(first), draw.data(second, fixed=0.3), draw.activation()], [draw.result(6)]


@generates(Op.MUL, types=(*NUMBERS, S16, I64))
def multiply(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    return [draw.data(first), draw.tensor(second, fixed=0.3), draw.activation()], [draw.result(12)]


@generates(Op.DIV, types=(*FLOATS, I32))
@generates(Op.FLOOR_DIV, Op.FLOOR_MOD, types=(F32, I32))
def divide(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    divisors = draw.arrays.integers(1, 8, second) * draw.arrays.choice([1, draw.choice([1, -1])], second)
    if draw.style is Style.INVALID:
        divisors.flat[draw.randrange(divisors.size)] = 0
        inputs = [draw.tied(first), draw.given(divisors, draw.type)]
    elif draw.style is Style.EXTREME:  # exact multiples, which a multiplication by the reciprocal leaves just short
        divisors = draw.arrays.integers(2, 200, second) * np.sign(divisors)
        multiples = divisors * draw.arrays.integers(-3, 4, first)
        inputs = [draw.given(multiples, draw.type), draw.given(divisors, draw.type, fixed=0.6)]
    else:
        inputs = [draw.tied(first), draw.given(divisors, draw.type, fixed=0.6)]
    return [*inputs, draw.activation()] if draw.op is Op.DIV else inputs, [draw.result()]


@generates(Op.MAXIMUM, Op.MINIMUM, types=(*NUMBERS, I64))
def extreme(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    a = draw.data(first)
    if draw.newer():
        return [a, draw.data(second)], [draw.result()]
    return [a, draw.data(second, like=a, fixed=0.3)], [result_like(a)]


@generates(Op.PRELU, types=STANDARD)
@generates(Op.SQUARED_DIFFERENCE, types=(F32, I8))
def second_is_small(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    reach = 4 if draw.op is Op.PRELU else 20
    return [draw.tensor(first), draw.tensor(second, low=-1, high=1, fixed=0.6)], [draw.result(reach)]


@generates(Op.POW, types=FLOATS)
def power(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    if draw.flag():  # a negative base has whole powers
        return [draw.tensor(first), draw.given(draw.arrays.integers(1, 4, second), draw.type, fixed=0.5)], [
            draw.result()
        ]
    return [draw.tensor(first, low=0.5, high=2), draw.tensor(second, low=-2, high=2, fixed=0.5)], [draw.result()]


@generates(Op.EQUAL, Op.NOT_EQUAL, Op.GREATER, Op.GREATER_EQUAL, Op.LESS, Op.LESS_EQUAL, types=(*NUMBERS, I64, B8))
@generates(Op.LOGICAL_AND, Op.LOGICAL_OR, types=[B8])
def compare(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes()
    a = draw.tied(first)
    return [a, draw.tied(second, like=a, fixed=0.3)], [result(B8)]


@generates(Op.SELECT, types=(*NUMBERS, I64, B8))
def select(draw: Draw) -> Operands:
    first, second = draw.broadcast_shapes() if draw.newer() else [draw.shape()] * 2
    a = draw.data(first)
    return [draw.tensor(second, B8), a, draw.data(draw.choice([first, second]), like=a)], [result_like(a)]


@generates(Op.ABS, types=NUMBERS)
@generates(Op.NEG, types=(*FLOATS, I32))
@generates(Op.EXP, Op.SIN, Op.COS, types=FLOATS)
@generates(Op.HARD_SWISH, types=STANDARD)
@generates(Op.LOGICAL_NOT, types=[B8])
def unary(draw: Draw) -> Operands:
    return [draw.data(() if draw.newer() and draw.flag() else draw.shape())], [draw.result()]


@generates(Op.FLOOR, Op.CEIL, Op.ROUND, types=FLOATS)
def rounding(draw: Draw) -> Operands:
    return [draw.choice([draw.tied, draw.tied, draw.data])(draw.shape(2))], [draw.result()]


@generates(Op.LOG, Op.SQRT, types=FLOATS)
@generates(Op.RSQRT, types=STANDARD)
def of_positive_values(draw: Draw) -> Operands:
    return [draw.tensor(draw.shape(), low=0.25)], [draw.result(2)]


@generates(Op.RELU, Op.RELU1, Op.RELU6, Op.RELU_0_TO_1, types=(*STANDARD, S16))
def clamp(draw: Draw) -> Operands:
    reach = 8 if draw.op is Op.RELU6 else 2
    x = draw.tensor(draw.shape(2), low=-reach, high=reach)
    return [x], [draw.result(reach) if draw.newer() else result_like(x)]


@generates(Op.LOGISTIC, Op.TANH, types=(*STANDARD, S16))
def sigmoid(draw: Draw) -> Operands:
    reach = draw.choice([4, 4, 100]) if draw.type in FLOATS else 4  # the exponential of 100 overflows
    return [draw.tensor(draw.shape(), low=-reach, high=reach)], [unit_result(draw, signed=draw.op is Op.TANH)]


@generates(Op.ELU, types=FLOATS)
@generates(Op.LEAKY_RELU, types=(*STANDARD, S16))
def leaky(draw: Draw) -> Operands:
    return [draw.tensor(draw.shape()), draw.float_scalar(draw.choice([0.125, 0.3, 1.5]))], [draw.result()]


@generates(Op.GELU, types=[F32])
def gelu(draw: Draw) -> Operands:
    return [draw.tensor(draw.shape()), bool_scalar(draw.newer_forms)], [draw.result()]


@generates(Op.QUANTIZE, types=(U8, I8, S16))
def quantize(draw: Draw) -> Operands:
    source = draw.choice([F16, U8, I8]) if draw.newer() else F32
    return [draw.tensor(draw.shape(), source)], [draw.result(3)]


@generates(Op.DEQUANTIZE, types=(U8, I8, S8, S16))
def dequantize(draw: Draw) -> Operands:
    return [draw.tensor(draw.shape())], [result(F16 if draw.newer() else F32)]


@generates(Op.CAST, types=EVERY_TYPE)
def cast(draw: Draw) -> Operands:
    target = draw.choice(EVERY_TYPE if draw.newer_forms else (F32, F16, I32, U8))
    values = draw.arrays.uniform(0 if U8 in (draw.type, target) else -100, 100, draw.shape(2))
    values[draw.arrays.random(values.shape) < 0.25] = 0
    x = draw.given(values, draw.type, float(draw.type.is_quantized))
    return [x], [result(target, float(target.is_quantized))]

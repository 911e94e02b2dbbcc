"""Element-wise arithmetic, comparisons and logic."""

import math

from nnpydelegate.base.reasons import Cause, Trait
from nnpydelegate.nnapi import params
from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.levels import EXTENDED
from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.params import Activation
from nnpydelegate.nnapi.specs.call import OpCall, spec
from nnpydelegate.nnapi.specs.slots import (
    B8,
    BOOLS,
    DATA,
    FLOATS,
    I8,
    I32,
    I64,
    INT,
    MOVED_NUMBERS,
    NUMBERS,
    S16,
    STANDARD,
    U8,
    WITH_INT16,
    Slot,
    Types,
    extended,
)

INTEGERS = {I32: 30, I64: EXTENDED}


def _fused_binary(call: OpCall, types: Types) -> params.Fused:
    a, b, _ = call.takes(types, [DATA, DATA, INT])
    call.rank_up_to(4, a, b)
    call.gives(call.broadcast(a.shape, b.shape))
    activation = call.code(2, Activation, "fused activation")
    if a.type is I32 and activation is not Activation.NONE:
        call.needs_level(EXTENDED, Rule.VALUE, "of int32 with fused {}", activation.name.lower())
    return params.Fused(activation)


def _binary(call: OpCall, types: Types, output: Slot = DATA) -> None:
    a, b = call.takes(types, [DATA, DATA], outputs=[output])
    call.any_rank(a, b)
    call.gives(call.broadcast(a.shape, b.shape))


def unary(call: OpCall, types: Types, *settings: Slot, max_rank: float = math.inf) -> Operand:
    x = call.takes(types, [DATA, *settings])[0]
    call.rank_up_to(max_rank, x)
    call.gives(x.shape)
    return x


@spec(27, Op.ADD)
def add(call: OpCall) -> params.Fused:
    return _fused_binary(call, WITH_INT16 | INTEGERS)


@spec(28, Op.SUB)
def sub(call: OpCall) -> params.Fused:
    return _fused_binary(call, WITH_INT16 | INTEGERS | {U8: 29})


@spec(27, Op.MUL)
def mul(call: OpCall) -> params.Fused:
    fused = _fused_binary(call, WITH_INT16 | INTEGERS)
    (a, b, _), (y,) = call.inputs, call.outputs
    if y.type.is_quantized and not call.extended:
        check_output_scale(call, y, a.scale * b.scale)
    return fused


def check_output_scale(call: OpCall, output: Operand, product: float) -> None:
    if not output.scale > product:
        message = "needs an output scale above the product of its inputs' scales, {:g}, not {:g}"
        cause = Cause(Trait.SCALE, call.label(output), f"a scale above {product:g}")
        call.require(False, Rule.QUANTIZATION, message, product, output.scale, cause=cause)


@spec(28, Op.DIV)
def div(call: OpCall) -> params.Fused:
    return _fused_binary(call, FLOATS | INTEGERS)


@spec(EXTENDED, Op.FLOOR_DIV, Op.FLOOR_MOD)
def floor_div_and_mod(call: OpCall) -> None:
    _binary(call, FLOATS | INTEGERS)


@spec(29, Op.MAXIMUM, Op.MINIMUM)
@spec(EXTENDED, Op.SQUARED_DIFFERENCE)
def binary_on_numbers(call: OpCall) -> None:
    _binary(call, NUMBERS)


@spec(29, Op.POW)
def power(call: OpCall) -> None:
    _binary(call, FLOATS | extended(I32, I64))


@spec(29, Op.PRELU)
def prelu(call: OpCall) -> None:
    _binary(call, STANDARD)


@spec(29, Op.EQUAL, Op.NOT_EQUAL, Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL)
def comparison(call: OpCall) -> None:
    _binary(call, NUMBERS | {B8: 29}, BOOLS)


@spec(29, Op.LOGICAL_AND, Op.LOGICAL_OR)
def logical_binary(call: OpCall) -> None:
    _binary(call, {B8: 29})


@spec(29, Op.LOGICAL_NOT)
def logical_not(call: OpCall) -> None:
    unary(call, {B8: 29})


@spec(29, Op.SELECT)
def select(call: OpCall) -> None:
    condition, a, b = call.takes(MOVED_NUMBERS, [BOOLS, DATA, DATA])
    call.any_rank(condition, a, b)
    if not call.extended:
        call.has_shape(condition, *a.shape)
        call.has_shape(b, *a.shape)
    call.gives(call.broadcast(condition.shape, a.shape, b.shape))


@spec(27, Op.FLOOR)
def floor(call: OpCall) -> None:
    unary(call, FLOATS, max_rank=4)


@spec(29, Op.EXP, Op.LOG, Op.SIN, Op.SQRT)
@spec(EXTENDED, Op.CEIL, Op.COS, Op.ROUND)
def unary_on_floats(call: OpCall) -> None:
    unary(call, FLOATS)


@spec(29, Op.ABS)
def absolute(call: OpCall) -> None:
    unary(call, FLOATS | INTEGERS | extended(U8, I8, S16))


@spec(29, Op.NEG)
def neg(call: OpCall) -> None:
    unary(call, FLOATS | INTEGERS | {I32: 29})


@spec(29, Op.RSQRT)
def rsqrt(call: OpCall) -> None:
    unary(call, FLOATS | {U8: 1000007, I8: 1000007})

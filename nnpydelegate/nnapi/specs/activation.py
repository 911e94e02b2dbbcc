"""Activations and normalizations."""

from collections.abc import Sequence

from nnpydelegate.base.reasons import Cause, Trait
from nnpydelegate.nnapi import params
from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.levels import EXTENDED
from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.operand import OperandType
from nnpydelegate.nnapi.specs.arithmetic import unary
from nnpydelegate.nnapi.specs.call import OpCall, Since, spec
from nnpydelegate.nnapi.specs.slots import (
    BOOL,
    DATA,
    FLOAT,
    FLOATS,
    I8,
    INT,
    S16,
    STANDARD,
    U8,
    WITH_INT16,
    Slot,
    Types,
)

# The fixed (scale, zero point) of outputs that lie in [0, 1], and in [-1, 1].
UNIT_RANGE = {U8: (1 / 256, 0), I8: (1 / 256, -128), S16: (1 / 32768, 0)}
SIGNED_UNIT_RANGE = {U8: (1 / 128, 128), I8: (1 / 128, 0), S16: (1 / 32768, 0)}


def _fixed_output(call: OpCall, ranges: dict[OperandType, tuple[float, int]]) -> None:
    output = call.outputs[0]
    if output.type in ranges:
        call.quantized_as(output, *ranges[output.type])


def _along_axis(call: OpCall, types: Types, settings: Sequence[Slot], old_ranks: Sequence[int]) -> Operand:
    """Level 29 gave these operations an axis operand, and more ranks than `old_ranks`."""
    x = call.takes(types, [DATA, *settings], Since(29, [INT]))[0]
    call.rank_up_to(4, x)
    if 0 < len(x.shape) < 4 and len(x.shape) not in old_ranks:
        cause = Cause(Trait.RANK, call.label(x), " or ".join(map(str, old_ranks)))
        call.needs_level(29, Rule.RANK, "of rank {}", len(x.shape), cause=cause)
    call.gives(x.shape)
    return x


@spec(27, Op.RELU, Op.RELU1, Op.RELU6)
@spec(EXTENDED, Op.RELU_0_TO_1)
def relu(call: OpCall) -> None:
    x = unary(call, WITH_INT16, max_rank=4)
    if not call.extended:
        call.keeps_quantization(x)


@spec(27, Op.LOGISTIC)
def logistic(call: OpCall) -> None:
    unary(call, WITH_INT16, max_rank=4)
    _fixed_output(call, UNIT_RANGE)


@spec(27, Op.TANH)
def tanh(call: OpCall) -> None:
    unary(call, WITH_INT16 | {U8: 29}, max_rank=4)
    _fixed_output(call, SIGNED_UNIT_RANGE)


@spec(30, Op.HARD_SWISH)
def hard_swish(call: OpCall) -> None:
    unary(call, STANDARD)


@spec(30, Op.ELU)
def elu(call: OpCall) -> params.Alpha:
    unary(call, FLOATS, FLOAT)
    return params.Alpha(call.real(1))


@spec(EXTENDED, Op.LEAKY_RELU)
def leaky_relu(call: OpCall) -> params.Alpha:
    unary(call, WITH_INT16, FLOAT)
    return params.Alpha(call.real(1))


@spec(EXTENDED, Op.GELU)
def gelu(call: OpCall) -> params.Gelu:
    unary(call, STANDARD, BOOL)
    return params.Gelu(call.flag(1))


@spec(27, Op.SOFTMAX)
def softmax(call: OpCall) -> params.Softmax:
    x = _along_axis(call, WITH_INT16, [FLOAT], old_ranks=(2, 4))
    _fixed_output(call, UNIT_RANGE)
    return params.Softmax(call.positive(1, "a beta"), call.axis(2, len(x.shape)))


@spec(29, Op.LOG_SOFTMAX)
def log_softmax(call: OpCall) -> params.Softmax:
    x = unary(call, FLOATS, FLOAT, INT)
    return params.Softmax(call.positive(1, "a beta"), call.axis(2, len(x.shape)))


@spec(27, Op.L2_NORMALIZATION)
def l2_normalization(call: OpCall) -> params.Axis:
    x = _along_axis(call, STANDARD | {U8: 29}, [], old_ranks=(4,))
    _fixed_output(call, SIGNED_UNIT_RANGE)
    return params.Axis(call.axis(1, len(x.shape)))


@spec(27, Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response_normalization(call: OpCall) -> params.LocalResponse:
    x = _along_axis(call, FLOATS, [INT, FLOAT, FLOAT, FLOAT], old_ranks=(4,))
    radius = call.integer(1, "a radius", at_least=0)
    return params.LocalResponse(radius, call.real(2), call.real(3), call.real(4), call.axis(5, len(x.shape)))


@spec(29, Op.INSTANCE_NORMALIZATION)
def instance_normalization(call: OpCall) -> params.InstanceNorm:
    x = call.takes(FLOATS, [DATA, FLOAT, FLOAT, FLOAT, BOOL])[0]
    call.gives(call.shape(x, 4))
    return params.InstanceNorm(call.real(1), call.real(2), call.real(3), call.flag(4))

"""Reductions, scans and searches along axes."""

from nnpydelegate.nnapi import params
from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.levels import EXTENDED
from nnpydelegate.nnapi.specs.call import OpCall, spec
from nnpydelegate.nnapi.specs.slots import (
    B8,
    BOOL,
    DATA,
    FLOATS,
    I8,
    I32,
    I64,
    INDEXES,
    INT,
    INT32S,
    NUMBERS,
    S16,
    U8,
    VECTOR,
    WITH_INT16,
    Slot,
    Types,
    extended,
)


def _reduce(call: OpCall, types: Types, keep_dims_slot: Slot = BOOL, same_quantization: bool = False) -> params.Reduce:
    x = call.takes(types, [DATA, VECTOR, keep_dims_slot])[0]
    call.rank_up_to(4, x)
    if same_quantization:
        call.keeps_quantization(x)
    axes = tuple(sorted({call.wrap_axis(axis, len(x.shape)) for axis in call.vector(1)}))
    keep_dims = call.integer(2) > 0
    call.gives([1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keep_dims or axis not in axes])
    return params.Reduce(axes, keep_dims)


@spec(28, Op.MEAN)
def mean(call: OpCall) -> params.Reduce:
    return _reduce(call, WITH_INT16, INT, same_quantization=not call.extended)


@spec(29, Op.REDUCE_ALL, Op.REDUCE_ANY)
def reduce_all_and_any(call: OpCall) -> params.Reduce:
    return _reduce(call, {B8: 29})


@spec(29, Op.REDUCE_MAX, Op.REDUCE_MIN)
def reduce_max_and_min(call: OpCall) -> params.Reduce:
    return _reduce(call, WITH_INT16 | extended(I32, I64), same_quantization=True)


@spec(29, Op.REDUCE_PROD)
def reduce_prod(call: OpCall) -> params.Reduce:
    return _reduce(call, FLOATS | extended(I32, I64))


@spec(29, Op.REDUCE_SUM)
def reduce_sum(call: OpCall) -> params.Reduce:
    return _reduce(call, FLOATS | extended(I32, I64, U8, I8, S16))


@spec(29, Op.ARGMAX, Op.ARGMIN)
def argmax_and_argmin(call: OpCall) -> params.Axis:
    x, _ = call.takes(NUMBERS | extended(B8), [DATA, INT], outputs=[INDEXES])
    call.any_rank(x)
    axis = call.axis(1, len(x.shape))
    call.require(x.shape[axis], Rule.SHAPE, "cannot search the empty axis {} of {}", axis, list(x.shape))
    call.gives(x.shape[:axis] + x.shape[axis + 1 :])
    return params.Axis(axis)


@spec(29, Op.TOPK_V2)
def topk_v2(call: OpCall) -> None:
    x, _ = call.takes(NUMBERS, [DATA, INT], outputs=[DATA, INT32S])
    call.insist(x.shape, Rule.RANK, "takes rank 1 or more, not 0")
    call.keeps_quantization(x)
    k = call.integer(1, "a k", at_least=1)
    call.insist(k <= x.shape[-1], Rule.VALUE, "cannot take {} of {} values", k, x.shape[-1])
    call.gives((*x.shape[:-1], k), (*x.shape[:-1], k))


@spec(EXTENDED, Op.CUMSUM)
def cumsum(call: OpCall) -> params.Cumsum:
    x = call.takes(FLOATS | extended(I32, I64), [DATA, INT, BOOL, BOOL])[0]
    call.gives(x.shape)
    return params.Cumsum(call.axis(1, len(x.shape)), call.flag(2), call.flag(3))

"""Cases for reductions, searches and normalizations."""

import math

from nnpydelegate.nnapi import Op, Operand
from nnpydelegate.testing.cases.draw import (
    B8,
    F32,
    FLOATS,
    I32,
    I64,
    NUMBERS,
    S16,
    STANDARD,
    Draw,
    Operands,
    Style,
    bool_scalar,
    generates,
    int_scalar,
    int_tensor,
    result,
    result_like,
)
from nnpydelegate.testing.cases.elementwise import unit_result


def axes(draw: Draw, x: Operand) -> Operand:
    """Some may be negative, or repeated."""
    if draw.style is Style.EMPTY and draw.op in (Op.MEAN, Op.REDUCE_MAX, Op.REDUCE_MIN):
        return int_tensor([-1])  # not the empty axis: no values have no mean, and no largest
    return int_tensor([draw.axis(len(x.shape)) for _ in range(draw.randint(1, len(x.shape)))])


def with_optional_axis(draw: Draw) -> tuple[Operand, list[Operand]]:
    """The oldest form has rank 4 and works along the last axis."""
    if not draw.newer_forms and draw.style in (Style.PLAIN, Style.EXTREME):
        return draw.tensor((*(draw.randint(1, 3) for _ in range(3)), draw.choice([3, 8, 19]))), []
    x = draw.tensor(draw.shape())
    return x, [int_scalar(draw.axis(len(x.shape)))] if draw.newer_forms else []


@generates(Op.MEAN, types=(*STANDARD, S16))
def mean(draw: Draw) -> Operands:
    x = draw.tensor(draw.shape(2))
    return [x, axes(draw, x), int_scalar(draw.flag())], [draw.result(2) if draw.newer() else result_like(x)]


@generates(Op.REDUCE_MAX, Op.REDUCE_MIN, types=NUMBERS)
def reduce_extreme(draw: Draw) -> Operands:
    x = draw.data(draw.shape(2))
    return [x, axes(draw, x), bool_scalar(draw.flag())], [result_like(x)]


@generates(Op.REDUCE_SUM, types=NUMBERS)
@generates(Op.REDUCE_PROD, types=FLOATS)
def accumulate(draw: Draw) -> Operands:
    # Few values, because the order of a float sum is a backend's own choice.
    shape = tuple(draw.randint(1, 3) for _ in range(draw.randint(1, 4)))
    x = draw.tensor(shape, low=-1.5, high=1.5)
    return [x, axes(draw, x), bool_scalar(draw.flag())], [draw.result()]


@generates(Op.REDUCE_ALL, Op.REDUCE_ANY, types=[B8])
def reduce_booleans(draw: Draw) -> Operands:
    x = draw.given(draw.arrays.random(draw.shape(2)) < (0.9 if draw.op is Op.REDUCE_ALL else 0.1), B8)
    return [x, axes(draw, x), bool_scalar(draw.flag())], [result(B8)]


@generates(Op.ARGMAX, Op.ARGMIN, types=NUMBERS)
def arg_extreme(draw: Draw) -> Operands:
    x = draw.tied(draw.shape())
    return [x, int_scalar(draw.axis(len(x.shape)))], [result(I64 if draw.newer() else I32)]


@generates(Op.TOPK_V2, types=NUMBERS)
def top_k(draw: Draw) -> Operands:
    # No two values are equal: Android's documentation and its kernels disagree on the order of ties.
    rows, size = draw.randint(1, 3), draw.randint(2, 19)
    values = draw.arrays.permutation(rows * size).reshape(rows, size)
    x = draw.given(values, draw.type, *draw.quantization(draw.type, 4))
    return [x, int_scalar(draw.randint(1, size))], [result_like(x), result(I32)]


@generates(Op.CUMSUM, types=(F32, I32))
def cumsum(draw: Draw) -> Operands:
    x = draw.tensor(draw.shape())
    return [x, int_scalar(draw.axis(len(x.shape))), bool_scalar(draw.flag()), bool_scalar(draw.flag())], [draw.result()]


@generates(Op.SOFTMAX, types=(*STANDARD, S16))
def softmax(draw: Draw) -> Operands:
    x, axis = with_optional_axis(draw)
    # The largest beta overflows a float softmax that does not subtract the maximum first.
    beta = draw.choice([1.0, 1.0, 0.5, 32.0 if draw.type in FLOATS else 2.0])
    return [x, draw.float_scalar(beta), *axis], [unit_result(draw, signed=False)]


@generates(Op.LOG_SOFTMAX, types=FLOATS)
def log_softmax(draw: Draw) -> Operands:
    x = draw.tensor(draw.shape())
    return [x, draw.float_scalar(draw.choice([1.0, 0.5, 2.0])), int_scalar(draw.axis(len(x.shape)))], [draw.result()]


@generates(Op.L2_NORMALIZATION, types=STANDARD)
def l2_normalization(draw: Draw) -> Operands:
    x, axis = with_optional_axis(draw)
    return [x, *axis], [unit_result(draw, signed=True)]


@generates(Op.LOCAL_RESPONSE_NORMALIZATION, types=FLOATS)
def local_response_normalization(draw: Draw) -> Operands:
    x, axis = with_optional_axis(draw)
    settings = map(draw.float_scalar, (draw.choice([1.0, 2.5]), draw.choice([0.125, 1.0]), draw.choice([0.5, 0.75])))
    return [x, int_scalar(draw.randint(0, 4)), *settings, *axis], [draw.result()]


@generates(Op.INSTANCE_NORMALIZATION, types=FLOATS)
def instance_normalization(draw: Draw) -> Operands:
    nchw = draw.flag()
    x = draw.image(draw.randint(1, 2), 3, 4, draw.randint(1, 5), nchw)
    return [x, *map(draw.float_scalar, (1.5, -0.25, math.ldexp(1, -6))), bool_scalar(nchw)], [draw.result()]


@generates(Op.RANDOM_MULTINOMIAL, types=FLOATS)
def multinomial(draw: Draw) -> Operands:
    logits = draw.tensor((1, draw.randint(3, 6)), low=-2, high=2)
    return [logits, int_scalar(8192), int_tensor([draw.randint(1, 99), 7])], [result(I32)]


@generates(Op.LSH_PROJECTION, types=(F32, I32))
def lsh_projection(draw: Draw) -> Operands:
    rows = draw.randint(2, 5)
    seeds, weights = draw.tensor((3, 4), F32, fixed=0.5), draw.tensor((rows,), F32)
    return [seeds, draw.tensor((rows, 2)), weights, int_scalar(3 if draw.newer() else draw.randint(1, 2))], [
        result(I32)
    ]

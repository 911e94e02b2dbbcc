"""Finds the operations that meet only finite numbers while a model's inputs are moderate.

The runtimes' fastest kernels lose NaNs, and the forms that keep them cannot be fused into a convolution. So a model
is translated on the assumption that its inputs are moderate, and once more if a call ever breaks that assumption.
"""

import math

import numpy as np

from nnpydelegate.nnapi import Activation, Array, Model, Op, Operand, Operation

MODERATE = 2.0**20
# Sizes are estimated from the largest factors alone, so this leaves room for sums before float32 overflows at 2**128.
LARGEST_ESTIMATE = 2.0**90

UNBOUNDED = {
    *(Op.CAST, Op.DIV, Op.EXP, Op.FLOOR_DIV, Op.LOCAL_RESPONSE_NORMALIZATION),
    *(Op.LOG, Op.POW, Op.REDUCE_PROD, Op.RSQRT, Op.SQRT),
}
PRODUCTS = {
    *(Op.BATCH_MATMUL, Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED),
    *(Op.GROUPED_CONV_2D, Op.MUL, Op.PRELU, Op.TRANSPOSE_CONV_2D),
}
SQUARES = {Op.L2_NORMALIZATION, Op.L2_POOL_2D, Op.SQUARED_DIFFERENCE}
BOUNDED = {Op.COS, Op.LOGISTIC, Op.RELU1, Op.RELU6, Op.RELU_0_TO_1, Op.SIN, Op.SOFTMAX, Op.TANH}
BOUND = 6.0


def is_moderate(array: Array) -> bool:
    return bool(float(array.min()) > -MODERATE and float(array.max()) < MODERATE)


def finite_operations(model: Model) -> dict[Operation, frozenset[Operand]]:
    """Each such operation, with the float inputs of the model that it depends on."""
    sizes = dict.fromkeys(model.inputs, MODERATE)
    sources = {x: frozenset([x]) for x in model.inputs if x.dtype.kind == "f"}
    finite = {}
    for op in model.operations:
        floats = [x for x in op.inputs if x.dtype.kind == "f" and not x.omitted]
        size = _estimate(op, [sizes[x] if x in sizes else _largest(x) for x in floats]) if floats else MODERATE
        depends_on = frozenset().union(*(sources.get(x, ()) for x in floats))
        if size < LARGEST_ESTIMATE:
            finite[op] = depends_on
            if op.type in BOUNDED or getattr(op.params, "activation", None) in (Activation.RELU1, Activation.RELU6):
                size = BOUND
        for output in op.outputs:
            sizes[output], sources[output] = size, depends_on
    return finite


def _estimate(op: Operation, sizes: list[float]) -> float:
    if op.type in UNBOUNDED or not all(size < LARGEST_ESTIMATE for size in sizes):
        return math.inf
    if op.type in PRODUCTS:
        return max(math.prod(max(size, 1) for size in sizes[:2]), *sizes)
    return max(sizes) ** (2 if op.type in SQUARES else 1)


def _largest(constant: Operand) -> float:
    """Of weights that are stored smaller, a bound that needs no decoding."""
    if constant.blocks:
        return 8 * float(np.abs(constant.blocks.scales).max())
    if stored := constant.stored:
        return 255 * float(np.max(stored.scale if stored.channel_scales is None else stored.channel_scales))
    values = (constant.halves or constant).value
    assert values is not None
    return float(np.maximum(values.max(initial=0), -values.min(initial=0)))

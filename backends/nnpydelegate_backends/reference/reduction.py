"""Reductions, scans and searches along axes."""

import math
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, fixed_point
from nnpydelegate.nnapi.quantization import quantize_multiplier
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.values import centered, on_reals, storer


def _reducer(op: Operation, combine: np.ufunc, **arguments: Any) -> Kernel:
    return lambda x: combine.reduce(x, op.params.axes, keepdims=op.params.keep_dims, **arguments)


def _accumulator(op: Operation) -> type:
    return np.float64 if op.inputs[0].dtype.kind == "f" else np.int64


def _overflowing(total: Array) -> Array:
    """A sum that float32 cannot hold is infinite, even if the mean would fit."""
    return np.where(np.abs(total) > np.finfo(np.float32).max, total * np.inf, total)


@kernel(Op.MEAN, Op.REDUCE_SUM)
def mean_and_sum(op: Operation) -> Kernel:
    source, (output,) = op.inputs[0], op.outputs
    total = _reducer(op, np.add, dtype=_accumulator(op))
    count = math.prod(source.shape[axis] for axis in op.params.axes) if op.type is Op.MEAN else 1
    if not output.type.is_quantized:
        return total if count == 1 else lambda x: _overflowing(total(x)) / count
    multiplier, shift = quantize_multiplier(source.scale / output.scale)
    if count > 1:  # the division goes into the multiplier, keeping as many of its bits as there is room for
        extra = min(count.bit_length() - 1, 32, 31 + shift)
        multiplier, shift = (multiplier << extra) // count, shift - extra
    store = storer(output)
    return lambda x: store(fixed_point.scale_by(total(centered(x, source)), multiplier, shift))


@kernel(Op.REDUCE_PROD)
def reduce_prod(op: Operation) -> Kernel:
    return _reducer(op, np.multiply, dtype=_accumulator(op))


@kernel(Op.REDUCE_MAX, Op.REDUCE_MIN)
def reduce_max_and_min(op: Operation) -> Kernel:
    dtype = op.inputs[0].dtype
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if op.type is Op.REDUCE_MAX:
        return _reducer(op, np.maximum, initial=lowest)
    return _reducer(op, np.minimum, initial=highest)


@kernel(Op.REDUCE_ALL, Op.REDUCE_ANY)
def reduce_all_and_any(op: Operation) -> Kernel:
    return _reducer(op, np.logical_and if op.type is Op.REDUCE_ALL else np.logical_or)


@kernel(Op.ARGMAX, Op.ARGMIN)
def argmax_and_argmin(op: Operation) -> Kernel:
    """TFLite passes over a NaN, where NumPy would choose it."""
    best, axis = np.fmax if op.type is Op.ARGMAX else np.fmin, op.params.axis
    return lambda x: np.argmax(x == best.reduce(x, axis, keepdims=True), axis)


@kernel(Op.TOPK_V2)
def topk_v2(op: Operation) -> Kernel:
    """Of equal values the earlier comes first, as in TFLite."""
    k = op.outputs[0].shape[-1]

    def run(x: Array) -> tuple[Array, Array]:
        order = np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[..., :k]
        return np.take_along_axis(x, order, -1), order

    return run


@kernel(Op.CUMSUM)
def cumsum(op: Operation) -> Kernel:
    axis, direction = op.params.axis, -1 if op.params.reverse else 1

    def run(x: Array) -> Array:
        terms = np.moveaxis(x, axis, 0)[::direction]
        if op.params.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(terms.cumsum(0)[::direction], 0, axis)

    return on_reals(op, run)

"""Element-wise arithmetic, comparisons and logic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, ResultCode
from nnpydelegate.nnapi.errors import require
from nnpydelegate.nnapi.fixed_point import rescaler
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.values import centered, on_reals, storer

UFUNCS: dict[Any, Kernel] = {
    Op.CEIL: np.ceil,
    Op.COS: np.cos,
    Op.EQUAL: np.equal,
    Op.EXP: np.exp,
    Op.FLOOR: np.floor,
    Op.GREATER: np.greater,
    Op.GREATER_EQUAL: np.greater_equal,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.LOG: np.log,
    Op.LOGICAL_AND: np.logical_and,
    Op.LOGICAL_NOT: np.logical_not,
    Op.LOGICAL_OR: np.logical_or,
    Op.MAXIMUM: lambda a, b: np.where(a > b, a, b),  # as in TFLite, b wins if either is NaN
    Op.MINIMUM: lambda a, b: np.where(a < b, a, b),
    Op.NEG: np.negative,
    Op.NOT_EQUAL: np.not_equal,
    Op.POW: np.power,
    Op.ROUND: np.rint,
    Op.SELECT: np.where,
    Op.SIN: np.sin,
    Op.SQRT: np.sqrt,
}


@kernel(*UFUNCS)
def elementwise(op: Operation) -> Kernel:
    return on_reals(op, UFUNCS[op.type])


def _on_common_scale(op: Operation, headroom: int) -> tuple[Callable[[Array, Array], tuple[Array, Array]], float]:
    """A function that brings both inputs to one scale, `headroom` bits finer than theirs, and that scale."""
    first, second = op.inputs[:2]
    scale = 2 * max(first.scale, second.scale)
    rescale_first, rescale_second = rescaler(first.scale / scale), rescaler(second.scale / scale)

    def align(a: Array, b: Array) -> tuple[Array, Array]:
        return rescale_first(centered(a, first) << headroom), rescale_second(centered(b, second) << headroom)

    return align, scale / 2**headroom


@kernel(Op.ADD, Op.SUB)
def add_and_sub(op: Operation) -> Kernel:
    (output,), combine = op.outputs, np.add if op.type is Op.ADD else np.subtract
    store = storer(output, op.params.activation)
    if not output.type.is_quantized:
        return lambda a, b: store(combine(a, b))
    align, scale = _on_common_scale(op, headroom=20 if output.dtype.itemsize == 1 else 15)
    rescale = rescaler(scale / output.scale)
    return lambda a, b: store(rescale(combine(*align(a, b))))


@kernel(Op.MUL)
def mul(op: Operation) -> Kernel:
    (first, second, _), (output,) = op.inputs, op.outputs
    store = storer(output, op.params.activation)
    if not output.type.is_quantized:
        return lambda a, b: store(a * b)
    rescale = rescaler(first.scale * second.scale / output.scale)
    return lambda a, b: store(rescale(centered(a, first) * centered(b, second)))


@kernel(Op.DIV)
def div(op: Operation) -> Kernel:
    store = storer(op.outputs[0], op.params.activation)
    return lambda a, b: store(a / b if a.dtype.kind == "f" else a // b)


@kernel(Op.FLOOR_DIV, Op.FLOOR_MOD)
def floor_div_and_mod(op: Operation) -> Kernel:
    def run(a: Array, b: Array) -> Any:
        is_float = a.dtype.kind == "f"
        gives_nan = is_float and op.type is Op.FLOOR_MOD  # TFLite refuses every other division by 0 here
        require(gives_nan or b.all(), f"{op.type.name} divides by 0", ResultCode.OP_FAILED)
        if op.type is Op.FLOOR_MOD:
            return a % b
        return np.floor(a / b) if is_float else a // b

    return run


@kernel(Op.SQUARED_DIFFERENCE)
def squared_difference(op: Operation) -> Kernel:
    (output,) = op.outputs
    if not output.type.is_quantized:
        return on_reals(op, lambda a, b: np.square(a - b))
    align, scale = _on_common_scale(op, headroom=7 if output.dtype.itemsize == 1 else 0)
    rescale, store = rescaler(scale * scale / output.scale), storer(output)
    return lambda a, b: store(rescale(np.square(np.subtract(*align(a, b)))))


@kernel(Op.ABS)
def absolute(op: Operation) -> Kernel:
    (source,), (output,) = op.inputs, op.outputs
    if not output.type.is_quantized:
        return np.abs
    rescale, store = rescaler(source.scale / output.scale), storer(output)
    return lambda x: store(rescale(np.abs(centered(x, source))))


@kernel(Op.RSQRT)
def rsqrt(op: Operation) -> Kernel:
    return on_reals(op, lambda x: 1 / np.sqrt(x))

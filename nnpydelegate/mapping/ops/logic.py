"""Comparisons, boolean operators and selection."""

import math

import numpy as np

from nnpydelegate.base.reasons import Cause, Reason, Trait
from nnpydelegate.mapping.builder import Builder
from nnpydelegate.mapping.operands import is_quantized
from nnpydelegate.mapping.ops import tables
from nnpydelegate.mapping.ops.common import INT32, require_same_quantization
from nnpydelegate.mapping.registry import maps
from nnpydelegate.nnapi import EXTENDED, Array, Op, Operand
from nnpydelegate.tflite.graph import Node


@maps("EQUAL", max_version=5, android_version=2)
@maps("GREATER", max_version=3, android_version=2)
@maps("GREATER_EQUAL", max_version=3, android_version=2)
@maps("LESS", max_version=3, android_version=2)
@maps("LESS_EQUAL", max_version=2)
@maps("NOT_EQUAL", max_version=4, android_version=2)
def comparison(b: Builder, node: Node) -> None:
    x, y = b.input(0), b.input(1)
    if is_quantized(b.tensor(0)) and x.type is y.type:
        if x.dtype.itemsize > 1 or not all(0 < operand.scale < 1 for operand in (x, y)):
            b.refuse(Reason.QUANTIZATION, "only 8-bit values with scales below 1 can be compared")
        # NNAPI compares real values. Where TFLite's coarser keys would give another order, look the keys up.
        key_order = np.sign(np.subtract.outer(_keys(x), _keys(y)))
        if not np.array_equal(key_order, np.sign(np.subtract.outer(_reals(x), _reals(y)))):
            x, y = (b.apply(Op.GATHER, [_keys(each), 0, tables.positions_of(b, each)], INT32) for each in (x, y))
    b.emit(Op[node.op], [x, y], [b.output(0)])


def _reals(x: Operand) -> Array:
    return tables.all_steps(x).astype(np.float32) * np.float32(x.scale)


def _keys(x: Operand) -> Array:
    """What TFLite compares in place of each stored value: the real value in 256ths."""
    return tables.rescaled(tables.all_steps(x) * 256, x.scale)


@maps("LOGICAL_AND", max_version=1)
@maps("LOGICAL_OR", max_version=1)
def logical_and_or(b: Builder, node: Node) -> None:
    b.emit(Op[node.op], [b.input(0), b.input(1)], [b.output(0)])


@maps("LOGICAL_NOT", max_version=1)
def logical_not(b: Builder, node: Node) -> None:
    b.emit(Op.LOGICAL_NOT, [b.input(0)], [b.output(0)])


@maps("SELECT", max_version=4, android_version=2)
@maps("SELECT_V2", level=EXTENDED, max_version=2)
def select(b: Builder, node: Node) -> None:
    condition, x, y = b.input(0), b.input(1), b.input(2)
    require_same_quantization(b, [x, y, b.output(0)])
    message = f"the condition must have the values' shape {list(x.shape)}, not {list(condition.shape)}"
    cause = Cause(Trait.OPTION, "broadcasting its condition")
    b.require(condition.shape == x.shape, Reason.OPERAND_VALUE, message, until=EXTENDED, cause=cause)
    if node.op == "SELECT" and b.is_extended and len(condition.shape) == 1 < len(x.shape):
        # The older op lines a vector up with the first axis, not the last.
        condition = b.apply(Op.RESHAPE, [condition, [-1] + [1] * (len(x.shape) - 1)])
    stored, shapes = node.outputs[0].shape, [b.shape(index) for index in range(3)]
    if all(math.prod(shape) == 1 for shape in (stored, *shapes)) and stored != max(shapes, key=len):
        # Among single elements of any ranks, TFLite keeps the output's stored shape.
        b.emit(Op.RESHAPE, [b.apply(Op.SELECT, [condition, x, y], x), stored], [b.output(0)])
    else:
        b.emit(Op.SELECT, [condition, x, y], [b.output(0)])

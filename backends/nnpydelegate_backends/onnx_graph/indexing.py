"""Operations that take indexes."""

import math
from dataclasses import replace

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Array, Int4Blocks, Op, Operand, Operation, Shape
from nnpydelegate.nnapi.operand import unpack_int4
from nnpydelegate_backends.onnx_graph.table import translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter

EVERY_BYTE = np.arange(256, dtype=np.uint8)


@translates(Op.GATHER)
def gather(graph: GraphWriter, op: Operation) -> None:
    x, _, indexes = op.inputs[:3]
    axis, batch_dims = op.params.axis, op.params.batch_dims
    picks = _read_indexes(graph, indexes, x.shape[axis])
    outer = math.prod(x.shape[:axis])
    if batch_dims:  # every slice before the axis becomes a run of rows in one table
        batches = math.prod(x.shape[:batch_dims])
        firsts = (np.arange(outer, dtype=np.int32) * x.shape[axis]).reshape(batches, -1, 1)
        picks, outer = graph.add("Add", graph.add("Reshape", picks, [batches, 1, -1]), firsts), 1
    _pick(graph, x, outer, math.prod(x.shape[axis + 1 :]), picks, op.outputs[0])


@translates(Op.EMBEDDING_LOOKUP)
def embedding_lookup(graph: GraphWriter, op: Operation) -> None:
    indexes, table = op.inputs
    _pick(graph, table, 1, math.prod(table.shape[1:]), _read_indexes(graph, indexes, table.shape[0]), op.outputs[0])


@translates(Op.GATHER_ND)
def gather_nd(graph: GraphWriter, op: Operation) -> None:
    x, indexes = op.inputs
    depth = indexes.shape[-1]
    require(depth, "empty tensors are not translated")
    rows = _offsets(graph, _read_indexes(graph, indexes, x.shape[:depth]), x.shape[:depth], range(depth))
    _pick(graph, x, 1, math.prod(x.shape[depth:]), rows, op.outputs[0])


@translates(Op.DYNAMIC_UPDATE_SLICE)
def dynamic_update_slice(graph: GraphWriter, op: Operation) -> None:
    (x, update, starts), (output,) = op.inputs, op.outputs
    require(0 not in update.shape, "empty tensors are not translated")
    axes = [axis for axis, (whole, part) in enumerate(zip(x.shape, update.shape)) if part < whole]
    if not axes:
        graph.write(output, graph.read(update))
        return
    latest = np.subtract(x.shape, update.shape).astype(starts.dtype)
    corner = graph.cast(graph.add("Min", graph.add("Max", graph.read(starts), latest * 0), latest), np.int32)
    places = np.ravel_multi_index(tuple(np.indices(update.shape)), x.shape).astype(np.int32).ravel()
    whole, part = (graph.add("Reshape", graph.read(operand), [-1]) for operand in (x, update))
    result = graph.add("ScatterElements", whole, graph.add("Add", _offsets(graph, corner, x.shape, axes), places), part)
    graph.write(output, graph.add("Reshape", result, x.shape))


@translates(Op.ONE_HOT)
def one_hot(graph: GraphWriter, op: Operation) -> None:
    """A comparison, because ONNX's OneHot counts negative indexes from the back where TFLite sets nothing."""
    indexes, _, on, off = op.inputs[:4]
    (output,), axis = op.outputs, op.params.axis
    require(output.dtype != np.bool_, "booleans are not selected")
    classes = np.arange(op.params.depth, dtype=np.int32).reshape(-1, *[1] * (len(output.shape) - axis - 1))
    narrow = graph.cast(graph.read(indexes), np.int32)  # TFLite too looks only at the low 32 bits
    column = graph.add("Reshape", narrow, (*output.shape[:axis], 1, *output.shape[axis + 1 :]))
    values = [graph.add("Reshape", graph.read(value), [1]) for value in (on, off)]
    graph.write(output, graph.add("Where", graph.add("Equal", column, classes), *values))


def _read_indexes(graph: GraphWriter, indexes: Operand, extents: int | Shape) -> str:
    """In int32, and all within their axes."""
    require(not indexes.type.is_quantized, "indexes must be int32 or int64")
    require(np.min(extents) > 0, "empty tensors are not translated")
    if indexes.value is None:
        return graph.cast(graph.read_indexes(indexes, np.array(extents)), np.int32)
    require(((indexes.value >= 0) & (indexes.value < extents)).all(), "an index is out of range")
    return graph.name_of(indexes.value.astype(np.int32))


def _offsets(graph: GraphWriter, coordinates: str, shape: Shape, axes: range | list[int]) -> str:
    """The flat place in `shape` of each row of coordinates. Only those of `axes` may be other than 0."""
    rows = graph.add("Reshape", coordinates, [-1, len(shape)])
    total = ""
    for axis in axes:
        column = graph.add("Gather", rows, np.array(axis, np.int32), axis=1)
        term = graph.add("Mul", column, np.array(math.prod(shape[axis + 1 :]), np.int32))
        total = graph.add("Add", total, term) if total else term
    return total


def _pick(graph: GraphWriter, x: Operand, outer: int, inner: int, picks: str, output: Operand) -> None:
    """Gather along the middle axis of `x`, seen as [outer, -1, inner]. A table of weights stays as it is stored."""
    picks, shape = graph.add("Reshape", picks, [-1]), (outer, -1, inner)
    if x.blocks and outer == 1 and inner == x.blocks.nibbles.shape[1] * 2:
        result = _pick_int4_rows(graph, x.blocks, picks)
    elif x.is_constant and x.type.is_quantized and x.dtype.itemsize == 1 and x.channel_scales is None:
        assert x.value is not None
        reals = replace(x, shape=EVERY_BYTE.shape, plain=EVERY_BYTE.view(x.dtype)).decoded
        result = _look_up(graph, reals, graph.add("Gather", x.value.view(np.uint8).reshape(shape), picks, axis=1))
    else:
        result = graph.add("Gather", graph.add("Reshape", graph.read(x), shape), picks, axis=1)
    graph.write(output, graph.add("Reshape", result, output.shape))


def _pick_int4_rows(graph: GraphWriter, table: Int4Blocks, picks: str) -> str:
    pairs = unpack_int4(EVERY_BYTE).astype(np.float32).reshape(-1, 2)
    steps = graph.add("Reshape", _look_up(graph, pairs, graph.add("Gather", table.nibbles, picks)), [-1, table.size])
    scales = graph.add("Reshape", graph.add("Gather", table.scales.astype(np.float32), picks), [-1, 1])
    return graph.add("Mul", steps, scales)


def _look_up(graph: GraphWriter, meanings: Array, stored_bytes: str) -> str:
    return graph.add("Gather", meanings, graph.cast(stored_bytes, np.int32))

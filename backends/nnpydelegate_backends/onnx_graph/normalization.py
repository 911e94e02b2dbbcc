"""Softmax and the normalizations."""

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Op, Operation
from nnpydelegate_backends.onnx_graph.table import is_int16, translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter, Order, natural

SMALLEST_NORM = 1e-6  # as in TFLite, which so maps a slice of zeros to zeros


@translates(Op.SOFTMAX, Op.LOG_SOFTMAX)
def softmax(graph: GraphWriter, op: Operation) -> None:
    x, params = op.inputs[0], op.params
    require(not is_int16(x), "TFLite's int16 table is several steps from the function itself")
    order = _with_axis_last(graph, op)
    logits = graph.read(x, order)
    if params.beta != 1:
        logits = graph.add("Mul", logits, float(params.beta))
    name = "Softmax" if op.type is Op.SOFTMAX else "LogSoftmax"
    result = graph.add(name, logits, axis=len(order) - 1)
    if name in graph.drops_nan and graph.may_meet_non_finite():
        # One NaN must spoil its whole row. Some runtimes leave the others be, and some turn the row into zeros.
        total = graph.add("ReduceSum", result, [len(order) - 1])
        result = graph.add("Div", result, total) if op.type is Op.SOFTMAX else graph.unless_nan(total, result)
    graph.write(op.outputs[0], result, order)


@translates(Op.L2_NORMALIZATION)
def l2_normalization(graph: GraphWriter, op: Operation) -> None:
    order = graph.order_of(op.inputs[0])
    x = graph.read(op.inputs[0], order)
    squares = graph.add("ReduceSum", graph.add("Mul", x, x), [order.index(op.params.axis)])
    # A quantized slice is all zeros or at least one step long. Anything between is a runtime's rounding error.
    smallest = op.inputs[0].scale / 2 or SMALLEST_NORM
    graph.write(op.outputs[0], graph.add("Div", x, graph.apply("Max", graph.add("Sqrt", squares), smallest)), order)


@translates(Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response_normalization(graph: GraphWriter, op: Operation) -> None:
    """ONNX's LRN is limited to the channels of an image, so the window is summed by a convolution."""
    params, shape, order = op.params, op.inputs[0].shape, _with_axis_last(graph, op)
    x, depth = graph.read(op.inputs[0], order), shape[params.axis]
    radius = min(params.radius, depth - 1)
    squares = graph.add("Reshape", graph.add("Mul", x, x), [-1, 1, 1, depth])
    sums = graph.add("Conv", squares, np.ones((1, 1, 1, 2 * radius + 1), np.float32), pads=[0, radius, 0, radius])
    base = graph.add("Add", graph.add("Mul", sums, float(params.alpha)), float(params.bias))
    divisor = graph.add("Reshape", graph.add("Pow", base, float(params.beta)), [shape[axis] for axis in order])
    graph.write(op.outputs[0], graph.add("Div", x, divisor), order)


def _with_axis_last(graph: GraphWriter, op: Operation) -> Order:
    order, axis = graph.order_of(op.inputs[0]), op.params.axis
    return order if order[-1] == axis else (*(other for other in natural(op.inputs[0]) if other != axis), axis)

"""Pools."""

import math

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Op, Operation
from nnpydelegate_backends.onnx_graph.convolution import onnx_pads
from nnpydelegate_backends.onnx_graph.table import translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter, channels_first


@translates(Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D, Op.L2_POOL_2D)
def pool(graph: GraphWriter, op: Operation) -> None:
    params, order = op.params, channels_first(op.params.nchw)
    pads = onnx_pads(params.padding)
    require(all(pad < size for pad, size in zip(pads, params.window * 2)), "ONNX needs padding below the window's size")
    window = {"kernel_shape": params.window, "strides": params.strides, "pads": pads}
    x = graph.read(op.inputs[0], order)
    if op.type is Op.L2_POOL_2D:
        result = graph.add("Sqrt", graph.add("AveragePool", graph.add("Mul", x, x), **window))
    elif op.type is Op.MAX_POOL_2D:
        result = graph.add("MaxPool", graph.without_nan(x, -math.inf), **window)
    else:
        result = graph.add("AveragePool", x, **window)
    graph.write(op.outputs[0], result, order, params.activation)

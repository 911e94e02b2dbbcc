"""Convolutions and matrix products."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Array, Int4Blocks, Op, Operand, OperandType, Operation
from nnpydelegate.nnapi.params import Padding
from nnpydelegate_backends.onnx_graph.nodes import MICROSOFT
from nnpydelegate_backends.onnx_graph.quantization import scales_of
from nnpydelegate_backends.onnx_graph.table import is_real, translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter, Order, channels_first, natural

OUTPUTS_FIRST = (0, 3, 1, 2)  # OHWI to OIHW
LAST_AXIS_FIRST = (3, 0, 1, 2)  # a depthwise 1HWO to O1HW, and OHWI to IOHW
BEYOND_ANY_SUM = 2.0**63
INT4_BLOCK_SIZES = (16, 32, 64, 128, 256)


def onnx_pads(padding: Padding) -> list[int]:
    return [padding.top, padding.left, padding.bottom, padding.right]


@translates(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D)
def convolution(graph: GraphWriter, op: Operation) -> None:
    params, order = op.params, channels_first(op.params.nchw)
    convolve = partial(
        graph.add,
        "Conv",
        kernel_shape=op.inputs[1].shape[1:3],
        pads=onnx_pads(params.padding),
        strides=params.strides,
        dilations=params.dilations,
        group=params.groups,
    )
    _weigh(graph, op, convolve, order, LAST_AXIS_FIRST if op.type is Op.DEPTHWISE_CONV_2D else OUTPUTS_FIRST)


@translates(Op.TRANSPOSE_CONV_2D)
def transpose_convolution(graph: GraphWriter, op: Operation) -> None:
    params = op.params
    extension = [max(0, -params.padding.bottom), max(0, -params.padding.right)]
    require(
        all(extra < stride for extra, stride in zip(extension, params.strides)),
        "ONNX extends the output by less than one stride",
    )
    convolve = partial(
        graph.add,
        "ConvTranspose",
        kernel_shape=op.inputs[1].shape[1:3],
        pads=[max(0, pad) for pad in onnx_pads(params.padding)],
        output_padding=extension,
        strides=params.strides,
    )
    _weigh(graph, op, convolve, channels_first(params.nchw), LAST_AXIS_FIRST)


@translates(Op.FULLY_CONNECTED)
def fully_connected(graph: GraphWriter, op: Operation) -> None:
    shape = (op.outputs[0].shape[0], op.inputs[1].shape[1])
    if (blocks := op.inputs[1].blocks) and graph.packs_int4 and blocks.size in INT4_BLOCK_SIZES:
        product = _times_int4(graph, graph.add("Reshape", graph.read(op.inputs[0]), shape), blocks)
        graph.write(op.outputs[0], graph.add("Add", product, graph.read(op.inputs[2])), None, op.params.activation)
        return

    def multiply(x: str, weights: str, bias: str) -> str:
        rows = x if op.inputs[0].shape == shape else graph.add("Reshape", x, shape)
        return graph.add("Gemm", rows, weights, bias, transB=1)

    _weigh(graph, op, multiply, None, (0, 1))


@translates(Op.BATCH_MATMUL)
def batch_matmul(graph: GraphWriter, op: Operation) -> None:
    require(is_real(op.inputs[0]) and is_real(op.outputs[0]), "integer matrices are not translated")
    factors = []
    for operand, adjoint in zip(op.inputs, (op.params.adjoint_a, op.params.adjoint_b)):
        *batch, rows, columns = natural(operand)
        factors.append(graph.read(operand, (*batch, columns, rows) if adjoint else None))
    graph.write(op.outputs[0], graph.add("MatMul", *factors))


def _times_int4(graph: GraphWriter, rows: str, weights: Int4Blocks) -> str:
    units, count = weights.scales.shape
    unsigned = (weights.nibbles ^ np.uint8(0x88)).reshape(units, count, -1)  # each weight plus 8
    attributes = {"K": count * weights.size, "N": units, "bits": 4, "block_size": weights.size}
    scales = weights.scales.astype(np.float32).ravel()
    return graph.add("MatMulNBits", rows, unsigned, scales, domain=MICROSOFT, **attributes)


def _weigh(
    graph: GraphWriter, op: Operation, layer: Callable[[str, str, str], str], order: Order | None, weights_order: Order
) -> None:
    """Translate an operation on an input, weights and a bias, whose result has its channels on axis 1."""
    (x, weights, bias), (output,) = op.inputs[:3], op.outputs
    data, scales = graph.read(x, order), np.asarray(scales_of(x) * scales_of(weights))
    if not x.type.is_quantized:
        result = layer(data, graph.read(weights, weights_order), graph.read(bias))
    elif weights.value is None or bias.value is None:
        real_bias = graph.add("Mul", graph.cast(graph.read(bias), np.float32), scales)
        result = layer(data, graph.read(weights, weights_order), real_bias)
    elif graph.quantizer.is_native(x) and not graph.fenced:
        real_bias = graph.add("DequantizeLinear", bias.value, scales, np.zeros(scales.shape, np.int32), axis=0)
        result = layer(data, graph.read(_signed(weights, weights.value), weights_order), real_bias)
    else:
        # Sums of whole numbers are exact in float32 up to 2**24, so this gives what an integer kernel would.
        whole_weights = graph.name_of(weights.value.transpose(weights_order).astype(np.float32) - weights.zero_point)
        sums = layer(graph.quantizer.steps(data, x), whole_weights, graph.name_of(bias.value.astype(np.float32)))
        sums = graph.add("Clip", sums, -BEYOND_ANY_SUM, BEYOND_ANY_SUM)  # or the next factor is folded into the weights
        factors = (scales / np.float32(output.scale)).reshape(-1, *[1] * (len(output.shape) - 2))
        result = graph.quantizer.from_steps(graph.add("Mul", sums, factors), output)
    graph.write(output, result, order, op.params.activation)


def _signed(weights: Operand, value: Array) -> Operand:
    """The same weights in int8. OpenVINO has no kernels for uint8 ones, and fails on some instead of using floats."""
    if weights.dtype != np.uint8:
        return weights
    shifted, zero_point = (value.astype(np.int16) - 128).astype(np.int8), weights.zero_point - 128
    return replace(weights, type=OperandType.TENSOR_QUANT8_ASYMM_SIGNED, zero_point=zero_point, plain=shifted)

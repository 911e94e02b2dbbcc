"""Convolutions."""

import struct

from nnpydelegate.base.reasons import Cause, Reason, Trait
from nnpydelegate.mapping.builder import Argument, Builder
from nnpydelegate.mapping.ops.common import (
    NHWC,
    NONE,
    SAME,
    VALID,
    bias,
    mark_dynamic_range,
    padding_scheme,
    real_input,
    weights,
)
from nnpydelegate.mapping.registry import maps
from nnpydelegate.nnapi import EXTENDED, Op, Operand
from nnpydelegate.tflite.graph import Node


def _require_images(b: Builder, x: Operand, kernel: Operand) -> None:
    if len(x.shape) != 4 or len(kernel.shape) != 4 or 0 in (*x.shape, *kernel.shape):
        found = f"{list(x.shape)} and {list(kernel.shape)}"
        b.refuse(Reason.OPERAND_RANK, f"the input and the filter must have rank 4 and some elements; they are {found}")


def _dilations(node: Node) -> list[Argument]:
    """Left off when they are 1, as levels below 29 demand."""
    dilations = [node.options.dilation_w_factor, node.options.dilation_h_factor]
    return [] if dilations == [1, 1] else dilations


@maps("CONV_2D", max_version=8, android_version=5)
def conv_2d(b: Builder, node: Node) -> None:
    b.limit_types(0, float32=27, uint8=27, int8=29)
    b.require(len(node.inputs) == 3, Reason.OPERAND_VALUE, "CONV_2D must list a bias input", until=EXTENDED)
    x = real_input(b, 0)
    kernel = weights(b, 1, x, hybrid_level=29)
    _require_images(b, x, kernel)
    mark_dynamic_range(b, kernel)
    strides = [node.options.stride_w, node.options.stride_h]
    inputs: list[Argument] = [x, kernel, bias(b, 2, x, kernel, kernel.shape[0]), padding_scheme(b, node), *strides]
    groups, dilations = x.shape[3] // kernel.shape[3], _dilations(node)
    if groups > 1:
        b.needs(29, f"CONV_2D in {groups} groups", cause=Cause(Trait.OPTION, "groups"))
        b.emit(Op.GROUPED_CONV_2D, [*inputs, groups, b.activation(), NHWC, *dilations], [b.output(0)])
    else:
        b.emit(Op.CONV_2D, [*inputs, b.activation(), *([NHWC, *dilations] if dilations else [])], [b.output(0)])


@maps("DEPTHWISE_CONV_2D", max_version=7, android_version=3)
def depthwise_conv_2d(b: Builder, node: Node) -> None:
    b.limit_types(0, float32=27, uint8=27, int8=29)
    x = real_input(b, 0)
    kernel = weights(b, 1, x)
    _require_images(b, x, kernel)
    strides = [node.options.stride_w, node.options.stride_h]
    inputs: list[Argument] = [x, kernel, bias(b, 2, x, kernel, kernel.shape[3]), padding_scheme(b, node), *strides]
    multiplier = kernel.shape[3] // x.shape[3]  # TFLite ignores the option, and converters leave it at 0
    dilations = _dilations(node)
    settings = [multiplier, b.activation(), *([NHWC, *dilations] if dilations else [])]
    b.emit(Op.DEPTHWISE_CONV_2D, [*inputs, *settings], [b.output(0)])


@maps("TRANSPOSE_CONV", level=29, max_version=5, android_version=4)
def transpose_conv(b: Builder, node: Node) -> None:
    cause = Cause(Trait.RUN_TIME_VALUE, "the filter")
    b.require(b.is_constant(1), Reason.NOT_CONSTANT, "the filter must be constant", until=EXTENDED, cause=cause)
    x = real_input(b, 2)
    kernel = weights(b, 1, x)
    _require_images(b, x, kernel)
    mark_dynamic_range(b, kernel)
    shape = b.integers(0, "output shape")
    inputs: list[Argument] = [x, kernel, bias(b, 3, x, kernel, kernel.shape[0]), shape, padding_scheme(b, node)]
    settings = [node.options.stride_w, node.options.stride_h, b.activation(), NHWC]
    b.emit(Op.TRANSPOSE_CONV_2D, [*inputs, *settings], [b.output(0)])


@maps("Convolution2DTransposeBias", level=29)
def mediapipe_transpose_conv(b: Builder, node: Node) -> None:
    """MediaPipe's custom op. Its options are a C struct that starts with three ints."""
    if len(node.custom_options) < 12:
        b.refuse(Reason.OPERAND_VALUE, f"the options must be 12 bytes or more, not {len(node.custom_options)}")
    scheme, stride_w, stride_h = struct.unpack_from("<3i", node.custom_options)
    if scheme not in (SAME, VALID) or min(stride_w, stride_h) < 1:
        b.refuse(Reason.OPERAND_VALUE, f"padding {scheme} with strides {stride_w} and {stride_h} is invalid")
    x, kernel = b.input(0), b.input(1)
    b.require(not x.type.is_quantized, Reason.OPERAND_TYPE, "the input must be float")
    _require_images(b, x, kernel)
    crops: list[Argument] = []
    for axis, stride in ((2, stride_w), (1, stride_h)):
        total = max(0, kernel.shape[axis] - (x.shape[axis] - 1) % stride - 1) if scheme == SAME else 0
        crops += [total // 2, total - total // 2]
    b.emit(Op.TRANSPOSE_CONV_2D, [x, kernel, b.input(2), *crops, stride_w, stride_h, NONE, NHWC], [b.output(0)])

"""OpenVINO moves the stride of a 1x1 convolution to an earlier layer, without regard to padding on the way."""

from collections.abc import Iterator
from dataclasses import replace

from nnpydelegate.nnapi import Model, Op, Operand, Operation
from nnpydelegate.nnapi.params import Pad, Padding, Slice


def without_padded_strides(model: Model) -> Model:
    """An equal model, in which a slice does the striding of each 1x1 convolution that may see padding."""
    operations: list[Operation] = []
    follows_pad = False
    for op in model.operations:
        follows_pad |= op.type in (Op.PAD, Op.PAD_V2)
        if _is_strided_pointwise(op) and (follows_pad or any(op.params.padding)):
            operations += _with_stride_taken_out(op)
        else:
            operations.append(op)
    return replace(model, operations=tuple(operations))


def _is_strided_pointwise(op: Operation) -> bool:
    is_convolution = op.type in (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D)
    return is_convolution and op.inputs[1].shape[1:3] == (1, 1) and op.params.strides != (1, 1)


def _with_stride_taken_out(op: Operation) -> Iterator[Operation]:
    x, params = op.inputs[0], op.params
    spatial = slice(2, 4) if params.nchw else slice(1, 3)
    paddings, steps = [(0, 0)] * 4, [1] * 4
    paddings[spatial], steps[spatial] = (params.padding[:2], params.padding[2:]), params.strides
    shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, paddings))
    padded = Operand(x.type, shape, x.scale, x.zero_point)
    picked = replace(padded, shape=tuple(-(-extent // step) for extent, step in zip(padded.shape, steps)))
    yield Operation(Op.PAD, (x,), (padded,), Pad(tuple(paddings), x.zero_point))
    yield Operation(Op.STRIDED_SLICE, (padded,), (picked,), Slice((0,) * 4, tuple(steps), picked.shape))
    plain = replace(params, padding=Padding(0, 0, 0, 0), strides=(1, 1))
    yield replace(op, inputs=(picked, *op.inputs[1:]), params=plain)

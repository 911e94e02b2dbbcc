"""Operations that reshape, join, split, repeat or pad tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, params
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.values import requantize


def padded(x: Array, paddings: Sequence[params.Pair], value: Any) -> Array:
    if not any(map(any, paddings)):
        return x
    return np.pad(x, paddings, constant_values=value)


@kernel(Op.RESHAPE, Op.SQUEEZE, Op.EXPAND_DIMS)
def reshape(op: Operation) -> Kernel:
    return lambda x: x.reshape(op.outputs[0].shape)


@kernel(Op.TRANSPOSE)
def transpose(op: Operation) -> Kernel:
    return lambda x: x.transpose(op.params.permutation)


@kernel(Op.CHANNEL_SHUFFLE)
def channel_shuffle(op: Operation) -> Kernel:
    order = np.arange(op.inputs[0].shape[op.params.axis]).reshape(op.params.groups, -1).T.ravel()
    return lambda x: x.take(order, op.params.axis)


@kernel(Op.REVERSE)
def reverse(op: Operation) -> Kernel:
    return lambda x: np.flip(x, op.params.axis)


@kernel(Op.CONCATENATION)
def concatenation(op: Operation) -> Kernel:
    return lambda *parts: np.concatenate(
        [requantize(part, source, op.outputs[0]) for part, source in zip(parts, op.inputs)], op.params.axis
    )


@kernel(Op.PACK)
def pack(op: Operation) -> Kernel:
    return lambda *parts: np.stack(parts, op.params.axis)


@kernel(Op.SPLIT)
def split(op: Operation) -> Kernel:
    return lambda x: np.split(x, len(op.outputs), op.params.axis)


@kernel(Op.TILE)
def tile(op: Operation) -> Kernel:
    return lambda x: np.tile(x, op.params.multiples)


@kernel(Op.BROADCAST_TO, Op.FILL)
def broadcast_to_and_fill(op: Operation) -> Kernel:
    return lambda x: np.broadcast_to(x, op.outputs[0].shape)


@kernel(Op.PAD, Op.PAD_V2)
def pad(op: Operation) -> Kernel:
    return lambda x: padded(x, op.params.paddings, op.params.value)


@kernel(Op.MIRROR_PAD)
def mirror_pad(op: Operation) -> Kernel:
    return lambda x: np.pad(x, op.params.paddings, "symmetric" if op.params.symmetric else "reflect") if x.ndim else x


@kernel(Op.RANK)
def rank(op: Operation) -> Kernel:
    return np.ndim

"""Changes of type."""

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Op, Operation
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.fixed_point import rescaler
from nnpydelegate_backends.reference.values import centered, on_reals, storer, to_real


@kernel(Op.DEQUANTIZE)
def dequantize(op: Operation) -> Kernel:
    return lambda x: to_real(x, op.inputs[0])


@kernel(Op.QUANTIZE)
def quantize(op: Operation) -> Kernel:
    (source,), (output,) = op.inputs, op.outputs
    if not source.type.is_quantized:
        return on_reals(op, lambda x: x)
    rescale, store = rescaler(source.scale / output.scale), storer(output)
    return lambda x: store(rescale(centered(x, source)))


@kernel(Op.CAST)
def cast(op: Operation) -> Kernel:
    """Android's casts to uint8 saturate. Between other integers, high bits are dropped as in C."""
    (source,), (output,) = op.inputs, op.outputs
    if output.dtype == np.uint8 and (source.dtype.kind == "f" or source.dtype == np.int32):
        return lambda x: np.clip(x, 0, 255).astype(np.uint8)
    return lambda x: x.astype(output.dtype)

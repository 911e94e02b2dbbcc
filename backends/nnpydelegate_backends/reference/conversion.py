"""Changes of type."""

from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation
from nnpydelegate.nnapi.fixed_point import rescaler
from nnpydelegate_backends.reference.backend import kernel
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
    """Floats saturate, and so does int32 to uint8, as on Android. Between other integers, high bits are dropped."""
    (source,), (output,) = op.inputs, op.outputs
    if source.dtype.kind == "f" and output.dtype.kind in "iu":
        return lambda x: _saturated(x.astype(np.float64), output.dtype)
    if output.dtype == np.uint8 and source.dtype == np.int32:
        return lambda x: np.clip(x, 0, 255).astype(np.uint8)
    return lambda x: x.astype(output.dtype)


def _saturated(x: Array, dtype: np.dtype[Any]) -> Array:
    """NaN gives the largest value, as in TFLite."""
    limits = np.iinfo(dtype)
    fits = x < limits.max
    return np.where(fits, np.where(fits, np.maximum(x, limits.min), 0).astype(dtype), dtype.type(limits.max))

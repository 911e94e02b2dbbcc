"""Operands: the typed tensors and scalars that operations read and write."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from nnpydelegate.nnapi.model import Model

Array = NDArray[Any]
Shape = tuple[int, ...]

UNKNOWN_EXTENT = -1
UNKNOWN_RANK: Shape = (-2,)


class OperandType(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    MODEL = 15
    TENSOR_INT64 = 1000  # EXTENDED only: indexes, and the biases of int16x8 layers

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self])

    @property
    def is_tensor(self) -> bool:
        return self in _TENSORS

    @property
    def is_quantized(self) -> bool:
        return self in _QUANTIZED


_TENSORS = frozenset(member for member in OperandType if member.name.startswith("TENSOR_"))
_QUANTIZED = frozenset(member for member in OperandType if member.name.startswith("TENSOR_QUANT"))
_DTYPES: dict[OperandType, type] = {
    OperandType.FLOAT32: np.float32,
    OperandType.INT32: np.int32,
    OperandType.UINT32: np.uint32,
    OperandType.TENSOR_FLOAT32: np.float32,
    OperandType.TENSOR_INT32: np.int32,
    OperandType.TENSOR_QUANT8_ASYMM: np.uint8,
    OperandType.BOOL: np.bool_,
    OperandType.TENSOR_QUANT16_SYMM: np.int16,
    OperandType.TENSOR_FLOAT16: np.float16,
    OperandType.TENSOR_BOOL8: np.bool_,
    OperandType.FLOAT16: np.float16,
    OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL: np.int8,
    OperandType.TENSOR_QUANT16_ASYMM: np.uint16,
    OperandType.TENSOR_QUANT8_SYMM: np.int8,
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: np.int8,
    OperandType.MODEL: object,
    OperandType.TENSOR_INT64: np.int64,
}


@dataclass(frozen=True, eq=False)
class Int4Blocks:
    """A matrix of signed 4-bit weights, as it is stored. Each run of `size` weights along a row shares a scale."""

    nibbles: Array  # uint8 [rows, columns / 2], two weights to a byte, the low half first
    scales: Array  # float16 or float32 [rows, columns / size]
    size: int


@dataclass(eq=False)
class Operand:
    """A tensor or scalar. It hashes by identity. A quantized value means `(stored - zero_point) * scale`.

    In `shape`, 0 is an empty axis and `()` is rank 0; what is not known is `UNKNOWN_EXTENT` or `UNKNOWN_RANK`.
    """

    type: OperandType
    shape: Shape = ()
    scale: float = 0.0
    zero_point: int = 0
    value: Array | None = field(default=None, repr=False)  # a constant's data, of this shape and dtype
    channel_scales: Array | None = field(default=None, repr=False)  # per-channel type only
    channel_dim: int = 0
    omitted: bool = False  # an optional operand that holds its position but has no value
    model: Model | None = field(default=None, repr=False)  # what a MODEL operand refers to
    # For a float constant that the core dequantized: the 8-bit constant it was stored as.
    stored: Operand | None = field(default=None, repr=False)
    # For dynamic-range weights: how TFLite quantizes each row or image of their layer's input, to multiply in 8 bits.
    input_quantization: Literal["symmetric", "asymmetric"] | None = field(default=None, repr=False)
    blocks: Int4Blocks | None = field(default=None, repr=False)  # for a float constant that is stored in 4 bits

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        """Unlike a look at `value`, this never decodes stored weights."""
        return self.value is not None

    @property
    def has_known_shape(self) -> bool:
        return not self.shape or min(self.shape) >= 0


def constant(type: OperandType, value: ArrayLike, scale: float = 0.0, zero_point: int = 0) -> Operand:
    """A constant with the shape of `value`. Quantized values are given as stored."""
    array = np.asarray(value, type.dtype)
    return Operand(type, array.shape, scale, zero_point, array)


def omitted(type: OperandType) -> Operand:
    """An optional operand that is given no value."""
    return Operand(type, (0,) if type.is_tensor else (), omitted=True)


def merge_shapes(first: Shape, second: Shape) -> Shape | None:
    """All that two descriptions of one tensor say together, or None if they disagree."""
    if first == second or second == UNKNOWN_RANK:
        return first
    if first == UNKNOWN_RANK:
        return second
    if len(first) != len(second) or any(a != b and UNKNOWN_EXTENT not in (a, b) for a, b in zip(first, second)):
        return None
    return tuple(map(max, first, second))

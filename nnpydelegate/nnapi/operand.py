"""Operands: the typed tensors and scalars that operations read and write."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from types import EllipsisType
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

    @cached_property
    def decoded(self) -> Array:
        """The matrix in float32, which takes eight times the memory."""
        blocks = unpack_int4(self.nibbles).reshape(*self.scales.shape, self.size).astype(np.float32)
        blocks *= self.scales[..., None]
        return blocks.reshape(len(self.nibbles), -1)


def unpack_int4(nibbles: Array) -> Array:
    """A vector of int8, two from each byte."""
    packed = nibbles.view(np.int8).ravel()
    return (np.stack([packed << 4, packed], axis=1) >> 4).ravel()


@dataclass(eq=False, init=False)
class Operand:
    """A tensor or scalar. It hashes by identity. A quantized value means `(stored - zero_point) * scale`.

    In `shape`, 0 is an empty axis and `()` is rank 0; what is not known is `UNKNOWN_EXTENT` or `UNKNOWN_RANK`.
    `value` is no field, so that copying an operand with `dataclasses.replace` decodes nothing.
    """

    type: OperandType
    shape: Shape
    scale: float
    zero_point: int
    channel_scales: Array | None = field(repr=False)  # per-channel type only
    channel_dim: int
    omitted: bool  # an optional operand that holds its position but has no value
    model: Model | None = field(repr=False)  # what a MODEL operand refers to
    # A constant has its data in one of these four. The last three are for float32 weights that are stored smaller.
    plain: Array | None = field(repr=False)  # of this shape and dtype
    stored: Operand | None = field(repr=False)  # an 8-bit constant
    halves: Operand | None = field(repr=False)  # a float16 constant
    blocks: Int4Blocks | None = field(repr=False)
    # For dynamic-range weights: how TFLite quantizes each row or image of their layer's input, to multiply in 8 bits.
    input_quantization: Literal["symmetric", "asymmetric"] | None = field(repr=False)

    def __init__(
        self,
        type: OperandType,
        shape: Shape = (),
        scale: float = 0.0,
        zero_point: int = 0,
        value: Array | EllipsisType | None = ...,
        channel_scales: Array | None = None,
        channel_dim: int = 0,
        omitted: bool = False,
        model: Model | None = None,
        stored: Operand | None = None,
        input_quantization: Literal["symmetric", "asymmetric"] | None = None,
        *,
        blocks: Int4Blocks | None = None,
        halves: Operand | None = None,
        plain: Array | None = None,
    ) -> None:
        self.type, self.shape, self.scale, self.zero_point = type, shape, scale, zero_point
        self.channel_scales, self.channel_dim, self.omitted, self.model = channel_scales, channel_dim, omitted, model
        self.plain = plain if value is ... else value
        self.stored, self.halves, self.blocks, self.input_quantization = stored, halves, blocks, input_quantization

    @property
    def value(self) -> Array | None:
        """A constant's data, of this shape and dtype. Weights that are stored smaller are decoded at the first look."""
        if self.plain is None and (source := self.blocks or self.stored or self.halves):
            return source.decoded if source.decoded.shape == self.shape else source.decoded.reshape(self.shape)
        return self.plain

    @value.setter
    def value(self, value: Array | None) -> None:
        self.plain = value

    @cached_property
    def decoded(self) -> Array:
        """The real numbers that a constant stands for, in float32."""
        assert self.value is not None
        reals = self.value.astype(np.float32)
        if self.channel_scales is not None:
            reals *= self.channel_scales.reshape(-1, *[1] * (reals.ndim - self.channel_dim - 1))
        elif self.type.is_quantized:
            reals -= np.float32(self.zero_point)
            reals *= np.float32(self.scale)
        return reals

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        """Unlike a look at `value`, this never decodes stored weights."""
        return self.plain is not None or bool(self.blocks or self.stored or self.halves)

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

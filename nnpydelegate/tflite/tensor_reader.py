"""One tensor of a .tflite file: its shape, data, quantization and sparsity, each checked against the others."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnpydelegate.base.errors import ModelError
from nnpydelegate.tflite.flatbuffer import FlatTable
from nnpydelegate.tflite.graph import Quantization, SparseDimension, Sparsity, Tensor, TensorType
from nnpydelegate.tflite.limits import MAX_ELEMENTS, MAX_RANK, check_limit
from nnpydelegate.tflite.sparse import count_stored

# The fields of the schema's tables, in order.
_Tensor = IntEnum(
    "_Tensor",
    "SHAPE TYPE BUFFER NAME QUANTIZATION IS_VARIABLE SPARSITY SHAPE_SIGNATURE HAS_RANK VARIANTS EXTERNAL_BUFFER",
    start=0,
)
_Quantization = IntEnum("_Quantization", "MIN MAX SCALE ZERO_POINT DETAILS_TYPE DETAILS DIMENSION", start=0)
_Blocks = IntEnum("_Blocks", "SCALES ZERO_POINTS SIZE SHAPE", start=0)
_Sparsity = IntEnum("_Sparsity", "TRAVERSAL_ORDER BLOCK_MAP DIMENSIONS", start=0)
_Dimension = IntEnum("_Dimension", "FORMAT DENSE_SIZE SEGMENTS_TYPE SEGMENTS INDICES_TYPE INDICES", start=0)

_TYPES = {type.value: type for type in TensorType}
_DTYPES = {type: type.dtype for type in TensorType}
_INDEX_DTYPES = {1: "<i4", 2: "<u2", 3: "u1"}
_BLOCKWISE = 2  # among the kinds of quantization details; later ones are not read


def read_tensor(index: int, table: FlatTable, buffers: Sequence[NDArray[np.uint8] | None]) -> Tensor:
    tensor = Tensor(index, table.text(_Tensor.NAME), _read_type(table), _read_shape(table))
    tensor.is_variable = table.scalar(_Tensor.IS_VARIABLE, "?", False)
    tensor.shape_signature = table.ints(_Tensor.SHAPE_SIGNATURE) or None
    if quantization := table.table(_Tensor.QUANTIZATION):
        tensor.quantization = _read_quantization(quantization, tensor.shape)
    if sparsity := table.table(_Tensor.SPARSITY):
        tensor.sparsity = _read_sparsity(sparsity)

    buffer = table.scalar(_Tensor.BUFFER, "I")
    if buffer >= max(len(buffers), 1):
        raise ModelError(f"buffer index {buffer} is out of range: there are {len(buffers)} buffers")
    raw = buffers[buffer] if buffer else None  # buffer 0 stands for "no data"
    if raw is not None and (raw.size or 0 in tensor.shape or tensor.sparsity):
        tensor.data = _view_as(raw, tensor)
    return tensor


def read_blocks(tensor: Tensor, table: FlatTable, tensors: Sequence[Tensor]) -> None:
    """Block-wise quantization, whose scales are another of the subgraph's tensors."""
    quantization = table.table(_Tensor.QUANTIZATION)
    if quantization is None or quantization.scalar(_Quantization.DETAILS_TYPE, "B") != _BLOCKWISE:
        return
    details = quantization.table(_Quantization.DETAILS)
    if details is None or details.length(_Blocks.SHAPE):
        tensor.type = TensorType.UNKNOWN
        return
    index = details.scalar(_Blocks.SCALES, "i")
    scales = tensors[index] if 0 <= index < len(tensors) else None
    tensor.quantization = None
    tensor.quantize_in_blocks(scales, details.scalar(_Blocks.SIZE, "i"), details.scalar(_Blocks.ZERO_POINTS, "i") >= 0)


def _read_type(table: FlatTable) -> TensorType:
    """UNKNOWN also stands for the storage that `Tensor` cannot describe, which keeps its nodes on the CPU."""
    quantization = table.table(_Tensor.QUANTIZATION)
    is_newer = quantization and quantization.scalar(_Quantization.DETAILS_TYPE, "B") > _BLOCKWISE
    if is_newer or table.scalar(_Tensor.EXTERNAL_BUFFER, "I"):
        return TensorType.UNKNOWN
    return _TYPES.get(table.scalar(_Tensor.TYPE, "b"), TensorType.UNKNOWN)


def _read_shape(table: FlatTable) -> tuple[int, ...]:
    check_limit(max(table.length(_Tensor.SHAPE), table.length(_Tensor.SHAPE_SIGNATURE)), MAX_RANK, "dimensions")
    shape = table.ints(_Tensor.SHAPE)
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape {list(shape)} has a negative size")
    check_limit(math.prod(filter(None, shape)), MAX_ELEMENTS, "elements")
    return shape


def _view_as(raw: NDArray[np.uint8], tensor: Tensor) -> NDArray[Any]:
    count = count_stored(tensor.shape, tensor.sparsity) if tensor.sparsity else math.prod(tensor.shape)
    dtype = _DTYPES[tensor.type]
    if dtype is None:
        return raw
    if raw.size != count * dtype.itemsize:
        raise ModelError(
            f"its buffer has the wrong size: {raw.size:,} bytes, "
            f"where {dtype}{list(tensor.shape)} needs {count * dtype.itemsize:,}"
        )
    return raw.view(dtype) if tensor.sparsity else raw.view(dtype).reshape(tensor.shape)


def _read_quantization(table: FlatTable, shape: tuple[int, ...]) -> Quantization | None:
    if not table.length(_Quantization.SCALE):
        return None
    scales, zero_points = table.array(_Quantization.SCALE, "<f4"), table.array(_Quantization.ZERO_POINT, "<i8")
    dimension = table.scalar(_Quantization.DIMENSION, "i")
    if len(scales) > 1 and shape and not (0 <= dimension < len(shape) and shape[dimension] == len(scales)):
        raise ModelError(f"its {len(scales)} quantization scales do not fit axis {dimension} of {list(shape)}")
    if len(zero_points) not in (1, len(scales)):
        raise ModelError(f"it has {len(scales)} quantization scales but {len(zero_points)} zero points")
    if len(zero_points) < len(scales):
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, dimension)


def _read_sparsity(table: FlatTable) -> Sparsity:
    check_limit(table.length(_Sparsity.DIMENSIONS), 2 * MAX_RANK, "sparse dimensions")
    dimensions = tuple(_read_dimension(dimension) for dimension in table.tables(_Sparsity.DIMENSIONS))
    return Sparsity(table.ints(_Sparsity.TRAVERSAL_ORDER), table.ints(_Sparsity.BLOCK_MAP), dimensions)


def _read_dimension(table: FlatTable) -> SparseDimension:
    def indexes(type_slot: int, slot: int) -> NDArray[np.int32]:
        vector, dtype = table.table(slot), _INDEX_DTYPES.get(table.scalar(type_slot, "B"))
        if vector is None or dtype is None:
            raise ModelError("a compressed dimension has no indexes")
        return vector.array(0, dtype).astype(np.int32, copy=False)

    if table.scalar(_Dimension.FORMAT, "b") == 0:
        return SparseDimension(table.scalar(_Dimension.DENSE_SIZE, "i"))
    segments = indexes(_Dimension.SEGMENTS_TYPE, _Dimension.SEGMENTS)
    return SparseDimension(0, segments, indexes(_Dimension.INDICES_TYPE, _Dimension.INDICES))

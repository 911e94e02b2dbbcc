"""TFLite's sparse tensors: a tree with one level per axis, then one per axis of a block, each dense or compressed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnpydelegate.base.errors import ModelError
from nnpydelegate.tflite.graph import Sparsity, Tensor


def densify(tensor: Tensor) -> NDArray[Any]:
    """A constant's values in its full shape. What is not stored is a raw zero, whatever the zero point."""
    assert tensor.data is not None
    sparsity = tensor.sparsity
    if sparsity is None:
        return tensor.data
    sizes = _level_sizes(tensor.shape, sparsity)
    positions = np.zeros(1, np.int64)  # of the stored entries so far, in an array whose axes are the levels
    for size, level in zip(sizes, sparsity.dimensions):
        if level.segments is None:
            positions = (positions[:, None] * size + np.arange(size)).ravel()
        else:
            positions = np.repeat(positions * size, np.diff(level.segments)) + np.asarray(level.indices)
    levels = np.zeros(sizes, tensor.data.dtype)
    levels.reshape(-1)[positions] = tensor.data

    # Put each block axis straight after the axis it divides, so that a reshape merges the two.
    owners = [*range(len(tensor.shape)), *sparsity.block_map]
    order = sorted(range(len(sizes)), key=lambda level: owners[sparsity.traversal_order[level]])
    return np.ascontiguousarray(levels.transpose(order)).reshape(tensor.shape)


def count_stored(shape: tuple[int, ...], sparsity: Sparsity) -> int:
    """How many values a sparse tensor stores. Raises ModelError unless `densify` can trust its indexes."""
    count = 1
    for size, level in zip(_level_sizes(shape, sparsity), sparsity.dimensions):
        if level.segments is None:
            _require(level.dense_size == size)
            count *= size
        else:
            segments, indices = level.segments, np.asarray(level.indices)
            _require(len(segments) == count + 1 and segments[0] == 0 and segments[-1] == len(indices))
            _require(np.all(segments[:-1] <= segments[1:]) and np.all((indices >= 0) & (indices < size)))
            count = len(indices)
    return count


def _level_sizes(shape: tuple[int, ...], sparsity: Sparsity) -> list[int]:
    rank, order, blocked = len(shape), sparsity.traversal_order, sparsity.block_map
    _require(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    _require(sorted(order[:rank]) + sorted(order[rank:]) == list(range(rank + len(blocked))))
    _require(len(sparsity.dimensions) == len(order))
    sizes = list(shape)
    for block_axis, axis in enumerate(blocked, rank):
        block = sparsity.dimensions[order.index(block_axis)].dense_size
        _require(block > 0 and shape[axis] % block == 0)
        sizes[axis] //= block
        sizes.append(block)
    return [sizes[axis] for axis in order]


def _require(condition: object) -> None:
    if not condition:
        raise ModelError("its sparse indexes do not fit its shape")

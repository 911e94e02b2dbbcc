"""Executing a compiled model."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnpydelegate.nnapi.errors import NnapiError, ResultCode, require
from nnpydelegate.nnapi.model import Model, Operand
from nnpydelegate.nnapi.operand import Array, merge_shapes


class Compilation:
    """A model compiled for one backend. It keeps no state, and any number of threads can execute it."""

    def __init__(self, model: Model, evaluate: Callable[[Sequence[Array]], list[Array]]) -> None:
        self._model = model
        self._evaluate = evaluate

    def execute(self, inputs: Sequence[ArrayLike], outputs: Sequence[Array] | None = None) -> list[Array]:
        """Inputs and outputs go by position. Results are new arrays, or views of the start of the `outputs` buffers."""
        operands = self._model.inputs
        require(len(inputs) == len(operands), f"the model takes {len(operands)} inputs, not {len(inputs)}")
        arrays = [as_value(operand, value, f"input {at}") for at, (operand, value) in enumerate(zip(operands, inputs))]
        try:
            results = self._evaluate(arrays)
        except NnapiError:
            raise
        except Exception as error:
            raise NnapiError(ResultCode.OP_FAILED, f"the backend failed: {error}") from error
        if outputs is None:
            return results
        require(len(outputs) == len(results), f"the model has {len(results)} outputs, not {len(outputs)}")
        views = [_view_for(result, buffer, at) for at, (result, buffer) in enumerate(zip(results, outputs))]
        for view, result in zip(views, results):
            view[...] = result
        return views


def as_value(operand: Operand, value: ArrayLike, label: str) -> Array:
    """`value` as a contiguous array that fits the operand. Only floats may be rounded on the way."""
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise NnapiError(ResultCode.BAD_DATA, f"{label} is not an array: {error}") from None
    require(given.dtype.kind in "biuf", f"{label} needs numbers, not {given.dtype}")
    with np.errstate(all="ignore"):
        array = given.astype(operand.dtype, order="C", copy=False)
    exact = array is given or operand.dtype.kind in "bf" or np.array_equal(array, given)
    require(exact, f"{label} has values that {operand.type.name} cannot hold")
    if operand.has_known_shape and array.ndim == 1 and array.size == np.prod(operand.shape):
        return array.reshape(operand.shape)  # NNAPI's buffers are flat
    fits = merge_shapes(array.shape, operand.shape) is not None
    require(fits, f"{label} needs shape {list(operand.shape)}, not {list(array.shape)}")
    return array


def _view_for(result: Array, buffer: Array, position: int) -> Array:
    usable = buffer.dtype == result.dtype and buffer.flags.c_contiguous and buffer.flags.writeable
    require(usable, f"output {position} needs a writable, contiguous array of {result.dtype}")
    message = f"output {position} has shape {list(result.shape)}, but its buffer holds {buffer.size} elements"
    require(buffer.size >= result.size, message, ResultCode.OUTPUT_INSUFFICIENT_SIZE)
    return buffer.reshape(-1)[: result.size].reshape(result.shape)

"""A partition compiled for one set of shapes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpydelegate.backend import Executable
from nnpydelegate.nnapi import Array, Shape
from nnpydelegate.tflite.graph import Tensor

Call = Callable[[], object]
Memory = Callable[[Tensor, np.dtype[Any], Shape], Array]


@dataclass(frozen=True, eq=False)
class Program:
    executable: Executable
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]  # a variable is among both
    shapes: Mapping[Tensor, Shape]  # of the inputs and outputs

    def bind(self, memory: Memory) -> Call:
        """State is written only after a run has succeeded, so a failed one can be repeated on the CPU."""
        arrays = {tensor: memory(tensor, np.dtype(tensor.type.dtype), shape) for tensor, shape in self.shapes.items()}
        new_state = {tensor: np.empty_like(arrays[tensor]) for tensor in self.outputs if tensor.is_variable}
        inputs = [_read_only(arrays[tensor]) for tensor in self.inputs]
        outputs = [new_state.get(tensor, arrays[tensor]) for tensor in self.outputs]
        call = self.executable.bind(inputs, outputs)
        if not new_state:
            return call
        updates = [(arrays[tensor], new) for tensor, new in new_state.items()]

        def call_and_update() -> None:
            call()
            for state, new in updates:
                state[...] = new

        return call_and_update


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view

"""Telling an output that a backend never wrote from one that it got wrong."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnpydelegate.nnapi import Array, Shape


class Marker(NamedTuple):
    """Every byte of an output starts as this one, so that a skipped write shows."""

    byte: int

    def output(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(self.byte)
        return array

    def fills(self, output: Array) -> bool:
        """A few bytes could have that value by chance."""
        return output.nbytes >= 4 and set(output.tobytes()) == {self.byte}

"""The geometry that convolutions and pools share, and how a row of their output is cut into register tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.jit.cpu.codegen.function import Function
from nnpydelegate_backends.jit.cpu.codegen.value import Value
from nnpydelegate_backends.jit.cpu.kernels.step import Access
from nnpydelegate_backends.jit.ir.views import View


@dataclass(frozen=True)
class Window:
    """Along one axis. The padding after the input follows from the size of the output."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def source(self, position: int, tap: int) -> int:
        return position * self.stride + tap * self.dilation - self.before

    def padding(self, inputs: int, outputs: int) -> tuple[int, int]:
        """How far the windows reach before the input, and after it."""
        return max(0, self.before), max(0, self.source(outputs - 1, self.size - 1) + 1 - inputs)

    def is_inside(self, first: int, count: int, extent: int) -> bool:
        """Whether these output positions read no padding."""
        return self.source(first, 0) >= 0 and self.source(first + count - 1, self.size - 1) < extent

    def input_rows(self, x: View, first_rows: Array, count: int = 1) -> Access:
        """The access of units that compute `count` output rows from each of `first_rows` on, in every image."""
        height = x.shape[-3]
        images = np.arange(x.size // (height * x.shape[-2] * x.shape[-1]))[:, None] * height
        top = first_rows * self.stride - self.before
        bottom = top + (count - 1) * self.stride + self.reach - 1
        first, last = ((images + np.clip(rows, 0, height - 1)).ravel() for rows in (top, bottom))
        return Access(x, len(x.shape) - 2, (first, last))


class Tile(NamedTuple):
    """`start` is its first output column. `typical` is that of a tile which meets the same padding."""

    number: Value
    start: Value
    typical: int
    pixels: int


def tile_sizes(width: int, most: int, multiple: int = 1) -> list[int]:
    """Nearly equal tiles. All but the last are a multiple of `multiple`."""
    groups = -(-width // multiple)
    count = -(-groups // max(1, most // multiple))
    sizes = [(groups // count + (tile < groups % count)) * multiple for tile in range(count)]
    sizes[-1] -= sum(sizes) - width
    return sizes


def tiles(code: Function, sizes: list[int], columns: Window, input_width: int) -> Iterator[Tile]:
    """Equal tiles inside the image share a loop; a tile at an edge gets its own code, with the padding built in."""
    starts = [int(start) for start in np.cumsum([0, *sizes[:-1]])]

    def kind(tile: tuple[int, int]) -> tuple[int, int | None]:
        start, pixels = tile
        return pixels, None if columns.is_inside(start, pixels, input_width) else start

    for _, alike in groupby(zip(starts, sizes), kind):
        (start, pixels), *others = alike
        for index in code.loop(0, 1 + len(others)):
            yield Tile(index + starts.index(start), index * pixels + start, start, pixels)

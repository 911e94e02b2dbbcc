"""An elementwise step whose inputs lie across its output. It works on squares, which it turns in the registers."""

import math
from dataclasses import dataclass
from functools import cached_property

from nnpydelegate.nnapi.sizes import ceiling, is_fixed
from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.steps import Elementwise
from nnpydelegate_backends.compiler.ir.views import View, coalesce
from nnpydelegate_backends.jit.kernels.cursor import Cursor, Span
from nnpydelegate_backends.jit.kernels.frame import Frame
from nnpydelegate_backends.jit.kernels.panels import transposed
from nnpydelegate_backends.jit.kernels.step import Access, CpuKernel, Rows

MOST_COST = 4  # its code is repeated for each line of a square
FEWEST_ELEMENTS = 2**14  # to pay for compiling that


@dataclass(eq=False)
class TransposeKernel(CpuKernel, Elementwise):
    """A unit is a band of rows, as high as a vector is long."""

    @property
    def suits_step(self) -> bool:
        views = [self.out, *self.inputs()]
        if not all(is_fixed(*view.shape, *view.strides) and view.dtype.itemsize <= 4 for view in views):
            return False
        if self.out.size < FEWEST_ELEMENTS or expr.cost(self.value) > MOST_COST:
            return False
        out, inputs = self._merged.out, self._merged.inputs()
        if len(out.shape) < 2 or min(out.shape[-2:]) < self.target.lanes or not out.has_dense_channels:
            return False
        return all(view.strides[-2] in (0, 1) for view in inputs) and any(view.strides[-1] > 1 for view in inputs)

    @cached_property
    def _merged(self) -> Elementwise:
        axes = coalesce(self.out.shape, [view.strides for view in (self.out, *self.inputs())])
        return Elementwise(self.out, self.value).readdressed(lambda view: view.reshaped(tuple(n for n, _ in axes)))

    @property
    def _bands(self) -> int:
        return ceiling(self._merged.out.shape[-2], self.target.lanes)

    @property
    def units(self) -> int:
        return math.prod(self._merged.out.shape[:-2]) * self._bands

    def accesses(self) -> tuple[Access, list[Access]]:
        out = self._merged.out
        written = Access(out, len(out.shape) - 1, Rows.in_tiles(out.shape[-2], self.target.lanes))
        return written, [Access(view, 0) for view in self.inputs()]

    def write_code(self, frame: Frame) -> None:
        code, lanes, out = frame.code, self.target.lanes, self._merged.out
        value = expr.readdress(self._merged.value, View.swapped)
        *batches, rows, columns = out.shape
        whole = [Span(0, 0, 0, lanes)]
        for unit in code.loop(frame.first_unit, frame.end_unit):
            batch, top = unit // self._bands, unit % self._bands * lanes
            # The last squares overlap their neighbours, but a band stores only to rows that are its own.
            start = top.minimum(rows - lanes)
            band = Cursor.at_row(frame, expr.views(value), len(batches), batch).moved(1, start)
            lines = [frame.row(out, len(batches) + 1, batch * rows + (start + at).maximum(top)) for at in range(lanes)]
            for square in code.loop(0, ceiling(columns, lanes)):
                left = (square * lanes).minimum(columns - lanes)
                across = [band.moved(0, left + at).evaluate(value, whole) for at in range(lanes)]
                for line, vector in zip(lines, transposed(across)):
                    (line + left).write(vector.to(line.element))

    @property
    def stores_twice(self) -> bool:
        return True

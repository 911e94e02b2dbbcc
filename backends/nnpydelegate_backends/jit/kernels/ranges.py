"""The range of each row of floats, and from it the row's own quantization."""

import math
from dataclasses import dataclass

from nnpydelegate_backends.compiler.ir.expr import Load
from nnpydelegate_backends.compiler.ir.steps import Ranges
from nnpydelegate_backends.jit.codegen.pointer import Run
from nnpydelegate_backends.jit.formats.base import in_rows
from nnpydelegate_backends.jit.kernels.cursor import Cursor
from nnpydelegate_backends.jit.kernels.folding import Folder, only_lanes
from nnpydelegate_backends.jit.kernels.frame import Frame
from nnpydelegate_backends.jit.kernels.step import Access, CpuKernel

# Either end is kept as the bits of its magnitude, in which a NaN is above all others.
_LARGEST_BITS = Folder("maximum", "i32", 0)


@dataclass(eq=False)
class RangesKernel(CpuKernel, Ranges):
    @property
    def units(self) -> int:
        return math.prod(self.out.shape[:-1])

    @property
    def cycles(self) -> float:
        return self.x.size / self.target.lanes + 30 * self.units

    def accesses(self) -> tuple[Access, list[Access]]:
        axes = len(self.out.shape) - 1
        return Access(self.out, axes), [Access(self.x, axes)]

    def write_code(self, frame: Frame) -> None:
        axes = len(self.out.shape) - 1
        for unit in frame.code.loop(frame.first_unit, frame.end_unit):
            row = Cursor.at_row(frame, [self.x], axes, unit)
            row = row.along(range(len(row.shape)))
            count = len(_LARGEST_BITS.start(row))
            totals = _LARGEST_BITS.start(row) * 2
            for line in row.walk(range(len(row.shape) - 1), totals):
                for _, cursor, spans in line.vectors(count, totals):
                    for i, span in enumerate(spans):
                        bits = only_lanes(cursor.evaluate(Load(self.x), [span]), span.length, 0.0).bits_as("i32")
                        totals[i], totals[count + i] = totals[i].maximum(bits ^ 2**31), totals[count + i].maximum(bits)
            below, above = (_LARGEST_BITS.across_lanes(each).bits_as("float") for each in in_rows(totals, count))
            ends = -below, above
            for position, result in enumerate(self.results):
                frame.row(self.out, axes, unit).scatter(row.evaluate(result, (), *ends), [Run(0, position, 1)])

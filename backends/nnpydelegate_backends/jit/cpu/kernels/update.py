"""Replacing a slice of a tensor, such as one position of a key-value cache."""

import math
from dataclasses import dataclass

from nnpydelegate_backends.jit.cpu.frame import Frame
from nnpydelegate_backends.jit.cpu.kernels.cursor import Cursor
from nnpydelegate_backends.jit.cpu.kernels.step import Access, CpuKernel
from nnpydelegate_backends.jit.ir.expr import Load
from nnpydelegate_backends.jit.ir.steps import Update
from nnpydelegate_backends.jit.ir.views import View


@dataclass(eq=False)
class UpdateKernel(CpuKernel, Update):
    """The units are the leading axes that the update spans whole."""

    @property
    def _axes(self) -> int:
        extents = zip(self.x.shape[:-1], self.update.shape)
        return next((axis for axis, (a, b) in enumerate(extents) if a != b), len(self.x.shape) - 1)

    @property
    def units(self) -> int:
        return math.prod(self.out.shape[: self._axes])

    def accesses(self) -> tuple[Access, list[Access]]:
        reads = [Access(self.x, self._axes), Access(self.update, self._axes), Access(self.starts, 0)]
        return Access(self.out, self._axes), reads

    def write_code(self, frame: Frame) -> None:
        code, axes, out = frame.code, self._axes, self.out
        for unit in code.loop(frame.first_unit, frame.end_unit):
            whole = Cursor.at_row(frame, [out, self.x], axes, unit)
            with code.when(whole.pointers[out].address.differs(whole.pointers[self.x].address)):
                self._copy(whole, self.x)
            place = Cursor.at_row(frame, [out], axes, unit)
            for axis in range(axes, len(out.shape)):
                start = (frame.start(self.starts) + axis * self.starts.strides[0]).read().to("i64")
                place = place.moved(axis - axes, start.clip(0, out.shape[axis] - self.update.shape[axis]))
            new = Cursor.at_row(frame, [self.update], axes, unit)
            self._copy(Cursor(code, place.pointers | new.pointers, place.strides | new.strides, new.shape), self.update)

    def _copy(self, start: Cursor, source: View) -> None:
        for _, cursor, spans in start.all_vectors(4):
            cursor.store(self.out, Load(source), [([span],) for span in spans])

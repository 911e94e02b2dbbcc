"""What every kernel has in common.

A step's work is a sequence of *units*, usually rows of an image, and its code computes any range of them. The
schedule, which knows which rows each unit touches, decides the ranges: that is how layers are fused and threaded.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

from nnpydelegate.nnapi import Array, Shape
from nnpydelegate_backends.jit.cpu.frame import Frame
from nnpydelegate_backends.jit.ir import expr
from nnpydelegate_backends.jit.ir.expr import Expr
from nnpydelegate_backends.jit.ir.views import View, coalesce
from nnpydelegate_backends.jit.target import Target


class Access(NamedTuple):
    """A view's first `axes` axes number its rows. Unit `u` touches row `u`, unless `rows` says otherwise."""

    view: View
    axes: int
    rows: tuple[Array, Array] | None = None  # each unit's first and last

    @property
    def row(self) -> View:
        return self.view.restrided(self.view.shape[self.axes :], self.view.strides[self.axes :])

    @property
    def row_size(self) -> int:
        """Elements per row, if the rows cut the buffer into equal pieces in order; otherwise the whole buffer's."""
        view = self.view
        leading = coalesce(view.shape[: self.axes], [view.strides])
        if len(leading) == 1 and min(view.strides) >= 0:
            count, (stride,) = leading[0]
            if count * stride == view.buffer.size and view.offset + self.row.span <= stride:
                return stride
        return view.buffer.size


@dataclass(eq=False)
class Step(ABC):
    """Stores `value` to `out`. The views that `value` loads have the shape of `out`."""

    target: Target
    out: View
    value: Expr

    @property
    @abstractmethod
    def units(self) -> int: ...

    @property
    def label(self) -> str:
        """Its name in a profile."""
        return type(self).__name__

    @property
    def operations(self) -> tuple[int, ...]:
        """The positions in the model of the operations that it computes."""
        return ()

    @property
    def parts(self) -> int:
        """Threads can also divide a step into this many sets of channels."""
        return 1

    @property
    def weight_bytes(self) -> int:
        """Of the constants that every unit reads."""
        return 0

    @property
    def multiply_adds(self) -> int:
        return 0

    @property
    def cycles(self) -> float:
        """A rough estimate, for scheduling."""
        return self.out.size / self.target.lanes * (1 + len(expr.nodes(self.value)))

    def inputs(self) -> list[View]:
        return expr.views(self.value)

    def readdressed(self, change: Callable[[View], View]) -> Step:
        """The same step on other views."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        views = {name: change(value) for name, value in values.items() if isinstance(value, View)}
        loads = {name: expr.readdress(value, change) for name, value in values.items() if isinstance(value, Expr)}
        values.update(views | loads)
        return type(self)(**values)

    @abstractmethod
    def accesses(self) -> tuple[Access, list[Access]]:
        """What it writes, and what it reads."""

    @abstractmethod
    def emit(self, frame: Frame) -> None: ...


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def split_into_units(shape: Shape, smallest: int, largest: int) -> tuple[Shape, int]:
    """Reshape so that some leading axes count units of a sensible number of elements. Returns how many axes do.

    Whole trailing axes are preferred, because that is how neighbouring steps cut the same tensor.
    """
    inner = 1
    for axis in reversed(range(len(shape))):
        extent = shape[axis]
        if inner >= smallest:
            return shape, axis + 1
        is_outermost = math.prod(shape[:axis]) == 1
        if inner * extent > (4 * smallest if is_outermost else largest):
            group = next((each for each in divisors(extent) if inner * each >= smallest), extent)
            return (*shape[:axis], extent // group, group, *shape[axis + 1 :]), axis + 1
        inner *= extent
    return shape, 0

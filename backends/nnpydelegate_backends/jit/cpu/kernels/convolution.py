"""Convolutions and matrix products."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnpydelegate_backends.jit.cpu.frame import Frame
from nnpydelegate_backends.jit.cpu.kernels.convolution_code import BlockEmitter
from nnpydelegate_backends.jit.cpu.kernels.step import Access, CpuKernel
from nnpydelegate_backends.jit.cpu.kernels.tiling import Problem, Tiling, choose_tiling
from nnpydelegate_backends.jit.cpu.kernels.window import input_rows
from nnpydelegate_backends.jit.ir.steps import Convolution
from nnpydelegate_backends.jit.ir.views import View

MOST_UNROLLED_TAPS = 11


@dataclass(eq=False)
class ConvolutionKernel(CpuKernel, Convolution):
    """A unit is a row of `out`."""

    @property
    def quantized(self) -> bool:
        return self.x.dtype.kind != "f"

    @cached_property
    def merges_taps(self) -> bool:
        """Whether a row of the filter is treated as one run of input, rather than a run per column."""
        depth, columns = self.x.shape[-1], self.columns
        if columns.size == 1 or columns.dilation > 1 or self.x.strides[-2] != depth:
            return False
        if columns.size > MOST_UNROLLED_TAPS:
            return not self.pads_columns
        slides_well = columns.stride == 1 and self.out.shape[-1] % self.target.lanes == 0 and not self.quantized
        return depth < 8 and not slides_well

    @property
    def pads_columns(self) -> bool:
        return not self.columns.is_inside(0, self.out.shape[-2], self.x.shape[-2])

    @property
    def taps(self) -> int:
        return 1 if self.merges_taps else self.columns.size

    @property
    def depth(self) -> int:
        return self.x.shape[-1] * self.columns.size // self.taps

    @property
    def sliding_taps(self) -> int:
        return self.taps if self.taps <= MOST_UNROLLED_TAPS and self.columns.stride == 1 else 1

    @cached_property
    def tiling(self) -> Tiling:
        width, channels = self.out.shape[-2:]
        can_fold = not isinstance(self.weights, View)
        problem = Problem(
            width, channels, self.depth, self.rows.size * self.taps, self.quantized, can_fold, self.sliding_taps
        )
        return choose_tiling(self.target, problem)

    @property
    def units(self) -> int:
        return math.prod(self.out.shape[:-2])

    @property
    def parts(self) -> int:
        return self.tiling.blocks[-1].end

    @property
    def weight_bytes(self) -> int:
        return 0 if isinstance(self.weights, View) else self.weights.nbytes

    @property
    def multiply_adds(self) -> int:
        return self.out.size * self.rows.size * self.taps * self.depth

    @property
    def cycles(self) -> float:
        return self.units * self.tiling.cycles + super().cycles / 4

    def accesses(self) -> tuple[Access, list[Access]]:
        axes = len(self.out.shape) - 2
        x = input_rows(self.rows, self.x, np.arange(self.out.shape[-3]))
        return Access(self.out, axes), [x, *(Access(view, axes) for view in self.inputs()[1:])]

    def write_code(self, frame: Frame) -> None:
        for block in self.tiling.blocks:
            BlockEmitter(self, frame, block).emit()

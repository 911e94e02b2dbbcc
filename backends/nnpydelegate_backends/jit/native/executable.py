"""A program that is loaded and has its memory."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nnpydelegate.nnapi import Array, Model
from nnpydelegate_backends.jit.artifact import ENTRY, Program
from nnpydelegate_backends.jit.native.llvm import Library
from nnpydelegate_backends.jit.native.pages import allocate
from nnpydelegate_backends.jit.native.team import Job
from nnpydelegate_backends.jit.target import CACHE_LINE

_RunTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


class Executable:
    def __init__(self, program: Program, model: Model) -> None:
        self._layout = program.layout
        self._library = Library(program.object_code, ENTRY)
        self._expected = [(operand.dtype, math.prod(operand.shape)) for operand in (*model.inputs, *model.outputs)]
        size = len(program.constants)
        memory = allocate(size + -size % CACHE_LINE + program.layout.arena_bytes)
        self._constants, self.arena = memory[:size], memory[-program.layout.arena_bytes :]
        self._constants[:] = program.constants

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.bind(inputs, outputs)()

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        arrays = [*inputs, *outputs]
        given = [(array.dtype, array.size) for array in arrays]
        if given != self._expected or not all(array.flags.c_contiguous for array in arrays):
            raise ValueError(f"expected contiguous arrays of these types and sizes: {self._expected}; got {given}")
        bases = np.array([array.ctypes.data for array in (self._constants, self.arena, *arrays)], np.uint64)
        entry = self._library.address(ENTRY)
        if self._layout.tasks == [1]:
            run = functools.partial(_RunTask(entry), ctypes.c_void_p(bases.ctypes.data), ctypes.c_int64(0))
        else:
            run = functools.partial(Job(entry, bases, self._layout.tasks))
        vars(run)["keeps_alive"] = (self, bases, arrays)
        return functools.partial(self._run_checked, run) if self._layout.checks_indexes else run

    def _run_checked(self, run: Callable[[], object]) -> None:
        run()
        if self.arena[0]:
            self.arena[0] = 0
            raise IndexError("a gather's index, or the input of a quantized RSQRT, is out of range")

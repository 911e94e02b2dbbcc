"""Measure how many multiply-adds a second one core can do when it does nothing else."""

import ctypes
import timeit

import numpy as np

from nnpydelegate_backends.jit.cpu.codegen.function import Function, module_text
from nnpydelegate_backends.jit.cpu.codegen.integer import dot, dot_factor
from nnpydelegate_backends.jit.cpu.codegen.pointer import Pointer
from nnpydelegate_backends.jit.cpu.codegen.value import PTR
from nnpydelegate_backends.jit.native.llvm import Library, compile_module, host_targets

ACCUMULATORS, ITERATIONS = 12, 200_000


def _rate(quantized: bool) -> float:
    target = host_targets()[0]
    code, lanes = Function(target), target.lanes
    memory = Pointer(code.parameter(PTR), np.dtype(np.int32 if quantized else np.float32))
    x, *totals = ((memory + each * lanes).read(lanes) for each in range(ACCUMULATORS + 1))
    for _ in code.loop(0, ITERATIONS, totals):
        totals[:] = [
            dot(t, dot_factor(x, False), dot_factor(x, True)) if quantized else x.multiply_add(x, t) for t in totals
        ]
    for position, total in enumerate(totals):
        (memory + position * lanes).write(total)
    library = Library(compile_module(module_text(target, [code], [code.definition("spin", "")]), target), "spin")
    spin, data = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin")), np.zeros(1024, np.float32)
    seconds = min(timeit.repeat(lambda: spin(data.ctypes.data), number=1, repeat=500))
    return ACCUMULATORS * ITERATIONS * lanes * (4 if quantized else 1) / seconds


def peak_rates() -> tuple[float, float]:
    """For float32, and for 8-bit integers."""
    return _rate(quantized=False), _rate(quantized=True)

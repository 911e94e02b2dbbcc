"""Measure the limits of one core: its multiply-adds a second when it does nothing else, and its memory bandwidth."""

import ctypes
import timeit
from collections.abc import Callable

import numpy as np

from nnpydelegate.backend import map_code
from nnpydelegate_backends.jit.cpu.codegen.function import Function, module_text
from nnpydelegate_backends.jit.cpu.codegen.pointer import Pointer
from nnpydelegate_backends.jit.cpu.codegen.value import PTR
from nnpydelegate_backends.jit.cpu.formats import format_for
from nnpydelegate_backends.jit.native.compiler import ModuleCompiler
from nnpydelegate_backends.jit.native.host import host_targets
from nnpydelegate_backends.jit.native.linker import ENTRY, link_alone
from nnpydelegate_backends.jit.native.pages import allocate
from nnpydelegate_backends.jit.target import CACHE_LINE

ACCUMULATORS, ITERATIONS = 12, 200_000
STREAMED_BYTES = 256 * 2**20
TARGET = host_targets()[0]


def _best_seconds(emit: Callable[[Pointer], None], memory: np.ndarray, repeat: int) -> float:
    code = Function(TARGET)
    emit(Pointer(code.parameter(PTR), memory.dtype))
    with ModuleCompiler() as compiler:
        key = compiler.submit(module_text(TARGET, [code], [code.definition(ENTRY, "")]), TARGET)
        mapped = map_code(link_alone(compiler.finish()[key]))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(mapped.address)
    return min(timeit.repeat(lambda: function(memory.ctypes.data), number=1, repeat=repeat))


def _rate(quantized: bool) -> float:
    widens = TARGET.widens_bytes and not TARGET.pairs_bytes
    dtype = np.dtype(np.float32 if not quantized else np.int16 if widens else np.int8)
    format, lanes = format_for(TARGET, dtype, np.empty(0, dtype)), TARGET.lanes

    def spin(memory: Pointer) -> None:
        x, *totals = ((memory + each * lanes).read(lanes) for each in range(ACCUMULATORS + 1))
        for _ in memory.code.loop(0, ITERATIONS, totals):
            totals[:] = [format.add_products(total, x, x) for total in totals]
        for position, total in enumerate(totals):
            (memory + position * lanes).write(total)

    seconds = _best_seconds(spin, np.zeros(1024, np.int32 if quantized else np.float32), 300)
    return ACCUMULATORS * ITERATIONS * lanes * format.group / seconds


def peak_rates() -> tuple[float, float]:
    """For float32, and for exact products of 8-bit integers."""
    return _rate(quantized=False), _rate(quantized=True)


def bandwidth() -> float:
    """Bytes a second, reading huge pages in whichever way is fastest: as one stream or several, prefetched or not."""
    block = allocate(STREAMED_BYTES)
    block.fill(1)

    def seconds(streams: int, distance: int) -> float:
        def read(memory: Pointer) -> None:
            total, length = [memory.read(TARGET.vector_bytes)], STREAMED_BYTES // streams - 5 * 1024
            for line in memory.code.loop(0, length // CACHE_LINE, total):
                for start in (memory + line * CACHE_LINE + stream * length for stream in range(streams)):
                    total[0] |= start.read(TARGET.vector_bytes)
                    if distance:
                        (start + distance).prefetch()
            memory.write(total[0])

        return _best_seconds(read, block, 8)

    return STREAMED_BYTES / min(seconds(streams, distance) for streams in (1, 4) for distance in (0, 2048))


if __name__ == "__main__":
    floats, integers = peak_rates()
    print(f"{TARGET.name}: {floats / 1e9:.0f} G float32 and {integers / 1e9:.0f} G 8-bit multiply-adds a second")
    print(f"memory: {bandwidth() / 1e9:.1f} GB a second")

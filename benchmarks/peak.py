"""Measure the limits of one core: its multiply-adds a second when it does nothing else, and its memory bandwidth."""

import ctypes
import timeit
from collections.abc import Callable

import numpy as np

from nnpydelegate.backend import map_code, system
from nnpydelegate_backends.jit.codegen.function import Function, module_text
from nnpydelegate_backends.jit.codegen.pointer import Pointer
from nnpydelegate_backends.jit.codegen.value import PTR
from nnpydelegate_backends.jit.formats import SummedBytes, format_for
from nnpydelegate_backends.jit.formats.base import flat, in_rows
from nnpydelegate_backends.jit.native.compiler import ModuleCompiler
from nnpydelegate_backends.jit.native.linker import ENTRY, link_alone
from nnpydelegate_backends.jit.target import CACHE_LINE, host_targets

SPUN = 3 * 2**23
STREAMED_BYTES = 256 * 2**20
TARGET = host_targets()[0]


def _compiled(emit: Callable[[Pointer], None], memory: np.ndarray) -> Callable[[], object]:
    code = Function(TARGET)
    emit(Pointer(code.parameter(PTR), memory.dtype))
    with ModuleCompiler() as compiler:
        key = compiler.submit(module_text(TARGET, [code], [code.definition(ENTRY, "")]), TARGET)
        mapped = map_code(link_alone(compiler.finish()[key]))
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    return lambda: function(system.callable_from_c(mapped.address))(memory.ctypes.data)


def _best_seconds(call: Callable[[], object], repeat: int) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat))


def spinner(quantized: bool) -> Callable[[], object]:
    """A call that does `SPUN` multiply-adds in registers: of float32, or the quickest exact ones of 8-bit integers."""
    dtype, lanes = np.dtype(np.int8 if quantized else np.float32), TARGET.lanes
    format = format_for(TARGET, dtype, np.empty(0, dtype))
    format = SummedBytes(TARGET, dtype) if quantized and TARGET.widens_bytes else format
    count = 2 * min(6, format.tile_rows(2))

    def spin(memory: Pointer) -> None:
        x, *totals = ((memory + each * lanes).read(lanes) for each in range(count + 1))
        before = in_rows(totals, 2)
        totals = flat(format.enter(before))
        for _ in memory.code.loop(0, SPUN // (count * lanes * format.depth), totals):
            tile = in_rows(totals, 2)
            with memory.code.in_order():
                format.add_round(tile, len(before), lambda *_: x, lambda *_: x)
            totals[:] = flat(tile)
        totals = flat(format.leave(in_rows(totals, 2), before))
        for position, total in enumerate(totals):
            (memory + position * lanes).write(total)

    return _compiled(spin, np.zeros(1024, np.int32 if quantized else np.float32))


def peak_rates() -> tuple[float, float]:
    """Multiply-adds a second at best, for float32 and for 8-bit integers."""
    return SPUN / _best_seconds(spinner(quantized=False), 300), SPUN / _best_seconds(spinner(quantized=True), 300)


def bandwidth() -> float:
    """Bytes a second, reading huge pages in whichever way is fastest: as one stream or several, prefetched or not."""
    block = system.allocate(STREAMED_BYTES)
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

        return _best_seconds(_compiled(read, block), 8)

    return STREAMED_BYTES / min(seconds(streams, distance) for streams in (1, 4, 8) for distance in (0, 2048))


if __name__ == "__main__":
    floats, integers = peak_rates()
    print(f"{TARGET.name}: {floats / 1e9:.0f} G float32 and {integers / 1e9:.0f} G 8-bit multiply-adds a second")
    print(f"memory: {bandwidth() / 1e9:.1f} GB a second")

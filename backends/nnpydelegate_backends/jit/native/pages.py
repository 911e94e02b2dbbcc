"""Taking memory from the system, and giving it back."""

import contextlib
import ctypes
import mmap
import weakref

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.jit.target import CACHE_LINE

HUGE_PAGE = 2 * 1024 * 1024


def allocate(size: int) -> Array:
    """Zeroed bytes. Large blocks ask for huge pages: scattered small ones collide in the second-level cache."""
    if size < HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
        block, alignment = np.zeros(size + CACHE_LINE, np.uint8), CACHE_LINE
    else:
        pages = mmap.mmap(-1, size + -size % HUGE_PAGE + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # a kernel built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE
    return block[-block.ctypes.data % alignment :][:size]


class Arenas:
    """Executables that rarely run at the same time, such as those of one model's shapes, work in the same memory."""

    def __init__(self) -> None:
        self._largest: weakref.ref[Array] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Arenas, ()  # a backend may be sent to another process

    def at_least(self, size: int) -> Array:
        """A line that says whether the arena is taken, and then the arena. Pages cost nothing until they are used."""
        block = self._largest() if self._largest else None
        if block is None or len(block) < CACHE_LINE + size:
            block = allocate(4 * size)  # so that growing shapes leave few smaller ones behind
            self._largest = weakref.ref(block)
        return block


def release_free_memory() -> None:
    """glibc keeps what a compile has freed, which would then count against the application for good."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))

"""Loading machine code into this process."""

import ctypes
import mmap
import os
import tempfile
import weakref
from typing import IO

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class MappedFile:
    """A file's bytes at `address`, for as long as this object lives. Unlike `mmap.mmap`, it holds no descriptor."""

    def __init__(self, descriptor: int, size: int, protection: int = mmap.PROT_READ) -> None:
        self.address: int = _libc.mmap(None, size, protection, mmap.MAP_PRIVATE, descriptor, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if hasattr(mmap, "MADV_HUGEPAGE"):  # only advice: it is up to the kernel and the file system
            _libc.madvise(self.address, size, mmap.MADV_HUGEPAGE)
        # For `numpy.asarray`, whose result is read-only and keeps this object.
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (self.address, True)}
        unmap = weakref.finalize(self, _libc.munmap, self.address, size)
        unmap.atexit = False  # a daemon thread may still be using it


def map_code(code: bytes) -> MappedFile:
    """Make position-independent machine code callable, from the start of a page. Raises `OSError` if forbidden.

    The code is mapped from a file and is never writable, which hardened services (MemoryDenyWriteExecute) allow.
    The kernel also brings the instruction cache up to date when it maps a file's pages, as AArch64 needs.
    """
    with _nameless_file() as file:
        file.write(code)
        file.flush()
        try:
            return MappedFile(file.fileno(), len(code), mmap.PROT_READ | mmap.PROT_EXEC)
        except OSError as error:
            raise OSError(error.errno, f"this process may not load machine code ({error.strerror})") from None


def _nameless_file() -> IO[bytes]:
    try:
        return open(os.memfd_create("nnpydelegate-code"), "r+b")
    except (AttributeError, OSError):  # not Linux, or a service that filters this call
        return tempfile.TemporaryFile()

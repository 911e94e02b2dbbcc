"""The bytes of an interpreter's model, viewed where they lie, and yet valid after the interpreter has gone."""

import contextlib
import ctypes
import functools
import mmap
import os
from ctypes import CFUNCTYPE, c_int, c_size_t, c_ssize_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnpydelegate.runtime import abi
from nnpydelegate.tflite.reader import IDENTIFIER

Bytes = NDArray[np.uint8]

_MAY_MOVE, _MAP_FAILED = 1, -1


class ModelMemory:
    """Use it while the interpreter is alive. The arrays that it returns are read-only, and own what they view."""

    def __init__(self, model_content: bytes | None) -> None:
        self._content = model_content
        content = np.frombuffer(model_content or b"", np.uint8)
        self._regions: dict[int, Bytes] = {content.ctypes.data: content}  # by the address that the runtime uses
        self._copies: dict[tuple[int, int], Bytes] = {}

    def read(self, address: int, size: int) -> Bytes:
        """Only what lies in no file is copied, such as a misaligned constant that the runtime has copied too."""
        start, region = self._region_at(address)
        if address + size <= start + region.size:
            return region[address - start : address - start + size]
        if (address, size) not in self._copies:  # tensors can share a buffer
            self._copies[address, size] = np.frombuffer(bytes((ctypes.c_char * size).from_address(address)), np.uint8)
        return self._copies[address, size]

    def file_at(self, address: int) -> Bytes | None:
        """The whole model, if the address lies in it."""
        region = self._region_at(address)[1]
        return region if region[4:8].tobytes() == IDENTIFIER else None

    def _region_at(self, address: int) -> tuple[int, Bytes]:
        for start, region in self._regions.items():
            if start <= address < start + region.size:
                return start, region
        if span := self._span_at(address):
            with contextlib.suppress(OSError):
                return span.start, self._regions.setdefault(span.start, np.asarray(_SecondMapping(span)))
        return address, np.empty(0, np.uint8)

    def source_at(self, address: int) -> bytes | os.PathLike[str] | None:
        """What another interpreter can load, to have the same model without a copy. The runtime keeps its file open."""
        if self._content or not (span := self._span_at(address)):
            return self._content
        inode, path = self._mapped_files[span]
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.fsencode(link.readlink()) == path and link.stat().st_ino == inode:
                    return _OpenFile(link)
        return None

    def _span_at(self, address: int) -> range | None:
        return next((span for span in self._mapped_files if address in span), None)

    @functools.cached_property
    def _mapped_files(self) -> dict[range, tuple[int, bytes]]:
        """With their inodes and paths. The runtime maps a model shared and read-only.

        A system that cannot list such mappings gets copies.
        """
        try:
            rows = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines()]
        except OSError:
            return {}
        return {
            range(*(int(end, 16) for end in span.split(b"-"))): (int(inode), b"".join(path))
            for span, mode, _, _, inode, *path in rows
            if mode == b"r--s"
        }


class _OpenFile(os.PathLike[str]):
    """A path that names the same file for as long as this object lives."""

    _close = staticmethod(os.close)
    _descriptor = None

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)

    def __fspath__(self) -> str:
        return f"/proc/self/fd/{self._descriptor}"

    def __del__(self) -> None:
        if self._descriptor is not None:
            self._close(self._descriptor)


class _SecondMapping:
    """The same pages at another address. It needs no path, so the file may have been replaced or deleted."""

    _unmap = CFUNCTYPE(c_int, c_void_p, c_size_t)(("munmap", abi.libc))
    _advise = CFUNCTYPE(c_int, c_void_p, c_size_t, c_int)(("madvise", abi.libc))
    _address = _MAP_FAILED

    def __init__(self, span: range) -> None:
        remap = CFUNCTYPE(c_ssize_t, c_void_p, c_size_t, c_size_t, c_int)(("mremap", abi.libc))
        self._size = len(span)
        self._address = remap(span.start, 0, self._size, _MAY_MOVE)  # an old size of 0 asks for a duplicate
        if self._address == _MAP_FAILED:
            raise OSError("the mapping cannot be duplicated")
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (self._size,),
            "data": (self._address, True),
        }

    def release_pages(self, address: int, size: int) -> None:
        """For the store, once it has read them: they stay in the system's file cache, but no longer count as ours."""
        before = address % mmap.PAGESIZE
        self._advise(address - before, size + before, mmap.MADV_DONTNEED)

    def __del__(self) -> None:
        if self._address != _MAP_FAILED:
            self._unmap(self._address, self._size)

"""Looking for the tensors that hold an interpreter's resource variables, which its C interface does not give.

A subgraph points to a `std::unordered_map` from each variable's number to an object, which starts with a table of
methods and then the tensor. The place of that pointer is unknown, so the caller must test each guess.
"""

import contextlib
import ctypes
import os
import struct
from collections.abc import Callable, Collection, Iterator

from nnpydelegate.runtime import abi
from nnpydelegate.runtime.subgraph import Subgraph

Peek = Callable[[int, int], bytes]  # so many bytes at an address, or zeros if it is not a valid one

_SUBGRAPH_WORDS = 256
_MOST_RESOURCES = 4096
_KEY_WORDS = (1, 2)  # where an entry has its key, and after it the object: in libstdc++ and in libc++


@contextlib.contextmanager
def peeking() -> Iterator[Peek]:
    """Reading through the system cannot crash, whatever the address."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def peek(address: int, size: int) -> bytes:
            try:
                return os.pread(memory.fileno(), size, address).ljust(size, b"\0")
            except (OSError, OverflowError):
                return bytes(size)

        yield peek


def guesses(subgraph: Subgraph, numbers: Collection[int], peek: Peek) -> Iterator[dict[int, int]]:
    """Each has the address of a tensor for every one of these variables."""
    for table in _words(peek, subgraph.context.impl, _SUBGRAPH_WORDS):
        _, _, following, count = _words(peek, table, 4)
        entries: list[tuple[int, ...]] = []
        while following and len(entries) < count <= _MOST_RESOURCES:
            entries.append(_words(peek, following, 4))
            following = entries[-1][0]
        for key in _KEY_WORDS:
            found = {entry[key] & 0xFFFFFFFF: entry[key + 1] + 8 for entry in entries}
            if all(number in found for number in numbers):
                yield {number: found[number] for number in numbers}


def holds(address: int, value: abi.TfLiteTensor, peek: Peek) -> bool:
    """Whether a tensor lies at this address, with its own copy of the value."""
    found = abi.TfLiteTensor.from_buffer_copy(peek(address, ctypes.sizeof(value)))
    if not are_alike(found, value) or found.allocation_type != abi.Allocation.DYNAMIC or found.data == value.data:
        return False
    return bool(found.data) and peek(found.data, found.bytes) == ctypes.string_at(value.data, value.bytes)


def are_alike(first: abi.TfLiteTensor, second: abi.TfLiteTensor) -> bool:
    return (first.type, first.bytes) == (second.type, second.bytes)


def _words(peek: Peek, address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"={count}Q", peek(address, 8 * count))

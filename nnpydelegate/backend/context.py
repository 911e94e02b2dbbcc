"""What a backend is given to compile with."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from nnpydelegate.nnapi import Array

_ALIGNMENT = 64


class Cache(Protocol):
    """Bytes kept between processes. Keys are already scoped to the model, the options, the backend and the CPU."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...


class NoCache:
    """A cache that keeps nothing."""

    def get(self, key: str) -> bytes | None:
        return None

    def put(self, key: str, data: bytes) -> None:
        pass


class WeightStore(Protocol):
    """Packed weights, kept once for all shapes, partitions, interpreters and processes."""

    def pack(self, layout: str, sources: Sequence[Array], make: Callable[[], Array]) -> tuple[str, Array]:
        """A key, and the read-only bytes of `make()`, which is called only if nobody has packed them yet.

        `layout` must say all that `make` depends on, other than the values of `sources`: the version of the
        backend too. The bytes are aligned to 64, and are shared for as long as someone holds this very array.
        """

    def find(self, key: str) -> Array | None:
        """The bytes that `pack` gave this key for, perhaps in another process. None if they are gone."""


class UnsharedWeights:
    """A store that packs every time."""

    def pack(self, layout: str, sources: Sequence[Array], make: Callable[[], Array]) -> tuple[str, Array]:
        return "", aligned_bytes(make())

    def find(self, key: str) -> Array | None:
        return None


def aligned_bytes(array: Array) -> Array:
    """A read-only copy, as a `WeightStore` gives them. NumPy asks for huge pages for a large one."""
    block = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    data = block[-block.ctypes.data % _ALIGNMENT :][: array.nbytes]
    data.view(array.dtype).reshape(array.shape)[...] = array
    data.flags.writeable = False
    return data


@dataclass(frozen=True)
class Context:
    cache: Cache = field(default_factory=NoCache)
    num_threads: int = 1
    allow_fp16: bool = False
    loop_timeout: float = 2.0  # seconds that one WHILE may take
    fixed_point_uint8: bool = False  # the interpreter rounds uint8 as the reference kernels do, not as XNNPACK does
    weights: WeightStore = field(default_factory=UnsharedWeights)
    # `with turn(key):` makes other threads wait that compile the same model, so that they then find `key` in the cache.
    turn: Callable[[str], AbstractContextManager[object]] = nullcontext

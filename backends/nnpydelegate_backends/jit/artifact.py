"""A compiled partition, as the cache keeps it."""

import json
import struct
from dataclasses import asdict, dataclass

import numpy as np

from nnpydelegate.nnapi import Array

ENTRY = "run_task"
_SIZES = struct.Struct("<QQ")


@dataclass(frozen=True)
class Layout:
    arena_bytes: int
    tasks: list[int]  # per phase; a phase starts when all tasks of the one before have ended
    checks_indexes: bool  # if so, a bad index sets the arena's first byte


@dataclass(frozen=True)
class Program:
    layout: Layout
    object_code: bytes
    constants: Array

    def to_bytes(self) -> bytes:
        header = json.dumps(asdict(self.layout)).encode()
        return b"".join(
            [_SIZES.pack(len(header), len(self.object_code)), header, self.object_code, self.constants.data]
        )

    @staticmethod
    def from_bytes(data: bytes) -> "Program":
        header_size, code_size = _SIZES.unpack_from(data)
        code = _SIZES.size + header_size
        layout = Layout(**json.loads(data[_SIZES.size : code]))
        return Program(layout, data[code : code + code_size], np.frombuffer(data, np.uint8, offset=code + code_size))

"""A compiled partition as plain data, which the cache or a compiled file keeps. Large weights are only named."""

import json
import struct
from dataclasses import dataclass, fields
from typing import Any

from nnpydelegate.nnapi import Array, Model

_HEADER_SIZE = struct.Struct("<Q")


@dataclass(frozen=True)
class Artifact:
    kernels: bytes  # machine code
    driver: bytes  # machine code: `int run(call)`
    team: bytes  # machine code: `void lead(job)`; empty if every phase is one task
    constants: bytes  # the driver's tables, and then the small constants
    packed: list[str]  # the keys of its packed weights
    borrowed: list[int]  # the positions in `stored_arrays` of the constants that it reads where they lie
    arena_bytes: int
    tasks: list[int]  # per phase; a phase starts when all tasks of the one before have ended
    labels: list[str]  # per step
    operations: list[list[int]]  # per step

    def to_bytes(self) -> bytes:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        blobs = {name: values.pop(name) for name, value in list(values.items()) if isinstance(value, bytes)}
        header = json.dumps([values, {name: len(blob) for name, blob in blobs.items()}]).encode()
        return b"".join([_HEADER_SIZE.pack(len(header)), header, *blobs.values()])

    @staticmethod
    def from_bytes(data: bytes) -> "Artifact":
        position = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(data)[0]
        values: dict[str, Any]
        values, sizes = json.loads(data[_HEADER_SIZE.size : position])
        for name, size in sizes.items():
            values[name], position = data[position : position + size], position + size
        return Artifact(**values)


def stored_arrays(model: Model) -> list[Array]:
    """A model's constants as they are stored, in an order that is the same for equal models. Nothing is decoded."""
    arrays = []
    for operand in dict.fromkeys(operand for operation in model.operations for operand in operation.inputs):
        stored = operand.stored or operand.halves or operand
        if operand.model:
            arrays += stored_arrays(operand.model)
        elif operand.blocks:
            arrays += [operand.blocks.nibbles, operand.blocks.scales]
        elif stored.plain is not None:
            arrays.append(stored.plain)
    return arrays

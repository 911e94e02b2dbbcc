"""Products of bytes that are summed in 16 bits."""

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.jit.codegen import integer
from nnpydelegate_backends.jit.codegen.pointer import Pointer
from nnpydelegate_backends.jit.codegen.value import Value
from nnpydelegate_backends.jit.formats.base import Format, Operands, Totals
from nnpydelegate_backends.jit.formats.inputs import Inputs
from nnpydelegate_backends.jit.formats.integers import PairedWords


class SummedBytes(Format):
    """For x86 without a dot product of bytes: it multiplies pairs of them, and sums four such pairs in 16 bits.

    That is exact only for inputs that `SmallInputs` has prepared. One factor has to be unsigned. For signed inputs the
    weights are stored plus 128, and a round's inputs are followed by what cancels that, for each sum to start from.
    """

    group, depth, operands = 4, 64, 16
    element = "i32"

    @property
    def has_signed_inputs(self) -> bool:
        return self.stored.kind == "u"

    @property
    def needs_decoding(self) -> bool:
        return False

    @property
    def instructions(self) -> float:
        return 2.5 if self.has_signed_inputs else 2.25

    @property
    def input_length(self) -> int:
        return self.depth + 16 * self.has_signed_inputs

    def tile_rows(self, vectors: int) -> int:
        return (self.target.registers - vectors - 2) // (2 * vectors)

    def as_stored(self, weights: Array) -> Array:
        """A round's groups are a square, which is transposed so that each sum's four lie together."""
        groups = np.ascontiguousarray(weights).view(np.uint32).reshape(len(weights), -1, 4, 4).swapaxes(2, 3)
        return (groups.reshape(len(weights), -1) ^ np.uint32(0x80808080 * self.has_signed_inputs)).view(np.uint8)

    def add_round(self, tile: Totals, rows: int, inputs: Inputs, operands: Operands) -> None:
        """Multiplications come in runs, which the core spreads over its pipes best."""
        is_signed = self.has_signed_inputs
        for first in range(4):
            sums: dict[int, list[Value]] = {}
            for step in range(4):
                weights = [operands(4 * first + step, vector).bits_as("i32") for vector in range(len(tile[0]))]
                for row in range(rows):
                    quad = inputs(row, 4 * step + first)
                    factors = ((each, quad) if is_signed else (quad, each) for each in weights)
                    products = [integer.x86("vpmaddubsw", *each) for each in factors]
                    if step == 0 and is_signed:
                        sums[row] = [inputs(row, self.operands + first)] * len(weights)
                    if row in sums:
                        products = [integer.x86("vpaddw", *each) for each in zip(sums[row], products)]
                    sums[row] = products
            ones = quad.code.opaque(quad.like(0x00010001))  # LLVM would load it again for each use, or spill a total
            widened = [[integer.word_products(each, ones) for each in partial] for partial in sums.values()]
            for own, partial in zip(tile, widened):
                own[:] = [integer.x86("vpaddd", *each) for each in zip(own, partial)]


class WidenedBytes(PairedWords):
    """int16 inputs of any size, and weights as `SummedBytes` stores them. The inputs must be in that order too."""

    depth, operands = 4, 2
    SECOND_PAIR = 0x02020202

    def read(self, weights: Pointer, operand: int, vector: int, vectors: int) -> Value:
        quads = (weights + vector * self.target.vector_bytes).read(self.target.vector_bytes)
        return self.widened(quads, weights.code.splat("i32", operand * self.SECOND_PAIR))

    def widened(self, quads: Value, which: Value) -> Value:
        """One pair of each lane's four weights. `which` is 0 or `SECOND_PAIR`."""
        is_signed = self.stored.kind == "i"
        pair = 0x01010000 if is_signed else 0x80018000
        first = quads.code.vector("i32", [pair + lane % 4 * 0x04040404 for lane in range(self.target.lanes)])
        words = integer.shuffle_bytes(quads, first + which).bits_as("i16")
        return words >> 8 if is_signed else words - 128

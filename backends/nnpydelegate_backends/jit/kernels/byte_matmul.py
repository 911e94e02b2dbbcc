"""Matrix products of 8-bit numbers on x86 without a dot product, where most products can be summed in 16 bits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.jit.codegen.pointer import Pointer
from nnpydelegate_backends.jit.codegen.value import Value
from nnpydelegate_backends.jit.formats import SummedBytes
from nnpydelegate_backends.jit.kernels.frame import Frame
from nnpydelegate_backends.jit.kernels.matmul import STREAM_DISTANCE, MatMulKernel
from nnpydelegate_backends.jit.kernels.matmul_results import prefetch_results, store_results
from nnpydelegate_backends.jit.kernels.matmul_shape import BLOCK_SHARE
from nnpydelegate_backends.jit.kernels.panels import Ahead, Panel, PanelKind, write_vectors
from nnpydelegate_backends.jit.kernels.small_inputs import SmallInputs, input_limits

FEWEST_CHANNELS, FEWEST_CHANNELS_FOR_UNSIGNED = 128, 64  # to pay for preparing the rows
FEWEST_WEIGHTS = 2**14
MOST_PADDING = 0.15  # of the depth
MOST_BLOCK_TILES = 64  # so that a block's sums stay in the first-level cache


def suits_summed_bytes(weights: Array, has_signed_inputs: bool) -> bool:
    """The rows have no say, since all shapes share their packed weights."""
    fewest, depth = FEWEST_CHANNELS if has_signed_inputs else FEWEST_CHANNELS_FOR_UNSIGNED, weights[0].size
    is_large = len(weights) >= fewest and weights.size >= FEWEST_WEIGHTS
    return weights.dtype == np.int8 and is_large and -depth % SummedBytes.depth <= MOST_PADDING * depth


@dataclass(eq=False)
class ByteMatMulKernel(MatMulKernel):
    """A whole block of rows is multiplied by a panel, then its outliers are, and then it is stored."""

    @property
    def suits_step(self) -> bool:
        has_integers = self.target.widens_bytes and self.x.dtype in (np.int16, np.uint8)
        weights, is_signed = self.weights, self.x.dtype == np.int16
        return has_integers and isinstance(weights, np.ndarray) and suits_summed_bytes(weights, is_signed)

    @property
    def label(self) -> str:
        return "MatMul"

    @cached_property
    def format(self) -> SummedBytes:
        return SummedBytes(self.target, np.dtype(np.uint8 if self.x.dtype == np.int16 else np.int8))

    @property
    def block_tiles(self) -> int:
        fitting = int(BLOCK_SHARE * self.target.l2_bytes) // (self.tile * self.rounds * self.format.input_length)
        return self.equal_blocks(min(max(2, fitting), MOST_BLOCK_TILES))

    @property
    def units_per_call(self) -> int:
        return min(self.block_tiles, 16)

    @property
    def preparing_cycles(self) -> float:
        return super().preparing_cycles + 0.4 * self.x.size * self.x.dtype.itemsize

    def _pack(self) -> Array:
        """The panels, and then the limits of the inputs."""
        assert isinstance(self.weights, np.ndarray)
        limits = input_limits(self.weights, self.format.has_signed_inputs)
        return np.concatenate([super()._pack(), limits.view(np.uint8)])

    def write_code(self, frame: Frame) -> None:
        code, packed, widest = frame.code, frame.packed(self.packed[0], np.uint8), self.kinds[0]
        limits = (packed + self.weight_bytes).as_type(np.int32)
        inputs = SmallInputs.of(frame, self.format, self.x, self.out.shape[-1], self.tile, self.block_tiles, limits)
        width, size = widest.vectors * self.target.lanes, self.panel_bytes(widest)
        sums = frame.scratch(np.int32, self.block_tiles * self.tile * width * self.streams(widest))
        for block in code.loop(0, (frame.end_unit - frame.first_unit + (self.block_tiles - 1)) // self.block_tiles):
            begin = frame.first_unit + block * self.block_tiles
            first_row, tiles = begin * self.tile, (frame.end_unit - begin).minimum(self.block_tiles)
            outliers, rows = inputs.take(first_row, tiles), (self.x.shape[0] - first_row).minimum(tiles * self.tile)
            for kind in self.kinds:
                for group in self.own_panels(frame, kind):
                    for tile in code.loop(0, tiles):
                        if self.tiles != 1:
                            prefetch_results(
                                self, frame, kind, group.first * widest.channels, first_row + tile * self.tile
                            )
                        self._multiply(kind, inputs, tile, [packed + number * size for number in group.numbers], sums)
                    for stream, number in group.each():
                        panel, own = Panel(self.format, packed + number * size, kind.vectors), sums + stream * width
                        inputs.add_outliers(outliers, panel, own)
                        ends = panel.from_round(self.rounds).start
                        store_results(self, frame, kind, number * widest.channels, first_row, rows, own, ends)

    def _multiply(
        self, kind: PanelKind, inputs: SmallInputs, tile: Value, starts: list[Pointer], sums: Pointer
    ) -> None:
        start, *beside = starts
        ahead = None if beside else Ahead(start + STREAM_DISTANCE, 1)
        if self.tiles != 1:
            size = self.panel_bytes(kind)
            ahead = Ahead(
                start + size + self.fetching_share(tile) * -(-size // self.fetching_tiles), 1 / self.fetching_tiles
            )
        for is_wide in sums.code.either((inputs.is_wide + tile).read().differs(0)):
            panel = Panel(inputs.wide_format if is_wide else self.format, start, kind.vectors)
            rows = [inputs.row(tile * self.tile + row, is_wide) for row in range(self.tile)]
            rounds, totals = self.rounds * self.format.depth // panel.format.depth, panel.zeros(self.tile * len(starts))
            panel.multiply(rows, rounds, totals, multiple=rounds, ahead=ahead, beside=beside)
            write_vectors(sums + tile * (len(totals) * self.target.lanes), totals)

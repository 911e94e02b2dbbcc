"""How a matrix product is cut into tiles, blocks and chunks, and its weights packed into panels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate.nnapi.sizes import ceiling, is_fixed, typical
from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.steps import MatrixProduct
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.jit.codegen.value import Value
from nnpydelegate_backends.jit.formats import Format, format_for
from nnpydelegate_backends.jit.kernels.frame import Packed
from nnpydelegate_backends.jit.kernels.panels import (
    PanelKind,
    panel_kinds,
    tile_rows,
)
from nnpydelegate_backends.jit.kernels.step import Access, CpuKernel, Rows

BLOCK_SHARE, CHUNK_SHARE = 0.4, 0.125  # of the second-level cache, for the rows and for the weights in use
TILES_PER_CALL = 8  # to pay for decoding or copying the weights
_FETCHING_TILES = 4  # of a block, where the number of rows is symbolic
FEWEST_PANELS_OF_A_STREAM = 4
_CYCLES_TO_START_A_STREAM = 1500  # until the core has seen enough of it to fetch ahead


@dataclass(eq=False)
class MatMulShape(CpuKernel, MatrixProduct):
    """A unit is a tile of rows, and a part is a panel."""

    @cached_property
    def format(self) -> Format:
        if isinstance(self.weights, View):
            return Format(self.target, self.weights.dtype)
        return format_for(self.target, self.x.dtype, self.weights, self.half_weights)

    @cached_property
    def kinds(self) -> list[PanelKind]:
        return panel_kinds(self.target, self.out.shape[-1])

    @cached_property
    def tile(self) -> int:
        return tile_rows(self.format, self.kinds[0].vectors, self.out.shape[-2])

    @property
    def tiles(self) -> int:
        """Of one batch."""
        return ceiling(self.out.shape[-2], self.tile)

    @property
    def rounds(self) -> int:
        return ceiling(self.x.shape[-1], self.format.depth)

    @property
    def block_tiles(self) -> int:
        tile_bytes = self.tile * typical(self.x.shape[-1]) * self.x.dtype.itemsize
        return self.equal_blocks(max(2, int(BLOCK_SHARE * self.target.l2_bytes) // tile_bytes))

    def equal_blocks(self, most: int) -> int:
        return ceiling(self.tiles, ceiling(self.tiles, most)) if is_fixed(self.tiles) else most

    @property
    def fetching_tiles(self) -> int:
        """How many tiles of a block each fetch a share of the next chunk. All that are there should be enough."""
        called = max(self.tiles // self.row_shares, 1) if is_fixed(self.tiles) else _FETCHING_TILES
        return min(self.block_tiles, called)

    def fetching_share(self, tile: Value) -> Value:
        return tile if self.fetching_tiles == self.block_tiles else tile.minimum(self.fetching_tiles - 1)

    @property
    def chunk_rounds(self) -> int:
        if self.tiles == 1 or isinstance(self.weights, View):
            return self.rounds
        size = self.rounds * self.format.operands * self.kinds[0].vectors * self.target.vector_bytes
        rounds, multiple = (
            -(-self.rounds // math.ceil(size / (CHUNK_SHARE * self.target.l2_bytes))),
            math.gcd(self.rounds, 4),
        )
        return rounds + -rounds % multiple

    @property
    def keeps_sums(self) -> bool:
        """Whether each tile of a block has sums of its own, to go on from."""
        return self.chunk_rounds != self.rounds

    @property
    def units(self) -> int:
        return math.prod(self.out.shape[:-2]) * self.tiles

    @property
    def parts(self) -> int:
        return ceiling(self.out.shape[-1], self.kinds[0].channels)

    @property
    def units_per_call(self) -> int:
        prepares = self.format.needs_decoding or isinstance(self.weights, View)
        return min(self.block_tiles, TILES_PER_CALL) if prepares else 1

    @property
    def preparing_cycles(self) -> float:
        streams = self.streams(self.kinds[0])
        return streams * _CYCLES_TO_START_A_STREAM if streams > 1 else 0

    @property
    def decoding_cycles(self) -> float:
        return 0.1 * self.weight_bytes if self.format.needs_decoding and self.tiles != 1 else 0

    @property
    def cuts_its_own_strips(self) -> bool:
        return True

    @property
    def weight_bytes(self) -> int:
        return typical(sum(self.panel_bytes(kind) * (kind.end - kind.first) for kind in self.kinds))

    @property
    def multiply_adds(self) -> int:
        return self.out.size * self.x.shape[-1]

    @property
    def cycles(self) -> float:
        products = self.multiply_adds / self.target.lanes / self.format.group
        return products * self.format.instructions / self.target.multipliers + super().cycles / 2

    def accesses(self) -> tuple[Access, list[Access]]:
        *batches, rows, _ = self.out.shape
        ends = Rows.in_tiles(rows, self.tile)
        reads = [Access(view, len(batches) + 1, ends) for view in (self.x, *self.operands)]
        whole = [Access(self.weights, 0)] if isinstance(self.weights, View) else []
        return Access(self.out, len(batches) + 1, ends), reads + whole

    @property
    def operands(self) -> list[View]:
        return [view for root in (self.value, self.zero_point) if root for view in expr.views(root)]

    def panel_bytes(self, kind: PanelKind) -> int:
        """With a zero point, each panel ends in the sums of its channels."""
        return kind.vectors * (self.rounds * self.format.round_bytes + self.target.vector_bytes * bool(self.zero_point))

    @cached_property
    def packed(self) -> list[Packed]:
        weights = self.weights
        if isinstance(weights, View):
            return []
        sources = [weights] if isinstance(weights, np.ndarray) else [weights.nibbles, weights.scales]
        layout = f"panels of {self.target.panel_vectors} {self.format} {bool(self.zero_point)}"
        return [Packed(layout, sources, self._pack)]

    def _pack(self) -> Array:
        packed, start = np.empty(self.weight_bytes, np.uint8), 0
        sums = self.format.channel_sums(self.weights) if self.zero_point else np.empty(0, np.int32)
        sums = np.pad(sums, (0, -len(sums) % self.target.lanes))
        for kind in self.kinds:
            count, channel = kind.end - kind.first, kind.first * self.kinds[0].channels
            panels = packed[start:][: count * self.panel_bytes(kind)].reshape(count, -1)
            for at in range(count):  # one at a time, in cache
                first, width = channel + at * kind.channels, kind.vectors * self.target.lanes
                weights = self.format.pack(self.weights, first, 1, kind.vectors)[0]
                panels[at, : len(weights)], panels[at, len(weights) :] = weights, sums[first:][:width].view(np.uint8)
            start += panels.size
        return packed

    def streams(self, kind: PanelKind) -> int:
        is_bound_by_memory = math.prod(self.out.shape[:-1]) == 1 and self.packed
        is_wide = is_bound_by_memory and kind.end - kind.first >= FEWEST_PANELS_OF_A_STREAM * self.target.streams
        return self.target.streams if is_wide else 1

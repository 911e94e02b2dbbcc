"""Rows of inputs, unsigned bytes or signed numbers of 9 bits, made small enough for `SummedBytes` to multiply exactly.

A round is four vectors of int16, and each of its sums takes one pair from each vector. A sum is at most the length of
its eight inputs times the length of its eight weights. Most inputs of a trained model are far below the top of their
range, so that nearly always fits 16 bits. Where it does not, the largest pairs are taken out and put on a list of
*outliers*, which are multiplied one by one. A tile with too many of those is *wide*: it stays in int16.
"""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.jit.codegen.integer import add_word_products, word_products
from nnpydelegate_backends.jit.codegen.pointer import Pointer, Run
from nnpydelegate_backends.jit.codegen.value import Value
from nnpydelegate_backends.jit.formats import SummedBytes, WidenedBytes
from nnpydelegate_backends.jit.kernels.frame import Frame
from nnpydelegate_backends.jit.kernels.panels import Panel, read_vectors, write_vectors

# Of applying an outlier to a channel, and of listing it, in the time that a wide tile loses on a pair and a channel.
OUTLIER_COST, LISTING_COST = 6, 700
_OUTLIER = range(4)  # its words: its row and its group of the depth (times the lanes), its half of that, and its pair
_STREAMS = 4  # parts of the list that are worked through in turns. It ends in outliers of zero, to fill them
_SUMS = 8  # in a round
_LARGEST_SUM = 2**15 - 1


def input_limits(weights: Array, has_signed_inputs: bool) -> Array:
    """For each sum of each round, the highest squared length of its inputs that is safe with every channel.

    Unsigned inputs reach furthest with the weights of one sign alone.
    """
    longest = np.ones(-(-weights.shape[1] // SummedBytes.depth) * _SUMS, np.int32)
    for first in range(0, len(weights), 64):  # in cache
        some = weights[first : first + 64]
        some = some if has_signed_inputs else np.concatenate([some.clip(0, None), some.clip(None, 0)])
        squares = np.square(np.pad(some, [(0, 0), (0, -some.shape[1] % SummedBytes.depth)]), dtype=np.int16)
        pairs = squares.view(np.uint32)
        pairs = ((pairs & 0xFFFF) + (pairs >> 16)).reshape(len(some), -1, 4, _SUMS)
        longest = np.maximum(longest, pairs.sum(axis=2, dtype=np.int32).max(axis=0).ravel())
    return (_LARGEST_SUM**2 // longest).astype(np.int32)


@dataclass(frozen=True)
class SmallInputs:
    """A block of tiles."""

    frame: Frame
    format: SummedBytes
    x: View
    tile: int
    most_outliers: float  # of a tile's pairs. With more, it is quicker left wide
    limits: Pointer
    bytes: Pointer  # [row, round, input]
    words: Pointer  # likewise, for wide tiles
    is_wide: Pointer  # by tile
    outliers: Pointer
    removed: Pointer  # the pairs of one round

    @staticmethod
    def of(
        frame: Frame, format: SummedBytes, x: View, channels: int, tile: int, tiles: int, limits: Pointer
    ) -> "SmallInputs":
        most_outliers = 1 / (OUTLIER_COST + LISTING_COST / channels)
        rounds, pairs = tiles * tile * -(-x.shape[-1] // format.depth), format.depth // 2
        memory = [
            (np.int8, rounds * format.input_length),
            (np.int16, rounds * format.depth),
            (np.int8, tiles),
            (np.int32, int(most_outliers * rounds + 3) * pairs * len(_OUTLIER)),
            (np.int32, pairs),
        ]
        return SmallInputs(frame, format, x, tile, most_outliers, limits, *(frame.scratch(*each) for each in memory))

    @property
    def wide_format(self) -> WidenedBytes:
        return WidenedBytes(self.format.target, self.format.stored)

    def row(self, row: Value, is_wide: bool = False) -> Pointer:
        rounds = -(-self.x.shape[-1] // self.format.depth)
        if is_wide:
            return self.words + row * (rounds * self.format.depth)
        return self.bytes + row * (rounds * self.format.input_length)

    def take(self, first_row: Value, tiles: Value) -> Value:
        """Returns the number of outliers. A last, partial tile repeats its last row."""
        code, listed = self.frame.code, [self.frame.code.index(0)]
        for tile in code.loop(0, tiles, listed):
            before, most = listed[0], listed[0] + int(self.most_outliers * self.tile * self.x.shape[-1] / 2)
            for row in code.loop(tile * self.tile, (tile + 1) * self.tile, listed):
                for round, vectors in self._rounds(first_row + row, listed):
                    self._take_round(row, round, vectors, listed, most)
            is_wide = listed[0] > most
            listed[0] = before.where(is_wide, listed[0])
            (self.is_wide + tile).write(is_wide.to("i8"))
            for row in code.loop(tile * self.tile, (tile + is_wide.to("i64")) * self.tile):
                for round, vectors in self._rounds(first_row + row):
                    groups = vectors[0].joined(vectors[1]).joined(vectors[2].joined(vectors[3])).bits_as("i64")
                    place = self.row(row, is_wide=True) + round * self.format.depth
                    place.write(groups.shuffle([at % 4 * 4 + at // 4 for at in range(self.format.operands)]))
        (self.outliers + listed[0] * len(_OUTLIER)).write(code.vector("i32", [0] * _STREAMS * len(_OUTLIER)))
        return listed[0]

    def _rounds(self, row: Value, carried: list[Value] | None = None) -> Iterator[tuple[Value, list[Value]]]:
        source, width = self.frame.row(self.x, 1, row.minimum(self.x.shape[0] - 1)), 2 * _SUMS
        for start, size in self.frame.code.pieces(self.x.shape[-1], self.format.depth, carried):
            runs = [[Run(0, at, min(width, size - at))] * (at < size) for at in range(0, self.format.depth, width)]
            vectors = [(source + start).gather(each, width, fill=0).to("i16", signed=False) for each in runs]
            yield start // self.format.depth, vectors

    def _write(self, row: Pointer, round: Value, vectors: list[Value]) -> None:
        place, total = row + round * self.format.input_length, sum(vectors[1:], vectors[0])
        for half in range(2):
            (place + half * self.format.depth // 2).write(vectors[2 * half].joined(vectors[2 * half + 1]).to("i8"))
        if self.format.has_signed_inputs:
            (place + self.format.depth).write(word_products(total, total.like(-128)).to("i16"))

    def _take_round(self, row: Value, round: Value, vectors: list[Value], listed: list[Value], most: Value) -> None:
        code, limit = self.frame.code, (self.limits + round * _SUMS).read(_SUMS)
        lengths = [word_products(each, each) for each in vectors]
        is_doubtful = sum(lengths[1:], lengths[0]) > limit
        saturated = [_saturates(each) for each in vectors if self.format.has_signed_inputs]
        is_doubtful = functools.reduce(operator.or_, saturated, is_doubtful)
        kept = [each.bits_as("i32") for each in vectors]
        for _ in code.loop(0, (is_doubtful.any_lane() & (listed[0] <= most)).to("i64"), state := [*kept, *listed]):
            lengths = [length.like(0).where(each, length) for each, length in zip(saturated, lengths)] or lengths
            is_any_over = (sum(lengths[1:], lengths[0]) > limit).any_lane()
            for _ in code.loop(0, is_any_over.to("i64") * len(vectors), lengths):
                longest, is_over = functools.reduce(Value.maximum, lengths), sum(lengths[1:], lengths[0]) > limit
                lengths[:] = [each.like(0).where(is_over & each.equals(longest), each) for each in lengths]
            remaining = [each.where(length > 0, 0) for each, length in zip(kept, lengths)]
            state[:] = *remaining, self._list(row, round, [a ^ b for a, b in zip(kept, remaining)], listed[0])
        *kept, listed[0] = state
        self._write(self.row(row), round, [each.bits_as("i16") for each in kept])

    def _list(self, row: Value, round: Value, removed: list[Value], listed: Value) -> Value:
        code, lanes, flags = self.frame.code, self.format.target.lanes, [each.differs(0) for each in removed]
        write_vectors(self.removed, removed)
        waiting = [flags[0].joined(flags[1]).joined(flags[2].joined(flags[3])).bits_as("i32").first_lane()]
        end = listed + waiting[0].intrinsic("ctpop").to("i64")
        for position in code.loop(listed, end, waiting):
            others = waiting[0] & (waiting[0] - 1)
            pair = ((waiting[0] ^ others) - 1).intrinsic("ctpop")
            quad = round.to("i32") * self.format.operands + (pair & 6) * 2 + (pair >> 3)
            half = (pair & 1) * WidenedBytes.SECOND_PAIR
            words = row.to("i32") * lanes, quad * lanes, half, (self.removed + pair.to("i64")).read()
            for word, value in zip(_OUTLIER, words):
                (self.outliers + position * len(_OUTLIER) + word).write(value)
            waiting[0] = others
        return end

    def add_outliers(self, count: Value, panel: Panel, sums: Pointer) -> None:
        """To a panel's [row, channel]."""
        code, lanes = self.frame.code, self.format.target.lanes
        # Neighbours in the list mostly share a row, and each would wait for the other's store.
        length = (count + (_STREAMS - 1)) // _STREAMS
        for position in code.loop(0, length):
            for stream in range(_STREAMS):
                entry = self.outliers + (position + length * stream) * len(_OUTLIER)
                row, quad, half, pair = ((entry + word).read() for word in _OUTLIER)
                quads = panel.start.as_type(np.int32) + quad.to("i64") * panel.vectors
                place = sums + row.to("i64") * panel.vectors
                weights = [
                    self.wide_format.widened(each, half.repeated(lanes)) for each in read_vectors(quads, panel.vectors)
                ]
                totals = zip(read_vectors(place, panel.vectors), weights)
                write_vectors(place, [add_word_products(total, pair.repeated(lanes), each) for total, each in totals])


def _saturates(words: Value) -> Value:
    """Which pairs do not fit bytes, or could overflow 16 bits when both are multiplied by 255."""
    is_wide = ((words + 128) >> 8).bits_as("i32").differs(0)
    return is_wide | (abs(word_products(words, words.like(1))) > 128)

"""Choosing a matrix product's register tile, by a model of the core's ports and caches."""

import functools
from typing import NamedTuple

from nnpydelegate_backends.jit.target import Target

LATENCY = 4.5  # cycles before an accumulator can be added to again
LOADS_PER_CYCLE = 1.8
WIDE_LOADS_PER_CYCLE = 1.1  # of 64 bytes, broadcasts included, as measured
FAR_BYTES_PER_CYCLE = 12
L2_BYTES_PER_CYCLE = 40
MOST_PIXELS = 16
# A second kind of block or tile doubles the code to compile, so it has to save this share of the cycles.
VARIANT_COST, EMULATED_VARIANT_COST = 0.01, 0.05


class Problem(NamedTuple):
    width: int  # output pixels in a unit
    channels: int
    depth: int  # consecutive input elements in each run of the reduction
    runs: int
    quantized: bool
    can_fold: bool
    sliding_taps: int  # how many runs a pixel shares with its neighbours; 1 if none


class ChannelBlock(NamedTuple):
    """Blocks `first` to `end` each cover `channels` output channels with `vectors` accumulators per pixel."""

    first: int
    end: int
    channels: int
    vectors: int
    pixels: int
    held_taps: int  # with the weights of that many taps in registers, each input is loaded once for all of them


class Tiling(NamedTuple):
    """With a `fold` above 1, that many neighbouring lanes share an output channel and are summed at the end.

    That keeps the lanes busy when the channels do not fill whole vectors.
    """

    cycles: float  # per unit
    fold: int
    blocks: tuple[ChannelBlock, ...]


def _block_cost(target: Target, problem: Problem, fold: int, vectors: int, taps: int) -> tuple[float, int, int]:
    """The cycles of one block, its best tile width, and `taps`."""
    emulated = problem.quantized and not target.has_dot
    # LLVM needs some for the constants of the last steps, and loads the next tap's weights early.
    reserved = 2 * problem.quantized + 4 * (fold > 1) + 2 * (problem.runs > 1) if target.registers > 16 else 0
    operands = 2 * vectors * taps + 4 if emulated else vectors * taps + 1 + reserved
    group = fold * (4 if problem.quantized else 1)
    steps = problem.runs * -(-problem.depth // group)
    weight_bytes = steps * vectors * target.vector_bytes
    bandwidth = L2_BYTES_PER_CYCLE if weight_bytes < target.l2_bytes / 3 else FAR_BYTES_PER_CYCLE
    stream = vectors * target.vector_bytes / bandwidth if weight_bytes > 0.6 * target.l1_bytes else 0
    load_rate = WIDE_LOADS_PER_CYCLE if target.vector_bytes == 64 else LOADS_PER_CYCLE
    ragged = 2 * problem.runs * (problem.depth % group > 0 and (problem.quantized or problem.depth < group))

    def tile_cost(pixels: int) -> float:
        products: float = pixels * vectors
        if emulated:  # four instructions each, and more to split the operands into 16-bit halves
            products = 4 * products + 2 * (pixels + taps - 1) / taps + 3 * vectors
        loads = vectors + (pixels + taps - 1) / taps
        step = max(products / 2, loads / load_rate, LATENCY, stream) + 0.15 * loads + 0.05 * stream + 0.3 / taps
        finish = pixels * vectors * (1.5 * (fold - 1) + 2) / fold
        return steps * step + ragged * pixels + finish + 8

    def row_cost(widest: int) -> float:
        """The tiles of `tile_sizes` have two sizes. Each is priced once, since a row of audio has very many tiles."""
        count = -(-problem.width // widest)
        pixels, wider = divmod(problem.width, count)
        cycles = sum([tile_cost(pixels + 1)] * wider + [tile_cost(pixels)] * (count - wider))
        return cycles * (1 + EMULATED_VARIANT_COST * (emulated and wider > 0))

    most = min(MOST_PIXELS, problem.width, (target.registers - operands) // vectors)
    widths = range(max(1, most - 2), most + 1)
    return min(((row_cost(each), each, taps) for each in widths), default=(float("inf"), 1, 1))


@functools.lru_cache(maxsize=1024)
def choose_tiling(target: Target, problem: Problem) -> Tiling:
    candidates = []
    variant_cost = EMULATED_VARIANT_COST if problem.quantized and not target.has_dot else VARIANT_COST
    fills_vectors = problem.channels % target.lanes == 0 and problem.channels > target.lanes
    largest_fold = target.lanes if problem.can_fold and not fills_vectors else 1
    for fold in (2**power for power in range(largest_fold.bit_length())):
        per_vector = target.lanes // fold
        for vectors in range(1, min(8, -(-problem.channels // per_vector)) + 1):
            whole, rest = divmod(problem.channels, vectors * per_vector)
            cycles, blocks = 0.0, []
            for first, end, channels in ((0, whole, vectors * per_vector), (whole, whole + bool(rest), rest)):
                if end > first:
                    used = -(-channels // per_vector)
                    cost, *tile = min(
                        _block_cost(target, problem, fold, used, taps) for taps in {1, problem.sliding_taps}
                    )
                    cycles += cost * (end - first)
                    blocks.append(ChannelBlock(first, end, channels, used, *tile))
            candidates.append(Tiling(cycles * (1 + variant_cost * (len(blocks) - 1)), fold, tuple(blocks)))
    return min(candidates)

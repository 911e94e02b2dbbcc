"""Find the layers that a large graph repeats, so that the page can draw each kind once."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnpydelegate.report.facts import Record
from nnpydelegate.report.views import edges

_SMALL_GRAPH = 400  # nodes; up to this many are always drawn in full
_LAYER_SIZES = range(4, 513)
_FEWEST_HIDDEN = 40


@dataclass(frozen=True)
class Repeat:
    """The nodes of a run of equal layers, without its first layer."""

    nodes: list[Record]
    layers: int
    layer_size: int


def find_repeats(nodes: Sequence[Record]) -> list[Repeat]:
    """Layers are equal if they have the same ops, backends and reason codes, so that no refusal gets hidden."""
    if len(nodes) <= _SMALL_GRAPH:
        return []
    steps = [node for node in nodes if not node["folded"]]
    codes: dict[Hashable, int] = {}
    kinds = ((node["op"], node["backend"], *(reason["code"] for reason in node["reasons"])) for node in steps)
    sequence = np.array([codes.setdefault(kind, len(codes)) for kind in kinds])
    links = [(producer, reader) for producer, reader in edges(nodes) if producer["folded"]]
    repeats = []
    for start, size, layers in _runs(sequence):
        hidden = {node["index"]: node for node in steps[start : start + size * layers]}
        shown: set[int] = set()
        for producer, reader in reversed(links):  # weights go with their readers, unless one of those is drawn
            if reader["index"] in hidden and producer["index"] not in shown:
                hidden[producer["index"]] = producer
            else:
                shown.add(producer["index"])
                hidden.pop(producer["index"], None)
        repeats.append(Repeat([hidden[index] for index in sorted(hidden)], layers, size))
    return repeats


def _runs(sequence: NDArray[np.int_]) -> Iterator[tuple[int, int, int]]:
    """The start, layer size and layer count of each stretch that repeats the layer before it, the longest first."""
    pending = [(0, len(sequence))]
    while pending:
        first, end = pending.pop()
        part = sequence[first:end]
        found = [_longest_run(part, size) for size in _LAYER_SIZES if 3 * size <= len(part)]
        start, size, layers = max(found, key=lambda run: run[1] * run[2], default=(0, 0, 0))
        if layers >= 2 and size * layers >= _FEWEST_HIDDEN:
            yield first + start, size, layers
            pending += [(first, first + start - size), (first + start + size * layers, end)]


def _longest_run(sequence: NDArray[np.int_], size: int) -> tuple[int, int, int]:
    breaks = np.flatnonzero(np.concatenate([[True], sequence[size:] != sequence[:-size], [True]]))
    lengths = np.diff(breaks) - 1
    longest = int(lengths.argmax())
    return int(breaks[longest]) + size, size, int(lengths[longest]) // size

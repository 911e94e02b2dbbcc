"""A translated model, and how the caller's arrays meet its inputs and outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from nnpydelegate.nnapi import Array


class BadValue(IntEnum):
    """What makes a run fail, as it does in TFLite."""

    INDEX = 1
    DIVISOR = 2

    def error(self) -> Exception:
        if self is BadValue.INDEX:
            return IndexError("a gather's index is out of range")
        return ZeroDivisionError("FLOOR_DIV divides by 0")


BindByName = Callable[[dict[str, Array], dict[str, Array]], Callable[[], object]]


class Edge(NamedTuple):
    name: str
    dtype: np.dtype[Any]  # in the graph; the caller's array is converted if it has another


@dataclass
class Edges:
    inputs: list[Edge | None] = field(default_factory=list)  # None for one whose values do not matter
    outputs: list[Edge] = field(default_factory=list)
    fixed: dict[str, Array] = field(default_factory=dict)  # constants that the runtime is given as inputs
    moderate: list[int] = field(default_factory=list)  # the inputs that the graph assumes to be moderate
    extents: list[tuple[int, Array]] = field(default_factory=list)  # the inputs that are indexes, with their limits
    fault: str | None = None  # one more output, which is 0 or the `BadValue` that the graph met

    def bind(self, by_name: BindByName, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        named_inputs, converted_inputs = _named(self.inputs, inputs)
        named_outputs, converted_outputs = _named(self.outputs, outputs)
        fault = np.zeros(1, np.float32)
        if self.fault:
            named_outputs[self.fault] = fault
        call = by_name(named_inputs | self.fixed, named_outputs)
        if not (converted_inputs or converted_outputs or self.extents or self.fault):
            return call

        def checked_call() -> None:
            for position, extents in self.extents:
                if ((inputs[position] < 0) | (inputs[position] >= extents)).any():
                    raise BadValue.INDEX.error()
            for callers, graphs in converted_inputs:
                graphs[...] = callers
            call()
            if fault[0]:
                raise BadValue(int(fault[0])).error()
            with np.errstate(over="ignore"):  # beyond float16 lies its infinity
                for callers, graphs in converted_outputs:
                    callers[...] = graphs

        return checked_call


class Translation(NamedTuple):
    onnx: bytes
    edges: Edges


def _named(edges: Sequence[Edge | None], arrays: Sequence[Array]) -> tuple[dict[str, Array], list[tuple[Array, Array]]]:
    """The arrays that the graph uses, and those among the caller's that it cannot use, each with its stand-in."""
    named, converted = {}, []
    for edge, array in zip(edges, map(np.atleast_1d, arrays)):
        if edge:
            named[edge.name] = array if array.dtype == edge.dtype else np.empty(array.shape, edge.dtype)
            if named[edge.name] is not array:
                converted.append((array, named[edge.name]))
    return named, converted

"""Reading Android's NNAPI test vectors: JSON Lines, one case a line, plain or gzipped."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnpydelegate.base.errors import UsageError
from nnpydelegate.nnapi import Array, Op, OperandType

MAX_LINE_BYTES = 64 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_LIFETIMES = ("input", "output", "constant", "temporary", "no_value", "subgraph")
_OPERAND_TYPES = {**OperandType.__members__, "SUBGRAPH": OperandType.MODEL}


@dataclass(frozen=True)
class CaseOperand:
    type: OperandType
    dimensions: tuple[int, ...]
    scale: float
    zero_point: int
    channel_scales: Array | None
    channel_dim: int
    omitted: bool
    value: Array | None
    subgraph: int | None


class CaseOperation(NamedTuple):
    type: Op
    inputs: list[int]
    outputs: list[int]


class CaseGraph(NamedTuple):
    operands: list[CaseOperand]
    operations: list[CaseOperation]
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True, repr=False)
class Case:
    """Values are flat. An input with no values is an omitted operand."""

    name: str
    min_feature_level: int | None
    relaxed: bool
    expect_failure: bool
    graph: CaseGraph
    subgraphs: list[CaseGraph]
    input_values: list[Array]
    expected_outputs: list[Array]
    ignored_outputs: list[int]
    multinomial_tolerance: float

    def __repr__(self) -> str:
        return f"Case({self.name!r})"


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Raises `UsageError`, naming the line, for a file that does not hold cases."""
    cases = []
    for number, line in _numbered_lines(path):
        try:
            cases.append(parse_case(json.loads(line)))
        except KeyError as error:
            raise UsageError(f"{path}, line {number}: the case lacks {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: not a test case: {error}") from None
    if not cases:
        raise UsageError(f"{path} holds no cases")
    return cases


def _numbered_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, bytes]]:
    try:
        with open(path, "rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), start=1):
                if len(line) > MAX_LINE_BYTES:
                    raise UsageError(f"{path}, line {number}: a case may take up to {MAX_LINE_BYTES >> 20} MiB")
                if line.strip():
                    yield number, line
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def parse_case(record: Any) -> Case:
    if not isinstance(record, dict):
        raise ValueError(f"expected an object, not {type(record).__name__}")
    subgraphs = record.get("subgraphs", [])
    graph = _parse_graph(record, len(subgraphs))
    return Case(
        name=str(record["name"]),
        min_feature_level=record.get("min_feature_level"),
        relaxed=bool(record.get("relaxed")),
        expect_failure=bool(record.get("expect_failure")),
        graph=graph,
        subgraphs=[_parse_graph(subgraph, len(subgraphs)) for subgraph in subgraphs],
        input_values=_value_lists(record, "input_values", len(graph.inputs)),
        expected_outputs=_value_lists(record, "expected_outputs", len(graph.outputs)),
        ignored_outputs=_indexes(record.get("ignored_outputs", []), len(graph.outputs), "output"),
        multinomial_tolerance=float(record.get("multinomial_tolerance", 0)),
    )


def _parse_graph(record: Any, subgraph_count: int) -> CaseGraph:
    operands = [_parse_operand(operand, subgraph_count) for operand in record["operands"]]

    def ends(item: Any) -> list[list[int]]:
        return [_indexes(item[key], len(operands), "operand") for key in ("inputs", "outputs")]

    operations = [
        CaseOperation(_named(Op.__members__, item["type"], "operation"), *ends(item)) for item in record["operations"]
    ]
    return CaseGraph(operands, operations, *ends(record))


def _parse_operand(record: Any, subgraph_count: int) -> CaseOperand:
    lifetime = record["lifetime"]
    if lifetime not in _LIFETIMES:
        raise ValueError(f"unknown lifetime {lifetime!r}")
    return CaseOperand(
        type=_named(_OPERAND_TYPES, record["type"], "operand type"),
        dimensions=tuple(map(int, record["dimensions"])),
        scale=float(record.get("scale", 0)),
        zero_point=int(record.get("zero_point", 0)),
        channel_scales=_values(record["channel_scales"]) if "channel_scales" in record else None,
        channel_dim=int(record.get("channel_dim", 0)),
        omitted=lifetime == "no_value",
        value=_values(record["value"]) if lifetime == "constant" else None,
        subgraph=_indexes([record["subgraph"]], subgraph_count, "subgraph")[0] if lifetime == "subgraph" else None,
    )


def _named(members: Mapping[str, Any], name: str, kind: str) -> Any:
    if name not in members:
        raise ValueError(f"unknown {kind} {name!r}")
    return members[name]


def _indexes(indexes: Sequence[int], count: int, kind: str) -> list[int]:
    for index in indexes:
        if not isinstance(index, int) or not 0 <= index < count:
            raise ValueError(f"there is no {kind} {index!r}")
    return list(indexes)


def _values(values: Any) -> Array:
    return np.array(values, np.float64).reshape(-1)  # holds every NNAPI type exactly, and parses "nan" and "inf"


def _value_lists(record: Any, key: str, count: int) -> list[Array]:
    if len(record[key]) != count:
        raise ValueError(f"{key} has {len(record[key])} entries, not {count}")
    return [_values(values) for values in record[key]]

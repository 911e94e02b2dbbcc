"""What a report holds, and what follows from it. Every record is a dict in the shape that `schema.json` gives."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Protocol

from nnpydelegate.base.reasons import Reason

Record = dict[str, Any]

ANDROID_PARTITIONS = 3  # the default of max_number_delegated_partitions in Android's own delegate


class ReportParts(Protocol):
    """Met by an analysis, which computes each part when first asked, and by a saved report."""

    @property
    def target(self) -> Record: ...
    @property
    def nodes(self) -> list[Record]: ...
    @property
    def partitions(self) -> list[Record]: ...
    @property
    def subgraphs(self) -> list[Record]: ...
    @property
    def sweep(self) -> list[Record]: ...
    @property
    def blockers(self) -> list[Record]: ...


class RefusalKind(Enum):
    """Who can do something about a refusal. The values are headings."""

    NNAPI = "NNAPI cannot express it"
    BACKEND = "The backend declined"
    OPTION = "Dropped by an option"
    FAILURE = "Failed"
    PENDING = "On the CPU until it is compiled"
    FOLLOWER = "Follows another node"


_KINDS = {
    Reason.BACKEND.name: RefusalKind.BACKEND,
    Reason.EXCLUDED.name: RefusalKind.OPTION,
    Reason.PARTITION_LIMIT.name: RefusalKind.OPTION,
    Reason.SLOWER_THAN_CPU.name: RefusalKind.OPTION,
    Reason.COMPILE_FAILED.name: RefusalKind.FAILURE,
    Reason.EXECUTION_FAILED.name: RefusalKind.FAILURE,
    Reason.PENDING.name: RefusalKind.PENDING,
    Reason.FOLLOWER.name: RefusalKind.FOLLOWER,
}


def kind_of(code: str) -> RefusalKind:
    return _KINDS.get(code, RefusalKind.NNAPI)


def summarize(nodes: Sequence[Record], partitions: Sequence[Record]) -> Record:
    delegated = [node for node in nodes if node["backend"] is not None]
    levels = [node["min_feature_level"] for node in nodes]
    return {
        "nodes": len(nodes),
        "delegated_nodes": len(delegated),
        "coverage": len(delegated) / len(nodes) if nodes else 1.0,
        "multiply_adds": sum(node["multiply_adds"] for node in nodes),
        "delegated_multiply_adds": sum(node["multiply_adds"] for node in delegated),
        "partitions": len(partitions),
        "boundary_bytes": sum(part["input_bytes"] + part["output_bytes"] for part in partitions),
        "min_feature_level": None if None in levels else max(levels, default=None),
    }


def group_refusals(nodes: Sequence[Record]) -> list[Record]:
    """One record per cause, by kind and then by size. A failure is listed even if another backend stepped in."""
    backends: dict[tuple[str, str, str], dict[str | None, None]] = {}
    members: dict[tuple[str, str, str], dict[tuple[int, int], None]] = {}
    for node in nodes:
        for reason in node["reasons"]:
            if node["backend"] is None or kind_of(reason["code"]) is RefusalKind.FAILURE:
                cause = reason["code"], node["op"], reason["message"]
                backends.setdefault(cause, {})[reason["backend"]] = None
                members.setdefault(cause, {})[node["subgraph"], node["index"]] = None
    kinds = list(RefusalKind)
    causes = sorted(members, key=lambda cause: (kinds.index(kind_of(cause[0])), -len(members[cause])))
    return [
        {
            "kind": kind_of(code).name,
            "code": code,
            "op": op,
            "message": message,
            "backends": [name for name in backends[code, op, message] if name is not None],
            "nodes": [list(address) for address in members[code, op, message]],
        }
        for code, op, message in causes
    ]

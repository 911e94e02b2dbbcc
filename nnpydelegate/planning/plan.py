"""The result of planning."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnpydelegate.backend import Backend
from nnpydelegate.base.errors import NotFullyDelegated
from nnpydelegate.base.reasons import Refusal
from nnpydelegate.mapping import Lowering
from nnpydelegate.planning.claims import Claims
from nnpydelegate.tflite.graph import Graph, Node, Tensor

_CAUSES_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Partition:
    """Nodes that one backend runs in one call. Handed to TFLite by itself, it becomes exactly one kernel."""

    backend: Backend
    level: int
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]  # by index, without the constants
    outputs: tuple[Tensor, ...]
    # `nodes`, and perhaps a folded first node that counts with them though TFLite cannot hand it over.
    members: tuple[Node, ...]
    cut: str | None = None  # why `check_partition` would not let it go on into the next partition


@dataclass(frozen=True, eq=False)
class Plan:
    claims: Claims
    partitions: tuple[Partition, ...]  # in execution order
    # By node index: why it is on the CPU or, for a delegated node, why it is not on a preferred backend.
    refusals: Mapping[int, tuple[Refusal, ...]]
    # For a subgraph that only delegated nodes call: a partition that it runs inside. It then has none of its own.
    caller: Partition | None = None

    @property
    def graph(self) -> Graph:
        return self.claims.graph

    @property
    def lowering(self) -> Lowering:
        return self.claims.lowering

    def cpu_nodes(self) -> list[Node]:
        delegated = {node for partition in self.partitions for node in partition.members}
        return [node for node in self.graph.nodes if node not in delegated and not self.caller]

    def with_folded_producers(self, partition: Partition) -> list[Node]:
        """A partition's nodes and the folded nodes that they read, wherever those are: enough to run it alone."""
        indexes = {node.index for node in partition.nodes}
        pending = list(indexes)
        while pending:
            for earlier in self.claims.needs[pending.pop()]:
                if earlier in self.claims.folded and earlier not in indexes:
                    indexes.add(earlier)
                    pending.append(earlier)
        return [self.graph.nodes[index] for index in sorted(indexes)]


def check_full(plans: Sequence[Plan]) -> None:
    """Raise, with the reasons, if any node stays on the CPU."""
    causes: defaultdict[str, list[str]] = defaultdict(list)
    count = 0
    for plan in plans:
        for node in plan.cpu_nodes():
            count += 1
            address = f"{plan.graph.index}:{node.index}" if plan.graph.index else str(node.index)
            for refusal in plan.refusals[node.index]:
                causes[f"{node.op}: {refusal.code.name}: {refusal.message}"].append(address)
    if not count:
        return
    lines = [
        f"{cause} (node {nodes[0]}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
        for cause, nodes in causes.items()
    ]
    if len(lines) > _CAUSES_SHOWN:
        lines[_CAUSES_SHOWN:] = [f"and {len(lines) - _CAUSES_SHOWN} more causes, which `analyze` lists"]
    total = sum(len(plan.graph.nodes) for plan in plans)
    raise NotFullyDelegated(f"require_full: {count} of {total} nodes stay on the CPU: {'; '.join(lines)}")

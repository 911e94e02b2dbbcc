"""What an interpreter knows about a graph beyond its file."""

from collections.abc import Set
from dataclasses import dataclass

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.mapping import Lowering
from nnpydelegate.planning.claims import PRECOMPUTED
from nnpydelegate.tflite.graph import Graph, Node, Tensor, downstream

TAKEN = Refusal(Reason.EXCLUDED, "another delegate runs it")


@dataclass(frozen=True)
class LiveGraph:
    graph: Graph
    is_entry_point: bool = True  # the user runs it, rather than a WHILE or an IF
    taken: Set[int] = frozenset()  # the nodes that another delegate holds
    dynamic: Set[Tensor] = frozenset()  # sized while running
    precomputed: Set[Tensor] = frozenset()  # filled while allocating, when a delegate's kernel cannot run

    def vetoes(self) -> dict[int, list[Refusal]]:
        def is_precomputed(node: Node) -> bool:
            return not self.precomputed.isdisjoint(node.outputs)

        early = downstream(self.graph.nodes, self.precomputed, starts=is_precomputed, needs_all=True)
        return {node.index: [PRECOMPUTED] for node in early} | {index: [TAKEN] for index in self.taken}

    def sized_by_data(self, lowering: Lowering) -> set[Tensor]:
        """The runtime also calls some tensors dynamic whose shapes the mapping can work out."""

        def is_dynamic(node: Node) -> bool:
            return not self.dynamic.isdisjoint(node.outputs) and not lowering.min_level(node)

        return {tensor for node in downstream(self.graph.nodes, starts=is_dynamic) for tensor in node.outputs}

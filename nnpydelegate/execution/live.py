"""What an interpreter knows about a graph beyond its file."""

from collections.abc import Set
from dataclasses import dataclass

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.planning.claims import PRECOMPUTED
from nnpydelegate.tflite.graph import Graph, Tensor

TAKEN = Refusal(Reason.EXCLUDED, "another delegate runs it")


@dataclass(frozen=True)
class LiveGraph:
    graph: Graph
    is_entry_point: bool = True  # the user runs it, rather than a WHILE or an IF
    taken: Set[int] = frozenset()  # the nodes that another delegate holds
    dynamic: Set[Tensor] = frozenset()  # sized while running
    precomputed: Set[Tensor] = frozenset()  # filled while allocating, when a delegate's kernel cannot run

    def vetoes(self) -> dict[int, list[Refusal]]:
        vetoes = {index: [TAKEN] for index in self.taken}
        precomputed = set(self.precomputed)
        for node in self.graph.nodes:
            varying = [tensor for tensor in node.inputs if tensor and tensor.data is None]
            if precomputed.intersection(node.outputs) or (varying and precomputed.issuperset(varying)):
                precomputed.update(node.outputs)
                vetoes.setdefault(node.index, [PRECOMPUTED])
        return vetoes

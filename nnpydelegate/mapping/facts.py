"""What is true of a graph at any shapes and any level. It is worked out once and shared by every Lowering."""

from collections import Counter

from nnpydelegate.mapping.weights import Weights
from nnpydelegate.tflite.graph import Graph, Node, Tensor

_SHAPE_READERS = frozenset({"SHAPE", "RANK", "ZEROS_LIKE"})  # they never look at their input's values


class GraphFacts:
    def __init__(self, graph: Graph) -> None:
        self.faults = _find_faults(graph)
        self.weights = Weights(graph, self.faults)
        self.producers: dict[Tensor, Node] = {}
        self.foldable: set[Tensor] = set()  # computed from weights and shapes alone
        for node in graph.nodes:
            if node in self.faults:
                continue
            self.producers.update(dict.fromkeys(node.outputs, node))
            if node.op in _SHAPE_READERS or all(t in self.weights or t in self.foldable for t in inputs_of(node)):
                self.foldable.update(node.outputs)
        uses = Counter(tensor for node in graph.nodes for tensor in inputs_of(node))
        # Folding these would leave a constant with no reader to follow into a partition, so they stay operations.
        self.unread_constants = {
            node
            for node in graph.nodes
            if all(tensor in self.weights for tensor in inputs_of(node)) and uses.keys().isdisjoint(node.outputs)
        }
        uses.update(graph.outputs)
        self.read = set(uses)
        self.shared_variables = {tensor for tensor, count in uses.items() if tensor.is_variable and count > 1}


def facts_of(graph: Graph) -> GraphFacts:
    return graph.derive(GraphFacts)


def inputs_of(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor is not None]


def _find_faults(graph: Graph) -> dict[Node, str]:
    """The nodes that break the rule that a tensor is written once, before it is read."""
    writes = Counter(tensor for node in graph.nodes for tensor in node.outputs)
    writes.update(set(graph.inputs))
    pending = set(writes) - set(graph.inputs)
    faults = {}
    for node in graph.nodes:
        for tensor in inputs_of(node):
            if tensor in pending:
                faults[node] = f"tensor {tensor.index} is read before it is written"
            elif writes[tensor] > 1:
                faults[node] = f"tensor {tensor.index} has more than one source"
        for tensor in node.outputs:
            if writes[tensor] > 1 or tensor.is_variable:
                faults[node] = f"tensor {tensor.index} has more than one source"
        pending.difference_update(node.outputs)
    return faults

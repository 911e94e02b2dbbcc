"""Split a graph into groups of nodes with one owner each, in linear time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from nnpydelegate.tflite.graph import Graph, Node, Tensor, TensorType

# An owner is any number from 0 up that stands for a backend, or one of these.
CPU = -1
FOLLOWER = -2  # the node joins the first group that needs it, so some node must

_CONTROL_FLOW = ("CALL_ONCE", "IF", "WHILE")


@dataclass(frozen=True)
class Group:
    owner: int
    nodes: list[int]  # ascending


def ordered_nodes(graph: Graph) -> list[Node]:
    """The nodes that keep their order: those to which TFLite ascribes side effects, and those that share state."""
    users = Counter(tensor for node in graph.nodes for tensor in set(node.inputs) if tensor and tensor.is_variable)

    def is_shared_state(tensor: Tensor | None) -> bool:
        return tensor is not None and (tensor.type is TensorType.RESOURCE or users[tensor] > 1)

    return [
        node
        for node in graph.nodes
        if node.op in _CONTROL_FLOW or any(map(is_shared_state, (*node.inputs, *node.outputs)))
    ]


def early_nodes(graph: Graph) -> list[Node]:
    """The ordered nodes that may run before all the others: they set resource variables up, or read their old values.

    A streaming model reads and assigns each of its variables in turn. With the reads first, nothing cuts it up.
    """
    variables: dict[Tensor | None, tuple[str, str]] = {}
    assigned: set[tuple[str, str]] = set()
    early: list[Node] = []
    for node in ordered_nodes(graph):
        variable = variables.get(node.inputs[0]) if node.inputs else None
        if node.op == "VAR_HANDLE":
            variables.update(dict.fromkeys(node.outputs, (node.options.container, node.options.shared_name)))
            early.append(node)
        elif node.op == "ASSIGN_VARIABLE" and variable:
            assigned.add(variable)
        elif node.op == "READ_VARIABLE" and variable:
            if variable not in assigned:
                early.append(node)
        elif node.op == "CALL_ONCE" and not assigned:
            early.append(node)
        else:
            break  # it may change any variable
    return early


def dependencies(graph: Graph) -> list[list[int]]:
    """For each node, the earlier nodes that must run before it."""
    producers: dict[Tensor | None, int] = {}
    needs = []
    for node in graph.nodes:
        needs.append([producers[tensor] for tensor in node.inputs if tensor in producers])
        producers.update(dict.fromkeys(node.outputs, node.index))
    early = dict.fromkeys(early_nodes(graph))
    others = [node for node in ordered_nodes(graph) if node not in early]
    # The CPU runs its ready nodes in the graph's order, so an early read precedes the assignment that it must.
    for earlier, later in (*pairwise(early), *pairwise(others)):
        needs[later.index].append(earlier.index)
    return needs


def partition(needs: Sequence[Sequence[int]], owners: Sequence[int]) -> list[Group]:
    """Drain the ready nodes of one owner, then switch. The groups are in execution order, so there is no cycle."""
    dependents: list[list[int]] = [[] for _ in needs]
    for node, earlier_nodes in enumerate(needs):
        for earlier in earlier_nodes:
            dependents[earlier].append(node)
    waiting_for = [len(earlier_nodes) for earlier_nodes in needs]
    ready: defaultdict[int, list[int]] = defaultdict(list)
    for node in range(len(needs)):
        if not waiting_for[node]:
            ready[owners[node]].append(node)

    groups: list[Group] = []
    group_of = [0] * len(needs)

    def drain(owner: int) -> None:
        while queue := ready[FOLLOWER] or ready[owner]:
            node = queue.pop()
            group_of[node] = len(groups) - 1
            for dependent in dependents[node]:
                waiting_for[dependent] -= 1
                if not waiting_for[dependent]:
                    ready[owners[dependent]].append(dependent)

    drain(FOLLOWER)
    while candidates := [owner for owner, nodes in ready.items() if nodes]:
        if not groups and owners[0] != FOLLOWER:
            owner = owners[0]  # TFLite always lets the first node open the first group
        elif CPU in candidates:
            owner = CPU  # the CPU's groups cost nothing, and may let a backend's grow
        else:
            owner = min(candidates, key=lambda candidate: ready[candidate][0])
        groups.append(Group(owner, []))
        drain(owner)

    for node in reversed(range(len(needs))):
        if owners[node] == FOLLOWER:
            group_of[node] = min(group_of[dependent] for dependent in dependents[node])
    for node, group in enumerate(group_of):
        groups[group].nodes.append(node)
    return groups

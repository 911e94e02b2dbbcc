"""Where each node of a model runs, once the subgraphs that run inside their callers' partitions are counted there."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass

from nnpydelegate.planning import Partition, Plan
from nnpydelegate.tflite.graph import Graph, Node
from nnpydelegate.tflite.options import called_subgraphs


@dataclass(frozen=True)
class Whereabouts:
    partitions: list[tuple[Plan, Partition]]  # those that run, by subgraph and in execution order
    homes: dict[Node, Partition]  # of the delegated nodes
    absorbed: set[int]  # the subgraphs whose callers are all delegated


class CallGraph:
    """Which nodes call which subgraphs: loops, branches and composites."""

    def __init__(self, graphs: Sequence[Graph], entry_points: Collection[int] = ()) -> None:
        self._entry_points = {0, *entry_points}
        self._callers: defaultdict[int, list[tuple[int, Node]]] = defaultdict(list)
        callees: defaultdict[int, list[int]] = defaultdict(list)
        for graph in graphs:
            for node in graph.nodes:
                for callee in called_subgraphs(node):
                    self._callers[callee].append((graph.index, node))
                    callees[graph.index].append(callee)
        waiting = Counter({index: len(callers) for index, callers in self._callers.items()})
        order = [graph.index for graph in graphs if not waiting[graph.index]]
        for index in order:  # grows while it is read
            for callee in callees[index]:
                waiting[callee] -= 1
                order += [] if waiting[callee] else [callee]
        known = {graph.index: None for graph in graphs}
        # Callers come before their callees, except in a damaged model whose calls form a circle.
        self._order = [index for index in dict.fromkeys([*order, *known]) if index in known]

    def uses(self) -> dict[int, int]:
        """How many places each subgraph is run from. A loop's body counts once, however often it goes round."""
        uses: dict[int, int] = {}
        for index in self._order:
            uses[index] = sum(uses.get(caller, 1) for caller, _ in self._callers[index]) or 1
        return uses

    def lowest_levels(self, plans: Sequence[Plan]) -> dict[Node, int | None]:
        """A node that no level takes alone, for want of shapes, may be taken as a part of its callers."""
        by_index = {plan.graph.index: plan for plan in plans}
        levels: dict[Node, int | None] = {}
        for index in self._order:
            plan, outer = by_index[index], [levels.get(node) or 0 for _, node in self._callers[index]]
            inherited = max(outer) if outer and all(outer) else None
            levels.update({node: plan.lowering.min_level(node) or inherited for node in plan.graph.nodes})
        return levels

    def locate(self, plans: Sequence[Plan], fallen: Container[Partition] = ()) -> Whereabouts:
        by_index = {plan.graph.index: plan for plan in plans}
        homes: dict[Node, Partition] = {}
        absorbed = set()
        for index in self._order:
            plan, hosts = by_index[index], [homes.get(node) for _, node in self._callers[index]]
            if hosts and hosts[0] and all(hosts) and index not in self._entry_points:
                absorbed.add(index)
                homes.update(dict.fromkeys(plan.graph.nodes, hosts[0]))
            else:
                homes.update({node: part for part in plan.partitions if part not in fallen for node in part.members})
        running = [plan for plan in plans if plan.graph.index not in absorbed]
        partitions = [(plan, part) for plan in running for part in plan.partitions if part not in fallen]
        return Whereabouts(partitions, homes, absorbed)

"""Count the subgraphs of loops, branches and composites with the nodes that call them."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from nnpydelegate.planning import Partition, Plan
from nnpydelegate.tflite.graph import Node


@dataclass(frozen=True)
class Whereabouts:
    partitions: list[tuple[Plan, Partition]]  # those that run, by subgraph and in execution order
    homes: dict[Node, Partition]  # of the delegated nodes, wherever their subgraph is


def locate(plans: Sequence[Plan], fallen: Container[Partition] = ()) -> Whereabouts:
    partitions = [(plan, part) for plan in plans for part in plan.partitions if part not in fallen]
    homes = {node: part for _, part in partitions for node in part.members}
    for plan in plans:
        if plan.caller and (host := homes.get(plan.caller.nodes[-1])):
            homes.update(dict.fromkeys(plan.graph.nodes, host))
    return Whereabouts(partitions, homes)


def count_uses(plans: Sequence[Plan]) -> dict[Node, int]:
    """From how many places each node is run. A loop's body counts once, however often it goes round."""
    uses: dict[Node, int] = {}
    for plan, callers in _callers_first(plans):
        uses.update(dict.fromkeys(plan.graph.nodes, sum(uses[node] for node in callers) or 1))
    return uses


def lowest_levels(plans: Sequence[Plan]) -> dict[Node, int | None]:
    """A node that no level takes alone, for want of shapes, may be taken as a part of its callers."""
    levels: dict[Node, int | None] = {}
    for plan, callers in _callers_first(plans):
        outer = [levels[node] or 0 for node in callers]
        inherited = max(outer) if outer and all(outer) else None
        levels.update({node: plan.lowering.min_level(node) or inherited for node in plan.graph.nodes})
    return levels


def _callers_first(plans: Sequence[Plan]) -> Iterator[tuple[Plan, list[Node]]]:
    by_index = {plan.graph.index: plan for plan in plans}
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(by_index, ()))
    callers: defaultdict[int, list[Node]] = defaultdict(list)
    for index, plan in by_index.items():
        for node in plan.graph.nodes:
            for callee in node.subgraphs:
                callers[callee.index].append(node)
                order.add(callee.index, index)
    return ((by_index[index], callers[index]) for index in order.static_order() if index in by_index)

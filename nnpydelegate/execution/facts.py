"""What running has found out, for a report to read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnpydelegate.base.reasons import Refusal
from nnpydelegate.execution.placement import Placement
from nnpydelegate.execution.states import Ready
from nnpydelegate.planning import Partition, Plan
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Graph, callees


class RunFacts(NamedTuple):
    plans: Sequence[Plan]  # with the partitions as they were handed over, and the backends that won them
    options: Options
    on_cpu: Mapping[Partition, Refusal]  # those that the CPU runs after all, at their latest shapes


def run_facts(placements: Sequence[Placement]) -> RunFacts:
    """Several placements come from several Delegates of one interpreter. The last one gives the CPU's reasons."""
    last = placements[-1]
    plans, on_cpu = [], {}
    for plan in last.plans:
        index, partitions = plan.graph.index, []
        for runner in (runner for placement in placements for runner in placement.runners.get(index, ())):
            partition, current = _moved_to(plan.graph, runner.partition), runner.current()
            if isinstance(current, Ready):
                partition = replace(partition, backend=current.backend)
            elif current:
                on_cpu[partition] = current
            partitions.append(partition)
        lost = {node: (refusal,) for (subgraph, node), refusal in last.lost.items() if subgraph == index}
        plans.append(replace(plan, partitions=tuple(partitions), refusals={**plan.refusals, **lost}))
    callers = {graph.index: part for plan in plans for part in plan.partitions for graph in callees(part.nodes)}
    plans = [replace(plan, caller=plan.caller and callers.get(plan.graph.index, plan.caller)) for plan in plans]
    return RunFacts(plans, last.options, on_cpu)


def _moved_to(graph: Graph, partition: Partition) -> Partition:
    """The same partition, in another reading of its graph."""
    return replace(
        partition,
        nodes=tuple(graph.nodes[node.index] for node in partition.nodes),
        members=tuple(graph.nodes[node.index] for node in partition.members),
        inputs=tuple(graph.tensors[tensor.index] for tensor in partition.inputs),
        outputs=tuple(graph.tensors[tensor.index] for tensor in partition.outputs),
    )

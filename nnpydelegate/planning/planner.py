"""From claims to partitions, within the limits that the options set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.mapping import Lowering
from nnpydelegate.nnapi import Shape
from nnpydelegate.planning.claims import Claims, Vetoes, claim_nodes
from nnpydelegate.planning.folded import settle_folded
from nnpydelegate.planning.grouping import CPU, FOLLOWER, Group, partition
from nnpydelegate.planning.options import Options
from nnpydelegate.planning.plan import Partition, Plan
from nnpydelegate.tflite.graph import Graph, Node, Tensor

Shapes = Mapping[Tensor, Shape]


def plan_model(
    graphs: Sequence[Graph],
    options: Options,
    shapes: Mapping[int, Shapes] | None = None,
    vetoes: Mapping[int, Vetoes] | None = None,
) -> list[Plan]:
    """Plan all subgraphs, which share `max_partitions`. `shapes` and `vetoes` are keyed by subgraph index."""
    options.check_against(graphs)
    lowerings = [Lowering(graph, (shapes or {}).get(graph.index)) for graph in graphs]
    return plan_lowered(lowerings, options, vetoes or {})


def plan_lowered(lowerings: Sequence[Lowering], options: Options, vetoes: Mapping[int, Vetoes]) -> list[Plan]:
    """To plan again under other options or vetoes, pass the earlier plans' lowerings: no node is mapped twice."""
    claims = [claim_nodes(each.graph, each, options, vetoes.get(each.graph.index, {})) for each in lowerings]
    return arrange(claims, options)


def arrange(claims: Sequence[Claims], options: Options) -> list[Plan]:
    """Partition the claims of all subgraphs."""
    # Dropping a partition can move shared constants to the CPU, which reshapes the others: so look again.
    remaining = claims
    while True:
        plans = [_partition_graph(graph_claims, options) for graph_claims in remaining]
        dropped = _only_folded(plans) or _over_the_limits(plans, options)
        if not dropped:
            return [replace(plan, claims=original) for plan, original in zip(plans, claims)]
        remaining = [_without(plan, dropped) for plan in plans]


def _only_folded(plans: Sequence[Plan]) -> dict[Partition, Refusal]:
    """These arise only beside a backend of a lower level, for which their nodes are not folded."""
    return {
        part: Refusal(Reason.OPERAND_VALUE, "its partition would compute nothing but constants", part.backend.name)
        for plan in plans
        for part in plan.partitions
        if all(plan.lowering.is_folded(node, part.level) for node in part.nodes)
    }


def _over_the_limits(plans: Sequence[Plan], options: Options) -> dict[Partition, Refusal]:
    partitions = [part for plan in plans for part in plan.partitions]
    dropped = {}
    for rank, part in enumerate(sorted(partitions, key=lambda part: -len(part.members))):
        if len(part.members) < options.min_partition_nodes:
            message = f"min_partition_nodes is {options.min_partition_nodes}; its partition has {len(part.members)}"
        elif options.max_partitions is not None and rank >= options.max_partitions:
            message = f"max_partitions is {options.max_partitions}; its partition is not among the largest"
        else:
            continue
        dropped[part] = Refusal(Reason.PARTITION_LIMIT, message, part.backend.name)
    return dropped


def _without(plan: Plan, dropped: Mapping[Partition, Refusal]) -> Claims:
    refusals = {
        node.index: dropped[part]
        for part in plan.partitions
        if part in dropped
        for node in part.nodes
        if node.index not in plan.claims.folded
    }
    return plan.claims.refusing(refusals)


def _partition_graph(claims: Claims, options: Options) -> Plan:
    settled = settle_folded(claims)
    nodes = claims.graph.nodes
    backends = {id(backend): backend for backend in settled.backends.values()}
    owners = [CPU if node.index in settled.refusals else FOLLOWER for node in nodes]
    for index, backend in settled.backends.items():
        owners[index] = id(backend)
    groups = [group for group in partition(claims.needs, owners) if group.owner != CPU]

    handed_over = [[nodes[index] for index in _replaceable(group, claims)] for group in groups]
    partitions = []
    for group, own, (inputs, outputs) in zip(groups, handed_over, _boundaries(claims.graph, handed_over)):
        backend, members = backends[group.owner], tuple(nodes[index] for index in group.nodes)
        partitions.append(Partition(backend, options.level_for(backend), tuple(own), inputs, outputs, members))
    return Plan(claims, tuple(partitions), settled.refusals)


def _replaceable(group: Group, claims: Claims) -> list[int]:
    """TFLite runs the graph's first node first, so it would split that node off a group that waits for another.

    Only a folded node can be in that position. It is left to TFLite, whose result goes unread.
    """
    if group.nodes[0] != 0:
        return group.nodes
    inside = set(group.nodes)
    waits = any(not inside.issuperset(claims.needs[index]) for index in group.nodes)
    return group.nodes[1:] if waits else group.nodes


def _boundaries(graph: Graph, groups: Sequence[Sequence[Node]]) -> list[tuple[tuple[Tensor, ...], tuple[Tensor, ...]]]:
    """The inputs and outputs of each group."""
    group_of = {node: position for position, nodes in enumerate(groups) for node in nodes}
    made_by = {tensor: position for node, position in group_of.items() for tensor in node.outputs}
    inputs: list[set[Tensor]] = [set() for _ in groups]
    outputs: list[set[Tensor]] = [set() for _ in groups]
    for reader, tensors in [*((group_of.get(node), node.inputs) for node in graph.nodes), (None, graph.outputs)]:
        for tensor in tensors:
            if tensor is None or tensor.data is not None or (maker := made_by.get(tensor)) == reader:
                continue
            if maker is not None:
                outputs[maker].add(tensor)
            if reader is not None:
                inputs[reader].add(tensor)
    return [(_by_index(read), _by_index(written)) for read, written in zip(inputs, outputs)]


def _by_index(tensors: set[Tensor]) -> tuple[Tensor, ...]:
    return tuple(sorted(tensors, key=lambda tensor: tensor.index))

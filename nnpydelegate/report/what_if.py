"""Plan a model again under other assumptions: at each feature level, and with each refused op supported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nnpydelegate.backend import Backend
from nnpydelegate.nnapi.levels import LEVELS
from nnpydelegate.planning import Plan, plan_lowered
from nnpydelegate.planning.claims import Claims
from nnpydelegate.planning.options import Options
from nnpydelegate.planning.planner import arrange
from nnpydelegate.report.facts import Kind, Record, kind_of
from nnpydelegate.report.hints import hint_for
from nnpydelegate.report.wording import count
from nnpydelegate.tflite.graph import Node

# Each op tried costs one more partitioning, and a model can have as many custom ops as nodes.
MAX_BLOCKERS = 32


@dataclass(frozen=True)
class Outcome:
    nodes: int
    multiply_adds: int
    partitions: int


def _outcome(plans: Sequence[Plan], costs: Mapping[Node, int]) -> Outcome:
    partitions = [part for plan in plans for part in plan.partitions]
    nodes = [node for part in partitions for node in part.members]
    return Outcome(len(nodes), sum(costs[node] for node in nodes), len(partitions))


def sweep_levels(plans: Sequence[Plan], options: Options, costs: Mapping[Node, int]) -> list[Record]:
    min_levels = [plan.lowering.min_level(node) for plan in plans for node in plan.graph.nodes]
    rows = []
    for level in LEVELS:
        at_level = replace(options, feature_level=level, strict=False)
        outcome = _outcome(plan_lowered([plan.lowering for plan in plans], at_level, vetoes={}), costs)
        rows.append(
            {
                "feature_level": level,
                "expressible_nodes": sum(needed is not None and needed <= level for needed in min_levels),
                "delegated_nodes": outcome.nodes,
                "delegated_multiply_adds": outcome.multiply_adds,
                "partitions": outcome.partitions,
            }
        )
    return rows


def rank_blockers(plans: Sequence[Plan], options: Options, costs: Mapping[Node, int]) -> list[Record]:
    """The ops that NNAPI or the backends refused, with what supporting each alone would gain."""
    before = _outcome(plans, costs)
    all_multiply_adds = sum(costs.values())

    def payoff(after: Outcome) -> tuple[float, int]:
        """The shares of multiply-adds gained, nodes gained and partitions merged. A new partition cancels a node."""
        merged = before.partitions - after.partitions
        shares = (
            (after.multiply_adds - before.multiply_adds) / max(all_multiply_adds, 1),
            (after.nodes - before.nodes + min(merged, 0)) / len(costs),
            max(merged, 0) / max(before.partitions, 1),
        )
        return sum(shares), merged

    ranked = []
    for op, blocked in _blocked_by_op(plans, costs).items():
        candidates = [backend for plan, node in blocked for backend in options.candidates(plan.graph, node)]
        trials = []
        for backend in {id(backend): backend for backend in candidates}.values():
            claims = _supporting(plans, blocked, backend, options)
            trials.append((_outcome(arrange(claims, options), costs), backend))
        after, backend = max(trials, key=lambda trial: payoff(trial[0]))
        refusals = [refusal for plan, node in blocked for refusal in plan.refusals[node.index]]
        record = {
            "op": op,
            "backend": backend.name,
            "nodes": [[plan.graph.index, node.index] for plan, node in blocked],
            "partitions_before": before.partitions,
            "partitions_after": after.partitions,
            "nodes_gained": after.nodes - before.nodes,
            "multiply_adds_gained": after.multiply_adds - before.multiply_adds,
            "message": f"supporting {op} ({count(len(blocked), 'node')}) would {_effect(before, after)}",
            "hint": hint_for(op, refusals, [plan.lowering.min_level(node) for plan, node in blocked]),
        }
        ranked.append((payoff(after), record))
    return [record for _, record in sorted(ranked, key=lambda entry: entry[0], reverse=True)]


def _blocked_by_op(plans: Sequence[Plan], costs: Mapping[Node, int]) -> dict[str, list[tuple[Plan, Node]]]:
    blocked: dict[str, list[tuple[Plan, Node]]] = {}
    for plan in plans:
        for index, refusals in plan.claims.refusals.items():
            kinds = {kind_of(refusal.code.name) for refusal in refusals}
            if index not in plan.claims.backends and kinds <= {Kind.NNAPI, Kind.BACKEND}:
                node = plan.graph.nodes[index]
                blocked.setdefault(node.op, []).append((plan, node))
    heaviest = sorted(blocked, key=lambda op: -sum(1 + costs[node] for _, node in blocked[op]))
    return {op: blocked[op] for op in heaviest[:MAX_BLOCKERS]}


def _supporting(
    plans: Sequence[Plan], blocked: Sequence[tuple[Plan, Node]], backend: Backend, options: Options
) -> list[Claims]:
    granted: dict[Plan, dict[int, Backend]] = {plan: {} for plan in plans}
    for plan, node in blocked:
        if any(backend is candidate for candidate in options.candidates(plan.graph, node)):
            granted[plan][node.index] = backend
    return [plan.claims.granting(granted[plan]) for plan in plans]


def _effect(before: Outcome, after: Outcome) -> str:
    if after.partitions < before.partitions:
        return f"merge {before.partitions} partitions into {after.partitions}"
    if after.nodes <= before.nodes:
        return "gain nothing within the partition limits"
    gain = f"delegate {count(after.nodes - before.nodes, 'more node')}"
    if after.partitions == before.partitions:
        return gain
    return f"{gain}, in {count(after.partitions, 'partition')} instead of {before.partitions}"

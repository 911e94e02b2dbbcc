"""Plan, compile, and plan again without whatever failed or was too slow."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.base.signals import signal_errors_kept
from nnpydelegate.execution.choice import Trial
from nnpydelegate.execution.cpu import Cpu
from nnpydelegate.execution.failure import Failed, Warner
from nnpydelegate.execution.live import LiveGraph
from nnpydelegate.execution.piece import Piece
from nnpydelegate.execution.runner import Runner
from nnpydelegate.planning import Partition, Plan, check_full, plan_lowered, plan_model
from nnpydelegate.planning.options import Options
from nnpydelegate.report import Report, build_report
from nnpydelegate.tflite.graph import Graph

_FAILURES = (Reason.COMPILE_FAILED, Reason.EXECUTION_FAILED)


@dataclass
class Schedule:
    options: Options
    plans: list[Plan]
    runners: dict[int, list[Runner]]  # by subgraph, in execution order
    lost: dict[tuple[int, int], Refusal] = field(default_factory=dict)  # planned nodes that the runtime withheld


def make_schedule(graphs: Sequence[LiveGraph], options: Options, cpu: Cpu) -> Schedule:
    warner, options = Warner(), options.for_model([live.graph for live in graphs])
    with signal_errors_kept():
        schedule = _settle(graphs, options, cpu, warner)
    for refusal in (refusal for plan in schedule.plans for found in plan.refusals.values() for refusal in found):
        if refusal.code in _FAILURES:
            warner.warn(refusal)
    return schedule


def _settle(graphs: Sequence[LiveGraph], options: Options, cpu: Cpu, warner: Warner) -> Schedule:
    vetoes = {live.graph.index: live.vetoes() for live in graphs}
    trials = {live.graph.index: Trial(live) for live in graphs}
    compiled: dict[tuple[object, ...], Runner] = {}

    def runner_for(plan: Plan, partition: Partition) -> Runner:
        key = (id(partition.backend), partition.nodes)
        piece = Piece(plan, partition, options, cpu)
        runner = compiled.setdefault(key, Runner(piece, warner))
        runner.piece = piece
        return runner

    plans = plan_model([live.graph for live in graphs], options, vetoes=vetoes)
    while True:
        if options.require_full:
            check_full(plans)
        runners = {plan.graph.index: [runner_for(plan, part) for part in plan.partitions] for plan in plans}
        rejected = {
            runner: refusal
            for index, found in runners.items()
            for runner, refusal in _vet(found, trials[index]).items()
        }
        if not rejected:
            return Schedule(options, plans, runners)
        for runner, refusal in rejected.items():
            del compiled[id(runner.piece.partition.backend), runner.piece.partition.nodes]
            for node in runner.piece.partition.nodes:
                vetoes[runner.piece.graph.index].setdefault(node.index, []).append(refusal)
        plans = plan_lowered([plan.lowering for plan in plans], options, vetoes)


def _vet(runners: Sequence[Runner], trial: Trial) -> dict[Runner, Refusal]:
    """Compile one subgraph's partitions, and return those that cannot stay."""
    rejected = {}
    for runner in runners:
        try:
            if not trial.covers(runner):
                runner.compile_planned()
            elif refusal := trial.judge(runner):
                rejected[runner] = refusal
        except Failed as failed:
            rejected[runner] = failed.refusal
    return rejected or trial.judge_together(runners)


def report_on(schedules: Sequence[Schedule]) -> Report:
    """Several schedules come from several Delegates of one interpreter. The last one gives the CPU's reasons."""
    last = schedules[-1]
    plans, fallen = [], {}
    for plan in last.plans:
        index = plan.graph.index
        runners = [runner for schedule in schedules for runner in schedule.runners.get(index, ())]
        lost = {node: (refusal,) for (subgraph, node), refusal in last.lost.items() if subgraph == index}
        partitions = tuple(_moved_to(plan.graph, runner.piece.partition) for runner in runners)
        plans.append(replace(plan, partitions=partitions, refusals={**plan.refusals, **lost}))
        fallen.update({part: runner.failure for part, runner in zip(partitions, runners) if runner.failure})
    return build_report(plans, last.options, fallen)


def _moved_to(graph: Graph, partition: Partition) -> Partition:
    """The same partition, in another reading of its graph."""
    return replace(
        partition,
        nodes=tuple(graph.nodes[node.index] for node in partition.nodes),
        members=tuple(graph.nodes[node.index] for node in partition.members),
        inputs=tuple(graph.tensors[tensor.index] for tensor in partition.inputs),
        outputs=tuple(graph.tensors[tensor.index] for tensor in partition.outputs),
    )

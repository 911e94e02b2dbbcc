"""The TfLiteDelegate that hands one schedule's partitions to one interpreter."""

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import replace

from nnpydelegate.execution import TAKEN, Runner, Schedule
from nnpydelegate.planning.grouping import ordered_nodes
from nnpydelegate.runtime import abi
from nnpydelegate.runtime.callbacks import Callback
from nnpydelegate.runtime.kernel import Kernel, Registered
from nnpydelegate.runtime.subgraph import Subgraph, Subset


class Attachment:
    """It must live as long as it is applied: the runtime applies it again whenever a resize undoes delegation.

    Nothing here refers back to it, so compiled code is freed as soon as it is dropped.
    """

    def __init__(self, schedule: Schedule, subgraphs: Mapping[int, Subgraph]) -> None:
        self.schedule = schedule
        self._claimant = _Claimant(schedule, subgraphs)
        self._callback = Callback(self._claimant.claim, self._claimant.claim_anyway)
        self._claimant.struct.prepare = self._callback.address
        self.address = ctypes.addressof(self._claimant.struct)

    def kernels(self) -> list[Kernel]:
        return [entry.kernel for _, entries in sorted(self._claimant.registered.items()) for entry in entries]


class _Claimant:
    def __init__(self, schedule: Schedule, subgraphs: Mapping[int, Subgraph]) -> None:
        self.schedule, self._subgraphs = schedule, subgraphs
        self.struct = abi.Delegate(flags=abi.ALLOW_DYNAMIC_TENSORS)
        self.registered: dict[int, list[Registered]] = {}

    def claim(self) -> None:
        subgraph = next((subgraph for subgraph in self._subgraphs.values() if subgraph.is_open), None)
        if subgraph is None or not self.schedule.runners.get(subgraph.index):
            return
        runners = self.schedule.runners[subgraph.index]
        for node in ordered_nodes(runners[0].piece.plan.graph):
            subgraph.node(node.index)[0].might_have_side_effect = True
        if subgraph.index in self.registered:
            for entry in self.registered[subgraph.index]:
                self._hand_over(subgraph, entry)
            return
        entries = self.registered[subgraph.index] = []
        for runner in self._as_the_runtime_cuts(subgraph, runners):
            entries.append(Registered(Kernel(subgraph, runner)))
            self._hand_over(subgraph, entries[-1])
        self.schedule.runners[subgraph.index] = [entry.kernel.runner for entry in entries]

    def claim_anyway(self, error: BaseException) -> int:
        """After Ctrl-C, finish: failing would remove every delegate, and unsafely."""
        self.claim()
        return abi.OK

    def _hand_over(self, subgraph: Subgraph, entry: Registered) -> None:
        nodes = [node.index for node in entry.kernel.runner.piece.partition.nodes]
        if nodes[0] in subgraph.execution_plan():
            subgraph.replace(nodes, entry.struct, self.struct)

    def _as_the_runtime_cuts(self, subgraph: Subgraph, runners: list[Runner]) -> Iterator[Runner]:
        """Another delegate, or an option such as `experimental_preserve_all_tensors`, can cut a partition up."""
        pending = runners[::-1]
        while pending:
            runner = pending.pop()
            wanted = tuple(node.index for node in runner.piece.partition.nodes)
            left = set(subgraph.execution_plan()).intersection(wanted)
            subsets = subgraph.preview(sorted(left))
            if [subset.nodes for subset in subsets] == [wanted]:
                yield runner
            else:
                self.schedule.lost.update({(subgraph.index, index): TAKEN for index in wanted if index not in left})
                pending += [_part_of(runner, subset) for subset in reversed(subsets)]


def _part_of(runner: Runner, subset: Subset) -> Runner:
    graph, partition = runner.piece.plan.graph, runner.piece.partition
    nodes = tuple(graph.nodes[index] for index in subset.nodes)
    counted = [node for node in partition.members if node not in partition.nodes and partition.nodes[0] in nodes]
    inputs, outputs = (
        tuple(graph.tensors[i] for i in indexes if i != abi.NO_TENSOR and graph.tensors[i].data is None)
        for indexes in (subset.inputs, subset.outputs)
    )
    return runner.for_part(replace(partition, nodes=nodes, members=(*counted, *nodes), inputs=inputs, outputs=outputs))

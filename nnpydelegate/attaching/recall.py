"""Reading a tensor that a run did not leave behind, as programs do that take the layer before a classifier.

The first read works it out again on the CPU. From the next run on it is an output.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from nnpydelegate.base.errors import UsageError
from nnpydelegate.execution import Cpu
from nnpydelegate.mapping import Lowering
from nnpydelegate.nnapi import Array
from nnpydelegate.planning.keeping import is_repeatable, made_of_constants
from nnpydelegate.runtime import host
from nnpydelegate.runtime.reuse import MemoryReuse
from nnpydelegate.tflite.graph import Graph, Node, Tensor, outside_inputs

_MOST_WANTED = 8  # to read more after one run is to inspect the model, which should not slow it for good
_WATCHED_RUNS = 16  # after each of the first runs, an input is copied before it is written again

_log = logging.getLogger("nnpydelegate.runtime")


class Recall:
    """For one arrangement of delegates. Tensors are given by the index of their subgraph and their own."""

    def __init__(
        self,
        graphs: Mapping[int, Graph],
        memories: Mapping[int, MemoryReuse],
        cpu: Cpu,
        keep: Callable[[host.Interpreter, Collection[int]], None],
        *,
        is_blank: bool,
    ) -> None:
        """`memories` has the subgraphs that the user runs. A blank interpreter's inputs hold nothing yet."""
        self.wanted: set[int] = set()  # of the main subgraph
        self.is_running = False  # a signature runner writes its inputs as part of the run
        self._graphs, self._memories, self._cpu, self._keep = graphs, memories, cpu, keep
        self._inputs = {index: {tensor.index for tensor in graphs[index].inputs} for index in memories}
        self._passing = {index: _passing(graphs[index]) for index in memories}
        self._runs: dict[int, int] = {}
        self._is_blank, self._may_keep = is_blank, True
        # Since the last run: the inputs that have been written, as they were then, and what has been worked out.
        self._replaced: dict[int, dict[int, Array | None]] = {}
        self._values: dict[Tensor, Array] = {}

    def note_run(self, subgraph: int) -> None:
        self._is_blank = self.is_running = False
        self._runs[subgraph] = self._runs.get(subgraph, 0) + 1
        self._replaced.pop(subgraph, None)
        self._values.clear()

    def note_write(self, subgraph: int, index: int) -> None:
        self._is_blank = False
        if self.is_running or not (runs := self._runs.get(subgraph)):
            self._values.clear()
        elif index in self._inputs.get(subgraph, ()) and index not in self._replaced.setdefault(subgraph, {}):
            tensor = self._graphs[subgraph].tensors[index]
            self._replaced[subgraph][index] = self._copy(tensor, subgraph) if runs <= _WATCHED_RUNS else None

    def is_lost(self, subgraph: int, index: int) -> bool:
        return index in self._passing.get(subgraph, ()) and not self._memories[subgraph].is_intact(index)

    def value(self, subgraph: int, index: int) -> Array:
        """Of a lost tensor, in the last run."""
        graph, memory = self._graphs[subgraph], self._memories[subgraph]
        tensor = graph.tensors[index]
        if self._is_blank:
            shapes = {each: memory.shape(each.index) for each in graph.inputs}
            return np.zeros(Lowering(graph, shapes).shape(tensor), tensor.type.dtype)
        if tensor not in self._values:
            nodes = self._nodes_behind(tensor, graph)
            part = replace(graph, nodes=nodes, inputs=outside_inputs(nodes))
            if not part.inputs:  # decoded weights, which XNNPACK cannot give out
                return self._work_out(tensor, part, replace(self._cpu, has_xnnpack=False))
            if not subgraph and 0 in self._runs and self._may_keep:
                self.wanted.add(index)
            self._values[tensor] = self._work_out(tensor, part, self._cpu)
        return self._values[tensor].copy()

    def keep_wanted(self, interpreter: host.Interpreter) -> None:
        """Call it before a run, when the outputs no longer matter."""
        wanted, self.wanted = worth_keeping(self.wanted), set()
        if wanted:
            self._may_keep = False  # if it works, another object takes over
            _log.info("the program reads the tensors %s, so they become outputs", wanted)
            self._keep(interpreter, wanted)

    def _nodes_behind(self, tensor: Tensor, graph: Graph) -> list[Node]:
        needed, nodes, weights = {tensor}, [], graph.derive(made_of_constants)
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                missing = (each for each in node.inputs if each and each not in self._values)
                needed.update(each for each in missing if each in weights or self.is_lost(graph.index, each.index))
        return nodes[::-1]

    def _work_out(self, tensor: Tensor, part: Graph, cpu: Cpu) -> Array:
        replaced = self._replaced.get(part.index, {})
        saved = {each: replaced[each.index] for each in part.inputs if each.index in replaced} | self._values
        known = {each: saved[each] if each in saved else self._copy(each, part.index) for each in part.inputs}
        sources = {each: value for each, value in known.items() if value is not None}
        if len(sources) < len(known) or not all(map(is_repeatable, part.nodes)):
            raise UsageError(
                f"tensor {tensor.index} was not kept, and the input or the state that it came from has changed since: "
                "name it in the option `keep`"
            )
        model = cpu.load(replace(part, outputs=(tensor,)), {each: value.shape for each, value in sources.items()})
        for each, value in sources.items():
            model.set(each, value)
        model.invoke()  # only then is every size known
        result = np.empty(model.output_shapes()[tensor], tensor.type.dtype)
        model.run((), (), [result])
        return result

    def _copy(self, tensor: Tensor, subgraph: int) -> Array | None:
        return self._memories[subgraph].copy_of(tensor.index, tensor.type.dtype)


def worth_keeping(read: Collection[int]) -> list[int]:
    return sorted(read) if len(read) <= _MOST_WANTED else []


def _passing(graph: Graph) -> set[int]:
    """The tensors between the nodes."""
    made = {tensor for node in graph.nodes for tensor in node.outputs if tensor.type.dtype and not tensor.is_variable}
    return {tensor.index for tensor in made.difference(graph.outputs)}

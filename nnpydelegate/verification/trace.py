"""The value of every tensor, as the reference kernels compute it."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace

from numpy.typing import ArrayLike

from nnpydelegate.base.errors import Error
from nnpydelegate.nnapi import Array
from nnpydelegate.tflite.entry import find_entry, seeded_values
from nnpydelegate.tflite.graph import Graph, ModelFile, Node, Tensor
from nnpydelegate.tflite.interpreter import run_once, runtime_errors
from nnpydelegate.tflite.options import SUBGRAPH_SUFFIX, called_subgraphs, is_described
from nnpydelegate.tflite.writer import write_model, write_nodes

Values = dict[Tensor, Array]


class Tracer:
    """Traces subgraphs. A loop's body is traced on its first pass, and both branches of an IF on the IF's inputs."""

    def __init__(self, model: ModelFile, seed: int) -> None:
        self.model, self.seed = model, seed
        self.traces: dict[int, Values] = {}  # by subgraph index
        self.skipped: set[Node] = set()  # those that the reference kernels cannot run
        self.notes: list[str] = []
        self._can_run = cache(self._can_run_uncached)

    def trace_model(self, inputs: Sequence[ArrayLike] | None, signature: str | None) -> None:
        """The inputs are for the named signature or the main subgraph. Every other signature gets seeded ones."""
        entry = find_entry(self.model, signature)
        self._trace(entry.graph, None if inputs is None else entry.check_inputs(inputs))
        for index in [0, *(other.subgraph for other in self.model.signatures)]:
            self._try_trace(self.model.subgraphs[index], None)

    def _try_trace(self, graph: Graph, inputs: Sequence[Array] | None) -> None:
        if graph.index not in self.traces:
            try:
                self._trace(graph, inputs)
            except Error as error:
                self.notes.append(f"subgraph {graph.index} was not checked: {error}")

    def _trace(self, graph: Graph, inputs: Sequence[Array] | None) -> None:
        nodes = [node for node in graph.nodes if self._can_run(node)]
        skipped = [node for node in graph.nodes if not self._can_run(node)]
        made_up = [tensor for node in skipped for tensor in node.outputs]
        values = dict(zip(graph.inputs, seeded_values(graph.inputs, self.seed) if inputs is None else inputs))
        values |= zip(made_up, seeded_values(made_up, self.seed))
        wanted = [tensor for node in nodes for tensor in node.outputs if tensor.type.dtype is not None]
        # State is taken after the run, when it is no longer all zeros.
        wanted += [tensor for tensor in graph.tensors if tensor.is_variable]
        exposed = dataclasses.replace(graph, nodes=nodes, inputs=tuple(values), outputs=tuple(wanted))
        with runtime_errors(f"subgraph {graph.index} on the reference kernels"):
            values |= zip(wanted, run_once(self._with_callees(exposed), list(values.values())))
        self.traces[graph.index] = values
        self.skipped.update(skipped)
        self.notes += [
            f"the reference kernels cannot run node {node.index} ({node.op}) of subgraph {graph.index}: "
            "only XNNPACK, if it has the op, can judge it, and the nodes after it were fed seeded values"
            for node in skipped
        ]
        for node in nodes:
            for index in called_subgraphs(node):
                self._trace_callee(node, self.model.subgraphs[index], values)

    def _trace_callee(self, node: Node, callee: Graph, values: Values) -> None:
        arguments = node.inputs[1:] if node.op == "IF" else node.inputs
        known = [values.get(tensor, tensor.data) for tensor in arguments if tensor]
        inputs = [value for value in known if value is not None]
        self._try_trace(callee, inputs if len(inputs) == len(callee.inputs) else None)

    def _can_run_uncached(self, node: Node) -> bool:
        if not is_described(node):
            return False
        if node.is_custom:
            return _reference_kernels_have(node)
        callees = (self.model.subgraphs[index] for index in called_subgraphs(node))
        return all(self._can_run(inner) for callee in callees for inner in callee.nodes)

    def _with_callees(self, main: Graph) -> bytes:
        """A model whose main subgraph is this one, followed by the subgraphs that it needs."""
        graphs = [main]
        positions: dict[int, int] = {}
        for graph in graphs:  # grows while it is read
            for index in (index for node in graph.nodes for index in called_subgraphs(node)):
                if index not in positions:
                    positions[index] = len(graphs)
                    graphs.append(self.model.subgraphs[index])

        def redirected(node: Node) -> Node:
            options = {k: positions[v] if k.endswith(SUBGRAPH_SUFFIX) else v for k, v in vars(node.options).items()}
            return dataclasses.replace(node, options=SimpleNamespace(**options))

        return write_model(ModelFile([dataclasses.replace(g, nodes=list(map(redirected, g.nodes))) for g in graphs]))


def _reference_kernels_have(custom: Node) -> bool:
    """The runtime does not list its custom ops, so try this one."""
    inputs = list(dict.fromkeys(tensor for tensor in custom.inputs if tensor and tensor.data is None))
    try:
        with runtime_errors(custom.op):
            alone = write_nodes(Graph([], [], (), ()), [custom], inputs, custom.outputs)
            run_once(alone, seeded_values(inputs, 0))
    except Error:
        return False
    return True

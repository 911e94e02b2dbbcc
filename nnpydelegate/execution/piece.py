"""A partition cut out of its graph, so that it can be compiled at any shapes, for its backend or the CPU."""

import functools
from collections.abc import Set
from dataclasses import dataclass, replace

from nnpydelegate.backend import Context, Executable, Unsupported, check_operation
from nnpydelegate.execution.cpu import Cpu, safe_for_made_up_data
from nnpydelegate.execution.program import Program
from nnpydelegate.mapping import Linked, Lowering, Refused
from nnpydelegate.nnapi import Model, Shape
from nnpydelegate.planning import Partition, Plan
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Graph, Node, Tensor, outside_inputs

Shapes = tuple[Shape, ...]  # of a piece's sources


@dataclass(frozen=True, eq=False)
class Draft:
    """A piece lowered at some shapes, but not compiled yet."""

    linked: Linked
    shapes: dict[Tensor, Shape]
    context: Context


class Piece:
    def __init__(self, plan: Plan, partition: Partition, options: Options, cpu: Cpu) -> None:
        self.plan, self.partition, self.options, self.cpu = plan, partition, options, cpu
        self.context = options.context(cpu.num_threads, cpu.fixed_point_uint8)
        nodes = _with_prerequisites(plan, partition)
        # The tensors whose shapes settle all the others. Those outside `partition.inputs` matter by shape alone.
        self.sources = outside_inputs(nodes)
        self.graph = Graph(plan.graph.tensors, nodes, self.sources, partition.outputs, plan.graph.index)
        self.planned_shapes: Shapes = tuple(plan.lowering.shape(tensor) for tensor in self.sources)

    def draft(self, shapes: Shapes) -> Draft:
        """Raises Unsupported if the nodes do not map at these shapes, or the backend declines them."""
        partition, is_planned = self.partition, shapes == self.planned_shapes
        lowering = self.plan.lowering if is_planned else Lowering(self.graph, dict(zip(self.sources, shapes)))
        try:
            if not is_planned:
                self._check(lowering)
            linked = lowering.link(partition.nodes, partition.level, partition.outputs)
        except Refused as refused:
            raise Unsupported("; ".join(refusal.message for refusal in refused.refusals)) from None
        boundary = {tensor: lowering.shape(tensor) for tensor in (*linked.inputs, *linked.outputs)}
        context = self.options.store.context_for(linked.model, partition.backend, partition.level, self.context)
        return Draft(linked, boundary, context)

    def _check(self, lowering: Lowering) -> None:
        own = set(self.partition.nodes)
        for node in self.graph.nodes:
            if node in own:
                for operation in lowering.lower(node, self.partition.level).operations:
                    check_operation(self.partition.backend, operation)
            elif not lowering.is_folded(node) and lowering.min_level(node) is None:
                raise Unsupported(f"the shape of node {node.index}'s output is no longer known")

    def compile(self, draft: Draft) -> Program:
        linked = draft.linked
        executable = linked.compile(self.partition.backend, draft.context)
        return Program(executable, tuple(linked.inputs), tuple(linked.outputs), draft.shapes)

    def compile_for_cpu(self, shapes: Shapes) -> Program:
        given = dict(zip(self.sources, shapes))
        inputs = tuple(tensor for tensor in self.sources if tensor in self.partition.inputs)
        # The state belongs to the user's interpreter, so this one must hand it back.
        graph = replace(self.graph, outputs=(*self.graph.outputs, *(tensor for tensor in inputs if tensor.is_variable)))
        model, safe = self.cpu.load(graph, given), safe_for_made_up_data(graph)
        dry_run = model if safe is graph else self.cpu.load(safe, given)
        boundary = {tensor: given[tensor] for tensor in inputs} | dry_run.output_shapes(given)
        executable = Executable(functools.partial(model.run, inputs), Model((), (), ()))
        return Program(executable, inputs, graph.outputs, boundary)


def _with_prerequisites(plan: Plan, partition: Partition) -> list[Node]:
    """Add the folded nodes that the partition reads.

    A folded SHAPE may describe a tensor inside another partition, whose shape the interpreter does not keep up to
    date. Then the nodes that make that tensor are added too.
    """
    needs, nodes = plan.claims.needs, plan.graph.nodes
    indexes = {node.index for node in plan.with_folded_producers(partition)}
    pending = list(indexes - {node.index for node in partition.nodes})
    hidden = _hidden_tensors(plan) if any(needs[index] for index in pending) else set()
    while pending:
        index = pending.pop()
        for earlier in set(needs[index]) - indexes:
            if earlier in plan.claims.folded or hidden & {*nodes[index].inputs} & {*nodes[earlier].outputs}:
                indexes.add(earlier)
                pending.append(earlier)
    return [nodes[index] for index in sorted(indexes)]


def _hidden_tensors(plan: Plan) -> Set[Tensor | None]:
    made = {tensor for partition in plan.partitions for node in partition.nodes for tensor in node.outputs}
    return made.difference(*(partition.outputs for partition in plan.partitions))

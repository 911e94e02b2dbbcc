"""A part of a large partition to time in its place, so that the CPU's side needs no copy of all the weights."""

from dataclasses import replace

from nnpydelegate.execution.compiler import PartitionCompiler, weight_bytes
from nnpydelegate.tflite.graph import Node, outside_inputs

MOST_TIMED_BYTES = 32 * 2**20
_SAMPLE_BYTES, _SAMPLE_NODES = 16 * 2**20, 120
_LEAST_SHARE = 1 / 64  # of `_SAMPLE_BYTES`; with less, the layers that were left out are all that matters


def sample_of(compiler: PartitionCompiler) -> PartitionCompiler | None:
    """Consecutive nodes from a third of the way in, where a network's repeated layers are. None if all are huge."""
    plan, partition = compiler.plan, compiler.partition
    nodes = [node for node in partition.nodes if node.index not in plan.claims.folded]
    chosen: list[Node] = []
    total = 0
    for node in (*nodes[len(nodes) // 3 :], *reversed(nodes[: len(nodes) // 3])):
        size = weight_bytes(plan.with_folded_producers(replace(partition, nodes=(node,))))
        if size > _SAMPLE_BYTES:
            continue
        if total + size > _SAMPLE_BYTES or len(chosen) == _SAMPLE_NODES:
            break
        chosen.append(node)
        total += size
    if total < _LEAST_SHARE * _SAMPLE_BYTES:
        return None
    chosen.sort(key=lambda node: node.index)
    read = {tensor for node in set(partition.nodes).difference(chosen) for tensor in node.inputs}
    read.update(partition.outputs)
    outputs = tuple(tensor for node in chosen for tensor in node.outputs if tensor in read)
    part = replace(
        partition, nodes=tuple(chosen), members=tuple(chosen), inputs=outside_inputs(chosen), outputs=outputs
    )
    return PartitionCompiler(plan, part, compiler.options, compiler.cpu)

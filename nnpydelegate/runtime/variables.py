"""The nodes of a streaming model's resource variables, run from inside its partition's node.

The state always stays in the runtime's own variables, so nothing has to be handed back. Python reaches them through
the runtime's kernels. So does the gate, unless their memory has been found: then it only copies.
"""

import ctypes
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from ctypes import c_int, c_uint64, c_void_p
from typing import Any

import numpy as np

from nnpydelegate.base.signals import signals_postponed
from nnpydelegate.planning import Partition
from nnpydelegate.planning.grouping import ordered_nodes
from nnpydelegate.runtime import abi, resources
from nnpydelegate.runtime.gate import Step, Surroundings, copy_step
from nnpydelegate.runtime.subgraph import Subgraph
from nnpydelegate.tflite.graph import Graph, Node

_KERNEL = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)

_log = logging.getLogger("nnpydelegate.runtime")


class _Kernels:
    """Some nodes that have left the execution plan. Their structs are copied, because the runtime moves its own."""

    def __init__(self, subgraph: Subgraph, nodes: Sequence[Node], failure: str) -> None:
        found = [subgraph.node(node.index) for node in nodes]
        self._context, self._failure = subgraph.address, failure
        self._structs = [abi.TfLiteNode.from_buffer_copy(node) for node, _ in found]
        self._nodes = list(map(ctypes.addressof, self._structs))
        self._prepares = [_KERNEL(registration.prepare) for _, registration in found]
        self._invokes = [_KERNEL(registration.invoke) for _, registration in found]
        self.steps = [Step(each.invoke, self._context, node) for (_, each), node in zip(found, self._nodes)]

    def prepare(self) -> None:
        self._call(self._prepares)

    def invoke(self) -> None:
        self._call(self._invokes)

    def _call(self, functions: Sequence[Any]) -> None:
        # No Python runs between two kernels, so Ctrl-C cannot leave half of the variables assigned.
        if any(map(_KERNEL.__call__, functions, itertools.repeat(self._context), self._nodes)):
            raise RuntimeError(self._failure)


class VariableNodes:
    """Those that a partition's node runs before and after the partition. Made while a delegate is being applied."""

    def __init__(self, subgraph: Subgraph, nodes: Sequence[Node]) -> None:
        self._subgraph = subgraph
        self._tensors = {tensor.index for node in nodes for tensor in (*node.inputs, *node.outputs) if tensor}
        assignments = [node for node in nodes if node.op == "ASSIGN_VARIABLE"]
        # The indexes of a handle and of a value.
        self._reads = [_pair(node) for node in nodes if node.op == "READ_VARIABLE"]
        self._writes = [_pair(node) for node in assignments]
        earlier = [node for node in nodes if node.op != "ASSIGN_VARIABLE"]
        self.before = _Kernels(subgraph, earlier, "READ_VARIABLE failed: a variable has no value, or another type")
        self.after = _Kernels(subgraph, assignments, "ASSIGN_VARIABLE failed")

    def ask_for_memory(self, node: abi.TfLiteNode) -> None:
        """The handles and values now lie inside the partition's new node, so they become its scratch tensors."""
        if inside := self._tensors.difference(abi.read_ints(node.inputs), abi.read_ints(node.outputs)):
            old, node.temporaries = node.temporaries, abi.int_array_to_give_away(sorted(inside))
            abi.free(old)

    def prepare(self) -> None:
        for _, index in self._reads:
            self._subgraph.resize(index, self._subgraph.shape(index))  # it may have lost its size
        self.before.prepare()
        self.after.prepare()

    def for_the_gate(self) -> Surroundings:
        """Call it straight after a run, which leaves each variable with the size and type of its assigned value."""
        homes, tensor = self._homes, self._subgraph.tensor
        if not homes or not all(resources.are_alike(homes[handle], tensor(value)) for handle, value in self._reads):
            return Surroundings(self.before.steps, self.after.steps)
        before = [copy_step(tensor(value).data, homes[h].data, homes[h].bytes) for h, value in self._reads]
        after = [copy_step(homes[h].data, tensor(value).data, homes[h].bytes) for h, value in self._writes]
        watched = [address for handle, _ in self._writes for address in _description(homes[handle])]
        watched += [_field(tensor(value), "data") for _, value in (*self._reads, *self._writes)]
        return Surroundings(before, after, [(address, c_uint64.from_address(address).value) for address in watched])

    @functools.cached_property
    def _homes(self) -> dict[int, abi.TfLiteTensor]:
        """For each handle, its variable's tensor, which the interpreter never moves. Empty unless all are found."""
        tensor = self._subgraph.tensor
        numbers = {handle: c_int.from_address(tensor(handle).data).value for handle, _ in (*self._reads, *self._writes)}
        values = {numbers[handle]: tensor(value) for handle, value in self._writes}
        is_each_assigned_once = len(self._writes) == len(values) == len(set(numbers.values()))
        if not is_each_assigned_once or not all(value.bytes for value in values.values()):
            return {}
        try:
            with signals_postponed(), resources.peeking() as peek:
                found = self._search(values, peek)
        except OSError as error:
            _log.info("resource variables are reached through their kernels: %s", error)
            return {}
        return {handle: abi.TfLiteTensor.from_address(found[n]) for handle, n in numbers.items()} if found else {}

    def _search(self, values: dict[int, abi.TfLiteTensor], peek: resources.Peek) -> dict[int, int] | None:
        """A guess is right if its tensors follow the variables while every bit of those changes, and changes back."""

        def follows(guess: dict[int, int]) -> bool:
            return all(resources.holds(guess[number], value, peek) for number, value in values.items())

        for guess in filter(follows, resources.guesses(self._subgraph, values, peek)):
            try:
                self._assign_inverted()
                has_followed = follows(guess)
            finally:
                self._assign_inverted()
            if has_followed:
                return guess
        return None

    def _assign_inverted(self) -> None:
        for index in {value for _, value in self._writes}:
            memory = self._subgraph.view(index, np.dtype(np.uint8), (self._subgraph.tensor(index).bytes,))
            np.invert(memory, out=memory)
        self.after.invoke()


def _pair(node: Node) -> tuple[int, int]:
    handle, value = (tensor.index for tensor in (*node.inputs, *node.outputs) if tensor)
    return handle, value


def _field(tensor: abi.TfLiteTensor, name: str) -> int:
    return ctypes.addressof(tensor) + int(getattr(abi.TfLiteTensor, name).offset)


def _description(tensor: abi.TfLiteTensor) -> Iterator[int]:
    """The addresses of the words that change if another subgraph assigns a value of another kind."""
    yield from (_field(tensor, name) for name in ("type", "data", "bytes", "dims"))
    yield from range(tensor.dims, tensor.dims + 4 * (1 + len(abi.read_ints(tensor.dims))), 8)


def nodes_around(partition: Partition, graph: Graph, subgraph: Subgraph) -> list[Node]:
    """All the nodes of the graph's resource variables, if they only feed this partition and store its results."""
    nodes = [node for node in ordered_nodes(graph) if (node.index, node.op) != (0, "CALL_ONCE")]
    early, plan = set(subgraph.early_nodes), set(subgraph.execution_plan())
    handles = {tensor for node in nodes if node.op == "VAR_HANDLE" for tensor in node.outputs}

    def is_plain(node: Node) -> bool:
        registration = subgraph.node(node.index)[1]
        if node.index not in plan or registration.external or not (registration.prepare and registration.invoke):
            return False
        if node.op == "VAR_HANDLE":
            return node.index in early and len(node.outputs) == 1
        if node.op == "READ_VARIABLE" and node.index in early and len(node.inputs) == len(node.outputs) == 1:
            value = node.outputs[0]  # without a shape, it would be sized only when it is read
            is_planned = subgraph.tensor(value.index).allocation_type == abi.Allocation.ARENA
            return value in partition.inputs and bool(value.shape) and is_planned
        is_assignment = node.op == "ASSIGN_VARIABLE" and len(node.inputs) == 2 and not node.outputs
        return is_assignment and node.inputs[0] in handles and node.inputs[1] in partition.outputs

    if not nodes or not all(map(is_plain, nodes)) or not handles.isdisjoint(graph.outputs):
        return []
    together = tuple(sorted(node.index for node in (*partition.nodes, *nodes)))
    return nodes if [subset.nodes for subset in subgraph.preview(together)] == [together] else []

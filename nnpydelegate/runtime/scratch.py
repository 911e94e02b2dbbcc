"""Repairing what kernels keep beside a model's own tensors, and what replaced nodes leave behind."""

from collections import Counter

from nnpydelegate.runtime import abi
from nnpydelegate.runtime.subgraph import Subgraph
from nnpydelegate.tflite.graph import TensorType
from nnpydelegate.tflite.options import type_from_c

_RESIZABLE = (abi.Allocation.ARENA, abi.Allocation.PERSISTENT, abi.Allocation.DYNAMIC)


def forget_cached_weights(subgraph: Subgraph) -> None:
    """Restart the builtin kernels that compute something once into persistent memory: they do not notice it move."""
    for node, registration in map(subgraph.node, subgraph.execution_plan()):
        if registration.builtin_code not in (abi.CUSTOM, abi.DELEGATE) and _persistent(subgraph, node):
            _restart(subgraph, node, registration)


def custom_state(subgraph: Subgraph) -> list[int]:
    """What a custom op keeps in persistent memory may be state rather than a cache, so it is carried over."""
    return [
        index
        for node, registration in map(subgraph.node, subgraph.execution_plan())
        if registration.builtin_code == abi.CUSTOM
        for index in _persistent(subgraph, node)
    ]


def retire_replaced_nodes(subgraph: Subgraph) -> None:
    """The tensors inside a partition still point to the memory of an earlier plan, which `get_tensor` would read."""
    plan = set(subgraph.execution_plan())
    lists = (array for node, _ in map(subgraph.node, plan) for array in (node.outputs, node.temporaries))
    written = {index for array in lists for index in subgraph.indexes(array)}
    for position, (node, registration) in enumerate(subgraph.original_nodes()):
        if position in plan:
            continue
        if registration.builtin_code == abi.CUSTOM and _persistent(subgraph, node):
            _restart(subgraph, node, registration)
        for tensor in (subgraph.tensor(index) for index in subgraph.indexes(node.outputs) if index not in written):
            if tensor.allocation_type in _RESIZABLE and not tensor.is_variable and type_from_c(tensor.type).dtype:
                if tensor.allocation_type == abi.Allocation.DYNAMIC:
                    abi.free(tensor.data)
                tensor.data = None


def repair_temporaries(subgraph: Subgraph) -> None:
    """Make the kernels' lists of scratch tensors fit to be used again.

    A kernel whose `prepare` failed may leave its list unfilled, and the runtime would free whatever that names. The
    temporaries of a delegated node keep their shape but lose their size, and its kernel only checks the shape.
    """
    nodes = [node for node, _ in subgraph.original_nodes()]
    listed = [[index for index in abi.read_ints(node.temporaries) if index != abi.NO_TENSOR] for node in nodes]
    users = Counter(index for indexes in listed for index in indexes)
    users.update(index for node in nodes for index in (*abi.read_ints(node.inputs), *abi.read_ints(node.outputs)))
    for node, indexes in zip(nodes, listed):
        if not all(subgraph.has_tensor(index) and users[index] == 1 for index in indexes):
            abi.empty_array(node.temporaries)  # its next `prepare` makes a new one
        for index in filter(subgraph.has_tensor, indexes):
            tensor = subgraph.tensor(index)
            is_lost = tensor.dims and not tensor.bytes and not tensor.data
            if is_lost and tensor.allocation_type in _RESIZABLE and type_from_c(tensor.type).dtype:
                subgraph.resize(index, subgraph.shape(index))


def _persistent(subgraph: Subgraph, node: abi.TfLiteNode) -> list[int]:
    return [
        index
        for index in (*subgraph.indexes(node.outputs), *subgraph.indexes(node.temporaries))
        if (tensor := subgraph.tensor(index)).allocation_type == abi.Allocation.PERSISTENT
        and not tensor.is_variable
        and type_from_c(tensor.type) is not TensorType.RESOURCE
    ]


def _restart(subgraph: Subgraph, node: abi.TfLiteNode, registration: abi.TfLiteRegistration) -> None:
    if registration.init and registration.free:
        is_custom = registration.builtin_code == abi.CUSTOM
        settings = (node.custom_data, node.custom_data_size) if is_custom else (node.builtin_data, 0)
        old, node.user_data = node.user_data, registration.init(subgraph.address, *settings)
        registration.free(subgraph.address, old)

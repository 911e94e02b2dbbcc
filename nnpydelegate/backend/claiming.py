"""Asking a backend about a whole model: its patterns, its other operations, and its limits on a partition."""

from nnpydelegate.backend.interface import Backend, Unsupported, check_operation
from nnpydelegate.nnapi import Model, Operation


def declined_operations(backend: Backend, model: Model) -> dict[Operation, str]:
    """Why the backend declines each operation that it takes neither alone nor in a pattern."""
    declined = {}
    for op, *rest in backend.group_operations(model):
        try:
            if not rest:
                check_operation(backend, op)
        except Unsupported as refusal:
            declined[op] = str(refusal) or f"declined {op.type.name}"
    return declined


def check_model(backend: Backend, model: Model) -> None:
    """Raises `Unsupported` unless the backend takes this model whole, at its present shapes."""
    if declined := declined_operations(backend, model):
        raise Unsupported(next(iter(declined.values())))
    if model.operations:
        backend.check_partition(model)

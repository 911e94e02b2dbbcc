"""Running a whole NNAPI model on one backend, without an interpreter."""

from dataclasses import replace
from typing import Any

from nnpydelegate.backend import Backend, Context, Executable, Unsupported, compile_model, declined_operations
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.nnapi import InvalidOperation, Model, NnapiError, Operation, ResultCode, make_operation


def find_refusals(model: Model, backend: Backend | str) -> dict[Operation, str]:
    """Why the backend declines each operation that it declines."""
    backend = _resolve(backend)
    refusals = declined_operations(backend, model)
    for op in model.operations:
        try:
            if backend.feature_level < op.level:
                make_operation(op.type, op.inputs, [replace(output) for output in op.outputs], backend.feature_level)
        except InvalidOperation as refusal:
            refusals[op] = str(refusal)
    return {op: refusals[op] for op in model.operations if op in refusals}


def compile_whole(model: Model, backend: Backend | str, **context: Any) -> Executable:
    backend = _resolve(backend)
    if refusals := find_refusals(model, backend):
        reasons = "; ".join(f"{op.type.name} ({reason})" for op, reason in refusals.items())
        raise NnapiError(ResultCode.BAD_DATA, f"{backend.name} declines {reasons}")
    try:
        backend.check_partition(model)
    except Unsupported as declined:
        raise NnapiError(ResultCode.BAD_DATA, f"{backend.name} declines the model: {declined}") from None
    try:
        return compile_model(backend, model, Context(**context))
    except Exception as error:
        raise NnapiError(ResultCode.OP_FAILED, f"{backend.name} failed to compile the model: {error}") from error


def _resolve(backend: Backend | str) -> Backend:
    return create_backend(backend) if isinstance(backend, str) else backend

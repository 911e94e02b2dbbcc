"""A compiled file remembers which operations its backend accepted, since asking again can take longer than loading.

The file is for one model, so an operation's outline is enough to know it by.
"""

import copy
from collections.abc import Collection

from nnpydelegate.backend import Backend
from nnpydelegate.nnapi import Operation
from nnpydelegate.store.digests import checksum


def noting_answers(backend: Backend, answers: dict[str, bool]) -> Backend:
    """A copy that notes, for each outline, whether it accepted every operation that has it."""

    def check(op: Operation) -> None:
        outline = _outline(op)
        so_far, answers[outline] = answers.get(outline, True), False
        backend.check(op)
        answers[outline] = so_far

    noting = copy.copy(backend)
    noting.check = check  # type: ignore[method-assign]
    return noting


def accepting(backend: Backend, outlines: Collection[str]) -> Backend:
    """A copy that is asked only about other operations."""

    def check(op: Operation) -> None:
        if _outline(op) not in outlines:
            backend.check(op)

    trusting = copy.copy(backend)
    trusting.check = check  # type: ignore[method-assign]
    return trusting


def _outline(op: Operation) -> str:
    operands = [
        (int(each.type), each.shape, float(each.scale), int(each.zero_point), each.is_constant)
        for each in (*op.inputs, *op.outputs)
    ]
    return checksum(repr((op.type.name, op.params, operands)).encode()).hex()

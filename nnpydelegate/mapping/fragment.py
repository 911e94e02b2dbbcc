"""The outcome of lowering one node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nnpydelegate.base.errors import DelegateError
from nnpydelegate.base.reasons import Refusal
from nnpydelegate.nnapi import Operand, Operation
from nnpydelegate.tflite.graph import Tensor


@dataclass(frozen=True)
class Fragment:
    """A node's NNAPI operations at one level, or every reason why there are none."""

    operations: tuple[Operation, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    new_states: dict[Tensor, Operand] = field(default_factory=dict)  # by variable tensor

    @property
    def is_folded(self) -> bool:
        return not self.operations and not self.refusals


class Refused(DelegateError):
    """Something that was asked for cannot be expressed in NNAPI."""

    def __init__(self, refusals: Iterable[Refusal]) -> None:
        self.refusals = tuple(refusals)
        super().__init__("; ".join(refusal.message for refusal in self.refusals))

"""How the message of a broken rule names things."""

from collections.abc import Sequence

from nnpydelegate.base.reasons import Cause
from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.operand import OperandType


class Vocabulary:
    """NNAPI's own terms. Whoever made the operation out of something else overrides them with the terms of that."""

    def operation(self, name: str) -> str:
        return name

    def operand(self, operand: Operand, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> str:
        return f"input {inputs.index(operand)}" if operand in inputs else f"output {outputs.index(operand)}"

    def optional_inputs(self, position: int) -> tuple[str, Cause | None]:
        """What the trailing inputs from this position on stand for."""
        return f"input {position}", None

    def type(self, type: OperandType) -> str:
        return type.name

    def type_of(self, operand: Operand) -> str:
        return self.type(operand.type)

    def zero_point(self, operand: Operand, value: int) -> int:
        return value


def one_of(choices: Sequence[str]) -> str:
    """As in "a, b or c"."""
    *others, last = dict.fromkeys(choices)
    return f"{', '.join(others)} or {last}" if others else last

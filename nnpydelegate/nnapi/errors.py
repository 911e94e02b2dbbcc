"""What goes wrong with operations and models."""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from nnpydelegate.base.reasons import Cause


class ResultCode(IntEnum):
    """Those of NNAPI's result codes that can arise here."""

    BAD_DATA = 4
    OP_FAILED = 5
    BAD_STATE = 6
    OUTPUT_INSUFFICIENT_SIZE = 8
    MISSED_DEADLINE_TRANSIENT = 10


class NnapiError(Exception):
    """A failure, with the result code that Android would give."""

    def __init__(self, code: ResultCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Rule(Enum):
    LEVEL = auto()
    TYPE = auto()
    RANK = auto()
    VALUE = auto()
    QUANTIZATION = auto()
    SHAPE = auto()
    COUNT = auto()


class Violation(NamedTuple):
    rule: Rule
    message: str


class BrokenRule(NamedTuple):
    """A violation, with what a report needs in order to advise on it."""

    rule: Rule
    message: str
    cause: Cause | None = None
    level: int | None = None  # the one that lifts the rule


class InvalidOperation(NnapiError):
    """An operation breaks its specification. `violations` has every rule that it breaks."""

    def __init__(self, broken: Sequence[BrokenRule]) -> None:
        super().__init__(ResultCode.BAD_DATA, "; ".join(each.message for each in broken))
        self.broken = tuple(broken)
        self.violations = tuple(Violation(each.rule, each.message) for each in broken)


def require(holds: object, message: str, code: ResultCode = ResultCode.BAD_DATA) -> None:
    if not holds:
        raise NnapiError(code, message)

"""Why a node stays on the CPU."""

from dataclasses import dataclass
from enum import Enum, auto


class Reason(Enum):
    """Reports store these by name, so a name never changes."""

    # NNAPI cannot express the node.
    UNSUPPORTED_OPERATOR = auto()
    FEATURE_LEVEL = auto()
    OPERATOR_VERSION = auto()
    FUSED_ACTIVATION = auto()
    OPERAND_TYPE = auto()
    OPERAND_RANK = auto()
    OPERAND_VALUE = auto()
    QUANTIZATION = auto()
    NOT_CONSTANT = auto()
    DYNAMIC_SHAPE = auto()
    # A backend declined it.
    BACKEND = auto()
    # An option dropped it.
    EXCLUDED = auto()
    PARTITION_LIMIT = auto()
    SLOWER_THAN_CPU = auto()
    # A backend failed.
    COMPILE_FAILED = auto()
    EXECUTION_FAILED = auto()


@dataclass(frozen=True)
class Refusal:
    code: Reason
    message: str  # the rule, and the actual value
    backend: str | None = None

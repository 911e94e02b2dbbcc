"""A short way for `check` to decline an operation."""

from nnpydelegate.backend.interface import Unsupported


def require(condition: object, why: str) -> None:
    """Raise `Unsupported(why)` unless the condition holds."""
    if not condition:
        raise Unsupported(why)

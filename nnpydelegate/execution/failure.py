"""Telling the user that a backend has failed."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from nnpydelegate.backend import Unsupported
from nnpydelegate.base.errors import DelegateError
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.base.signals import came_from_a_signal
from nnpydelegate.execution.piece import Piece

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def describe_failure(piece: Piece, code: Reason, stage: str, error: Exception) -> Refusal:
    """Raises instead under `strict`, or if the error is not the backend's at all."""
    if came_from_a_signal(error):
        raise error
    name = piece.partition.backend.name
    message = f"{stage}: {error}" if isinstance(error, Unsupported) else f"{stage}: {type(error).__name__}: {error}"
    if piece.options.strict:
        raise DelegateError(f"backend {name!r}: {message}") from error
    return Refusal(code, message, name)


class Failed(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


@contextlib.contextmanager
def blaming(piece: Piece, code: Reason) -> Iterator[None]:
    """Turn whatever the backend raises into `Failed`."""
    try:
        yield
    except Exception as error:
        stage = "compile failed" if code is Reason.COMPILE_FAILED else "run failed"
        raise Failed(describe_failure(piece, code, stage, error)) from None


class Warner:
    """One warning for each backend of an interpreter, however many of its partitions fail."""

    def __init__(self) -> None:
        self._warned: set[str | None] = set()

    def warn(self, failure: Refusal) -> None:
        if failure.backend not in self._warned:
            self._warned.add(failure.backend)
            text = f"backend {failure.backend!r}: {failure.message}. Its nodes fall back: see nnpydelegate.get_report"
            warnings.warn(text, RuntimeWarning, stacklevel=_depth_of_user_code())


def _depth_of_user_code() -> int:
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and (
        (file := frame.f_code.co_filename).startswith(_PACKAGE + os.sep) or file.endswith("interpreter.py")
    ):
        frame, depth = frame.f_back, depth + 1
    return depth

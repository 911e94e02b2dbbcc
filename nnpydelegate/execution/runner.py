"""One partition over an interpreter's life: a program for each shape, and the CPU once its backend has failed."""

from __future__ import annotations

import time
from collections.abc import Callable

from nnpydelegate.backend import Unsupported
from nnpydelegate.base.errors import DelegateError
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.base.signals import signal_errors_kept
from nnpydelegate.execution.failure import Warner, blaming, describe_failure
from nnpydelegate.execution.piece import Draft, Piece, Shapes
from nnpydelegate.execution.program import Program
from nnpydelegate.planning import Partition

KEPT_SHAPES = 8


class Runner:
    def __init__(self, piece: Piece, warner: Warner) -> None:
        self.piece = piece
        self.failure: Refusal | None = None
        self.compile_seconds = 0.0
        self._warner = warner
        self._programs: dict[Shapes, Program] = {}  # the most recently used last

    def for_part(self, partition: Partition) -> Runner:
        piece = self.piece
        return Runner(Piece(piece.plan, partition, piece.options, piece.cpu), self._warner)

    def compile_planned(self, draft: Draft | None = None) -> Program:
        """Raises `Failed`, while the nodes can still go to another backend."""
        shapes = self.piece.planned_shapes
        with blaming(self.piece, Reason.COMPILE_FAILED):
            return self._programs.get(shapes) or self._compile(shapes, draft)

    def _compile(self, shapes: Shapes, draft: Draft | None = None) -> Program:
        start = time.perf_counter()
        program = self.piece.compile(draft or self.piece.draft(shapes))
        self.compile_seconds += time.perf_counter() - start
        return self._keep(shapes, program)

    def program(self, shapes: Shapes) -> Program:
        if shapes in self._programs:
            return self._keep(shapes, self._programs.pop(shapes))
        with signal_errors_kept():
            if self.failure:
                return self._keep(shapes, self._on_cpu(shapes))
            try:
                return self._compile(shapes)
            except Exception as error:
                stage = "declined" if isinstance(error, Unsupported) else "compile failed for"
                stage += f" the shapes {', '.join(str(list(shape)) for shape in shapes)}"
                failure = describe_failure(self.piece, Reason.COMPILE_FAILED, stage, error)
            program = self._on_cpu(shapes, failure)
        return self._fall_back(failure, shapes, program)

    def run_on_cpu(self, error: Exception, shapes: Shapes, run: Callable[[Program], object]) -> None:
        """Repeat a run that failed. If the CPU fails too, the input is at fault, and the backend keeps the nodes."""
        if self.failure:
            raise error
        failure = describe_failure(self.piece, Reason.EXECUTION_FAILED, "run failed", error)
        with signal_errors_kept():
            program = self._on_cpu(shapes, failure)
            try:
                run(program)
            except RuntimeError as cpu_error:
                raise _both_failed(failure, cpu_error) from None
        self._fall_back(failure, shapes, program)

    def _on_cpu(self, shapes: Shapes, failure: Refusal | None = None) -> Program:
        try:
            return self.piece.compile_for_cpu(shapes)
        except (RuntimeError, ValueError) as cpu_error:
            raise _both_failed(failure, cpu_error) from None

    def _fall_back(self, failure: Refusal, shapes: Shapes, program: Program) -> Program:
        self.failure, self._programs = failure, {shapes: program}
        self._warner.warn(failure)
        return program

    def _keep(self, shapes: Shapes, program: Program) -> Program:
        self._programs[shapes] = program
        if len(self._programs) > KEPT_SHAPES:
            del self._programs[next(iter(self._programs))]
        return program


def _both_failed(failure: Refusal | None, cpu_error: Exception) -> DelegateError:
    backend = f" (and backend {failure.backend!r}: {failure.message})" if failure else ""
    return DelegateError(f"{cpu_error}{backend}")

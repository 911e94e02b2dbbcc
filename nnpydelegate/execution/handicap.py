"""What a partition costs beyond its own run, which a backend must make up for."""

from __future__ import annotations

from dataclasses import dataclass

from nnpydelegate.execution import racing
from nnpydelegate.execution.compiler import Compiler
from nnpydelegate.execution.verdicts import Times

MARGIN = 1.05

# Costs are counted in calls from C to an empty Python function, so that they follow the machine's speed.
# A native call is entered without Python. If it cuts the graph, one more XNNPACK runtime must be started.
NATIVE_ENTRY, NATIVE_CUT = 0.5, 1.0
# These figures are for cold caches: weights that fill the L2 cache evict Python's own code on every run.
PYTHON_ENTRY, PYTHON_CUT = 15, 25
_LOOP_BODY = 300  # the body of a WHILE or an IF is prepared again, and often bound again, on every call


@dataclass(frozen=True)
class Handicap:
    """By default there is none: once a partition has been handed over, the CPU pays for its boundary too."""

    native_calls: float = 0
    python_calls: float = 0
    margin: float = 1

    @classmethod
    def before_handing_over(cls, compiler: Compiler, is_entry_point: bool) -> Handicap:
        partition = compiler.partition
        native, python = NATIVE_ENTRY, float(PYTHON_ENTRY)
        if len(partition.members) < len(compiler.plan.graph.nodes):
            native, python = native + NATIVE_CUT, python + PYTHON_CUT + len(partition.inputs) + len(partition.outputs)
        loop = 0 if is_entry_point else _LOOP_BODY
        return cls(native + loop, python + loop, MARGIN)

    def charged(self, times: Times) -> float:
        """The backend's seconds, with what its boundary costs."""
        calls = self.native_calls if times.is_native else self.python_calls
        return times.backend + calls * racing.callback_seconds()

    def lead(self, times: Times) -> float:
        """Above 1, the backend wins."""
        return times.cpu / max(self.charged(times) * self.margin, 1e-12)

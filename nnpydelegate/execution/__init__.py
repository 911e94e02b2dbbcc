"""From a plan to something that runs: compiling, the automatic choice, and falling back to the CPU. No pointers."""

from nnpydelegate.base.signals import signal_errors_kept, signals_postponed
from nnpydelegate.execution.cpu import Cpu
from nnpydelegate.execution.live import TAKEN, LiveGraph
from nnpydelegate.execution.piece import Shapes
from nnpydelegate.execution.program import Call, Program
from nnpydelegate.execution.runner import Runner
from nnpydelegate.execution.schedule import Schedule, make_schedule, report_on

__all__ = [
    "TAKEN",
    "Call",
    "Cpu",
    "LiveGraph",
    "Program",
    "Runner",
    "Schedule",
    "Shapes",
    "make_schedule",
    "report_on",
    "signal_errors_kept",
    "signals_postponed",
]

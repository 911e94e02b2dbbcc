"""From a plan to something that runs: compiling, the automatic choice, and falling back to the CPU. No pointers."""

from collections.abc import Sequence
from typing import Any

from nnpydelegate.base.signals import signal_errors_kept, signals_postponed
from nnpydelegate.execution.cpu import Cpu
from nnpydelegate.execution.facts import RunFacts, run_facts
from nnpydelegate.execution.live import TAKEN, LiveGraph
from nnpydelegate.execution.placement import Placement, place
from nnpydelegate.execution.ports import Binding, Ports, Shapes
from nnpydelegate.execution.runner import Runner
from nnpydelegate.execution.states import Ready, State

make_schedule = place


def report_on(placements: Sequence[Placement]) -> Any:
    from nnpydelegate.report import build_report

    return build_report(*run_facts(placements))


__all__ = [
    "TAKEN",
    "Binding",
    "Cpu",
    "LiveGraph",
    "Placement",
    "Ports",
    "Ready",
    "RunFacts",
    "Runner",
    "Shapes",
    "State",
    "make_schedule",
    "place",
    "report_on",
    "run_facts",
    "signal_errors_kept",
    "signals_postponed",
]

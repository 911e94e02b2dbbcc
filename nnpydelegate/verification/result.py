"""What `verify` found."""

from dataclasses import dataclass, field

from nnpydelegate.nnapi import Array
from nnpydelegate.report.wording import count


@dataclass(frozen=True, order=True)
class Culprit:
    subgraph: int
    index: int
    op: str


@dataclass(frozen=True, eq=False)
class Fault:
    """One node or pattern that is wrong by itself, or the smallest run of nodes that is wrong only when fused."""

    backend: str
    culprits: tuple[Culprit, ...]
    problem: str
    reproducer: bytes = field(repr=False)  # a .tflite of just these nodes
    inputs: tuple[Array, ...] = field(repr=False)  # on which it goes wrong

    def __str__(self) -> str:
        nodes = ", ".join(f"{culprit.index} ({culprit.op})" for culprit in self.culprits)
        subject = f"nodes {nodes} together" if len(self.culprits) > 1 else f"node {nodes}"
        place = f" of subgraph {self.culprits[0].subgraph}" if self.culprits[0].subgraph else ""
        return f"{subject}{place} on {self.backend}: {self.problem}"


@dataclass(frozen=True, eq=False)
class Verification:
    faults: tuple[Fault, ...]
    checked: int  # how many delegated nodes were run and compared
    notes: tuple[str, ...] = ()  # what could not be checked, and why

    @property
    def ok(self) -> bool:
        """A check of nothing is no pass."""
        return self.checked > 0 and not self.faults

    def __bool__(self) -> bool:
        return self.ok

    @property
    def culprits(self) -> list[Culprit]:
        return sorted({culprit for fault in self.faults for culprit in fault.culprits})

    @property
    def exclude(self) -> list[int | tuple[int, int]]:
        """What to add to the `exclude` option to avoid every fault."""
        return [(culprit.subgraph, culprit.index) if culprit.subgraph else culprit.index for culprit in self.culprits]

    def lines(self) -> list[str]:
        notes = [f"Note: {note}." for note in self.notes]
        if not self.checked:
            return ["FAILED: nothing was checked, since no node that runs here is delegated.", *notes]
        checked = count(self.checked, "delegated node")
        if self.ok:
            return [f"OK: no fault in {checked}.", *notes]
        return [
            f"FAILED: {count(len(self.faults), 'fault')} in {checked}.",
            *(f"  {fault}" for fault in self.faults),
            *notes,
            f"To avoid them: exclude={self.exclude}",
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())

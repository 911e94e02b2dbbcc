"""A profile as figures and tables of printable text."""

from nnpydelegate.profiling.result import Profile
from nnpydelegate.report.facts import Record
from nnpydelegate.report.views import ReportTable, commonest
from nnpydelegate.report.wording import duration, node_ranges


def summary(profile: Profile) -> list[tuple[str, str, str]]:
    return [
        ("Wrapped", duration(profile.seconds), f"a call, {profile.stock_seconds / profile.seconds:.2f} times as fast"),
        ("Stock", duration(profile.stock_seconds), "a call"),
    ]


def tables(profile: Profile) -> list[ReportTable]:
    *steps, cpu = profile.steps
    by_partition = ReportTable(
        "Time by partition, slowest first", ("Id", "Backend", "Time", "Share", "Nodes", "Ops"), (0, 2, 3)
    )
    for part in sorted([*profile.partitions, cpu], key=lambda part: -part["seconds"]):
        by_partition.add(part.get("id", "-"), part.get("backend", "CPU"), *_cells(part, profile), about=part["nodes"])
    by_step = ReportTable(
        "Time by step, slowest first", ("Partition", "Step", "Time", "Share", "Nodes", "Ops"), (0, 2, 3)
    )
    for step in sorted([*steps, cpu], key=lambda step: -step["seconds"]):
        number = "-" if step["partition"] is None else step["partition"]
        by_step.add(number, step["name"], *_cells(step, profile), about=step["nodes"])
    return [by_partition, by_step]


def share(seconds: float, profile: Profile) -> str:
    return f"{seconds / profile.seconds:.1%}"


def ops(part: Record) -> str:
    """A short fused step reads best in order."""
    return " + ".join(part["ops"]) if len(part["ops"]) <= 3 else commonest(part["ops"])


def _cells(part: Record, profile: Profile) -> tuple[str, ...]:
    return duration(part["seconds"]), share(part["seconds"], profile), node_ranges(part["nodes"]), ops(part)

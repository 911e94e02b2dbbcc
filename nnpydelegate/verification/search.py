"""Finding the faults of one partition: first each node alone, then what goes wrong only in company."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise

from nnpydelegate.backend import Unsupported
from nnpydelegate.tflite.graph import Node, TensorType
from nnpydelegate.verification.judge import Judge, Unit
from nnpydelegate.verification.result import Fault

Run = tuple[Unit, ...]

_WINDOWS = (2, 6)  # overlapping by half, these hold every run of up to four nodes

# The smallest change of these ops' input can change their output by any amount.
_JUMPS = {
    "ARG_MAX",
    "ARG_MIN",
    "CAST",
    "CEIL",
    "EQUAL",
    "FLOOR",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "GREATER",
    "GREATER_EQUAL",
    "LESS",
    "LESS_EQUAL",
    "LSH_PROJECTION",
    "NOT_EQUAL",
    "ROUND",
    "TOPK_V2",
}


def find_faults(judge: Judge, on_node: Callable[[Node], None]) -> list[Fault]:
    try:
        return list(_faults(judge, judge.units, on_node))
    except Unsupported:  # the backend does not take some unit alone, so only the whole partition can be judged
        return list(_faults(judge, [tuple(judge.nodes)], lambda node: None))


def _faults(judge: Judge, units: Sequence[Unit], on_node: Callable[[Node], None]) -> Iterator[Fault]:
    sound: list[list[Unit]] = [[]]  # the runs between the units that are wrong alone
    for unit in units:
        for node in unit:
            on_node(node)
        if fault := judge.unit_fault(unit):
            yield fault
            sound.append([])
        else:
            sound[-1].append(unit)
    for run in sound:
        if len(run) > 1 and judge.run_fault(run, allow_drift=False):
            for stretch in _smooth_stretches(judge, run):
                yield from _fused_faults(judge, stretch)


def _smooth_stretches(judge: Judge, units: list[Unit]) -> list[Run]:
    """Cut before each node that could turn ordinary rounding into a different answer."""

    def is_cut(node: Node) -> bool:
        source = node.inputs[0] if node.inputs else None
        rounded = source and (source.quantization or source.type in (TensorType.FLOAT32, TensorType.FLOAT16))
        return bool(node.op in _JUMPS and rounded) or node.op in ("IF", "WHILE") or not judge.has_ordinary_inputs(node)

    cuts = [position for position, unit in enumerate(units) if position == 0 or any(map(is_cut, unit))]
    return [tuple(units[start:end]) for start, end in pairwise([*cuts, len(units)])]


def _fused_faults(judge: Judge, stretch: Run) -> Iterator[Fault]:
    problem_of = cache(judge.run_fault)
    pending = [stretch]
    while pending:
        units = pending.pop()
        if wrong := next(filter(problem_of, _suspects(units)), None):
            run = _narrow(wrong, problem_of)
            problem = problem_of(run)
            assert problem
            yield judge.fault(list(chain(*run)), *problem)
            start = units.index(run[0])
            pending += [units[start + len(run) :], units[:start]]


def _suspects(units: Run) -> Iterator[Run]:
    """Short runs come first: they drift least, so a small fault shows in them."""
    windows = (units[start : start + size] for size in _WINDOWS for start in range(0, len(units), size // 2))
    return (run for run in (*windows, units) if len(run) > 1)


def _narrow(units: Run, problem_of: Callable[[Run], object]) -> Run:
    """Cut units off both ends of a wrong run for as long as it stays wrong."""
    step = len(units) // 2
    while step:
        shorter = (run for run in (units[:-step], units[step:]) if len(run) > 1 and problem_of(run))
        if run := next(shorter, None):
            units = run
        else:
            step //= 2
    return units

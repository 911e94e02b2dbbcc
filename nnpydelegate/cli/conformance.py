"""`nnpydelegate conformance`: puts a backend through generated cases, or through a file of Android's vectors."""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

from nnpydelegate.backend import Backend
from nnpydelegate.base.errors import UsageError
from nnpydelegate.cli.common import parse_backend, prints_to_stderr, progress, say
from nnpydelegate.nnapi import Op
from nnpydelegate.report.wording import printable
from nnpydelegate.testing.conformance import CASES_PER_TYPE, run_generated
from nnpydelegate.testing.vectors import CaseResult, load_cases, run_case

STATUSES: Final = ("passed", "failed", "declined")
FAILURES_SHOWN = 20

Tested = tuple[Sequence[str], CaseResult]  # with the names of the operations that the case counts for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", required=True, metavar="NAME[:KEY=VALUE,...]", help="a backend and its options")
    parser.add_argument("--op", action="append", metavar="NAME[,...]", help="only these NNAPI operations; may repeat")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--cases", type=Path, metavar="FILE", help="vectors as JSON Lines; default: generated cases")
    source.add_argument(
        "--count", type=int, metavar="N", help=f"plain cases for each operation and type (default: {CASES_PER_TYPE})"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: argparse.Namespace) -> int:
    ops = _chosen_operations(arguments.op)
    if arguments.count is not None and arguments.count < 1:
        raise UsageError(f"--count must be at least 1, not {arguments.count}")
    with prints_to_stderr():
        backend = parse_backend(arguments.backend)
        if arguments.cases is None:
            tested = list(_run_generated(backend, ops or list(Op), arguments.count or CASES_PER_TYPE))
        else:
            tested = list(_run_file(backend, ops, arguments.cases))
    results = [result for _, result in tested]
    failures = [result for result in results if result.status == "failed"]
    # A vector that passes by being rejected says why, and is no evidence that the backend computes anything.
    ok = not failures and any(result.status == "passed" and not result.detail for result in results)
    counts, by_op = _tally(results), _tally_by_operation(tested)
    if arguments.json:
        listed = [{"case": failure.name, "reason": failure.detail} for failure in failures]
        record = {"schema": 1, "backend": backend.name, "ok": ok, **counts, "ops": by_op, "failures": listed}
        print(json.dumps(record, indent=2))
    else:
        _show_failures(failures)
        _show_table({name: row for name, row in by_op.items() if ops or row["passed"] or row["failed"]})
        say(f"{backend.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
        if not ok and not failures:
            say("FAILED: nothing was tested, since the backend ran no case.")
    return 0 if ok else 1


def _chosen_operations(given: Sequence[str] | None) -> list[Op]:
    names = [name.strip().upper() for entry in given or () for name in entry.split(",")]
    for name in names:
        if name not in Op.__members__:
            raise UsageError(f"--op: {name!r} is not the name of an NNAPI operation, such as CONV_2D or REDUCE_SUM")
    return [Op[name] for name in dict.fromkeys(names)]


def _run_generated(backend: Backend, ops: Sequence[Op], count: int) -> Iterator[Tested]:
    with progress() as show:
        for done, op in enumerate(ops):
            show(op.name, done, len(ops))
            for result in run_generated(backend, op, count):
                yield [result.name.partition("/")[0]], result


def _run_file(backend: Backend, ops: Sequence[Op], path: Path) -> Iterator[Tested]:
    cases = load_cases(path)
    with progress() as show:
        for done, case in enumerate(cases):
            show(path.name, done, len(cases))
            types = dict.fromkeys(operation.type for operation in case.graph.operations)
            if not ops or not types.keys().isdisjoint(ops):
                yield [type.name for type in types if not ops or type in ops], run_case(backend, case)


def _tally(results: Iterable[CaseResult]) -> dict[str, int]:
    tally = Counter(result.status for result in results)
    return {status: tally[status] for status in STATUSES}


def _tally_by_operation(tested: Sequence[Tested]) -> dict[str, dict[str, int]]:
    results = defaultdict(list)
    for names, result in tested:
        for name in names:
            results[name].append(result)
    return {name: _tally(results[name]) for name in sorted(results)}


def _show_failures(failures: Sequence[CaseResult]) -> None:
    for failure in failures[:FAILURES_SHOWN]:
        say(*f"FAILED {printable(failure.name)}: {failure.detail}".split("\n"), "")
    if rest := failures[FAILURES_SHOWN:]:
        say(f"Also failed (--json says why): {', '.join(failure.name for failure in rest)}", "")


def _show_table(rows: dict[str, dict[str, int]]) -> None:
    if rows:
        width = max(map(len, ("operation", *rows)))
        lines = [("operation", *STATUSES), *((name, *row.values()) for name, row in rows.items())]
        say(*(f"{name:<{width}}" + "".join(f"{cell:>10}" for cell in cells) for name, *cells in lines), "")

"""`nnpydelegate conformance`: puts a backend through generated cases, or through a file of Android's vectors."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from nnpydelegate.backend import Backend
from nnpydelegate.cli.common import parse_backend, prints_to_stderr, progress, say
from nnpydelegate.nnapi import Op
from nnpydelegate.report.wording import printable
from nnpydelegate.testing.conformance import run_generated
from nnpydelegate.testing.vectors import CaseResult, load_cases, run_case

STATUSES: Final = ("passed", "failed", "declined")
FAILURES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", required=True, metavar="NAME[:KEY=VALUE,...]", help="a backend and its options")
    parser.add_argument("--cases", type=Path, metavar="FILE", help="vectors as JSON Lines; default: generated cases")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: argparse.Namespace) -> int:
    with prints_to_stderr():
        backend = parse_backend(arguments.backend)
        outcomes = list(_run_generated(backend) if arguments.cases is None else _run_file(backend, arguments.cases))
    tally = Counter(outcome.status for outcome in outcomes)
    counts = {status: tally[status] for status in STATUSES}
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    if arguments.json:
        listed = [{"case": failure.name, "reason": failure.detail} for failure in failures]
        print(json.dumps({"schema": 1, "backend": backend.name, **counts, "failures": listed}, indent=2))
    else:
        for failure in failures[:FAILURES_SHOWN]:
            say(*f"FAILED {printable(failure.name)}: {failure.detail}".split("\n"), "")
        if rest := failures[FAILURES_SHOWN:]:
            say(f"Also failed (--json says why): {', '.join(failure.name for failure in rest)}", "")
        say(f"{backend.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return 1 if failures else 0


def _run_generated(backend: Backend) -> Iterator[CaseResult]:
    with progress() as show:
        for done, op in enumerate(Op):
            show(op.name, done, len(Op))
            yield from run_generated(backend, op)


def _run_file(backend: Backend, path: Path) -> Iterator[CaseResult]:
    cases = load_cases(path)
    with progress() as show:
        for done, case in enumerate(cases):
            show(path.name, done, len(cases))
            yield run_case(backend, case)

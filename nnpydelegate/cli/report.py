"""`nnpydelegate report`: print a report, and check it for CI."""

import argparse
import io
import math
import sys
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from nnpydelegate.base.errors import UsageError
from nnpydelegate.cli import common
from nnpydelegate.report import FORMATS, Report, analyze
from nnpydelegate.report.wording import count, node_ranges, percent, printable

_FORMAT_BY_SUFFIX = {".json": "json", ".md": "markdown", ".dot": "dot", ".gv": "dot", ".html": "html", ".htm": "html"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_argument(parser)
    parser.add_argument("--format", choices=FORMATS, help="default: by the suffix of --output, or else text")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    check = parser.add_argument_group("checks, which exit with 1 when they fail").add_argument
    check("--require-full", action="store_true", help="every node is delegated")
    check("--max-partitions", type=common.whole_number, metavar="N", help="there are at most N partitions")
    check("--min-coverage", type=_share, metavar="SHARE", help="at least this share of nodes is delegated: 0.9 or 90%%")
    check("--min-multiply-adds", type=_share, metavar="SHARE", help="the same for the share of multiply-adds")
    check(
        "--compare",
        "--baseline",
        type=Path,
        metavar="JSON",
        help="nothing is worse than in this saved report, whose options are used",
    )
    common.add_delegate_arguments(parser, limits=False)


def run(arguments: argparse.Namespace) -> int:
    output: Path | None = arguments.output
    if output:
        common.check_output(output, [path for path in (arguments.model, arguments.compare) if path])
    baseline = Report.load(arguments.compare) if arguments.compare else None
    chosen = arguments.format or _FORMAT_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    with common.prints_to_stderr():
        report = analyze(arguments.model, **_options(arguments, baseline))
        rendered = report.render(chosen)
    regressions = _compare(report, baseline, arguments.compare) if baseline else []

    if output:
        common.write_output(output, rendered.encode())
    else:
        if chosen != "text" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # it is meant for another program, not for this terminal
        print(rendered, end="", flush=True)

    failures = [f"check failed: {line}" for line in _failed_checks(report, arguments)]
    failures += regressions
    for failure in failures:
        print(printable(failure), file=sys.stderr)
    return 1 if failures else 0


def _options(arguments: argparse.Namespace, baseline: Report | None) -> dict[str, Any]:
    """The saved report supplies whatever the flags leave open."""
    options = common.delegate_options(arguments)
    saved = baseline.options if baseline else {}
    if options["pin"] and "pin" not in saved:  # an early report does not tell pinned backends from listed ones
        saved.pop("backends", None)
    return options | {
        name: value for name, value in saved.items() if name in options and options[name] in (None, [], {})
    }


def _compare(report: Report, baseline: Report, path: Path) -> list[str]:
    """Under other options a regression is still worth naming, but finding none proves nothing."""
    lines = [f"regression: {line}" for line in report.regressions(baseline)]
    if differences := report.other_options(baseline):
        problem = f"{path} was made with other options: {'; '.join(differences)}"
        if not lines:
            raise UsageError(f"{problem}. Use the same options, or save a new report")
        lines.append(f"note: {problem}")
    return lines


def _failed_checks(report: Report, arguments: argparse.Namespace) -> Iterator[str]:
    summary = report.summary
    on_cpu = [(node["subgraph"], node["index"]) for node in report.nodes if node["backend"] is None]
    if arguments.require_full and on_cpu:
        yield f"--require-full: {count(len(on_cpu), 'node')} on the CPU: {node_ranges(on_cpu)}"
    if arguments.max_partitions is not None and summary["partitions"] > arguments.max_partitions:
        yield f"--max-partitions: {count(summary['partitions'], 'partition')}, more than {arguments.max_partitions}"
    delegated, nodes = summary["delegated_nodes"], summary["nodes"]
    if arguments.min_coverage is not None and delegated < (needed := math.ceil(arguments.min_coverage * nodes)):
        # The counts too, since the two percentages can look the same once rounded.
        yield (
            f"--min-coverage: {percent(delegated, nodes)} of nodes are delegated, "
            f"less than {float(arguments.min_coverage * 100):g}% ({delegated} of {nodes}; it takes {needed})"
        )
    work, all_work = summary["delegated_multiply_adds"], summary["multiply_adds"]
    if arguments.min_multiply_adds and not all_work and on_cpu:
        yield "--min-multiply-adds: the model has none to count; check it with --min-coverage"
    elif arguments.min_multiply_adds and work < arguments.min_multiply_adds * all_work:
        yield (
            f"--min-multiply-adds: {percent(work, all_work)} of multiply-adds are delegated, "
            f"less than {float(arguments.min_multiply_adds * 100):g}% ({work:,} of {all_work:,})"
        )


def _share(text: str) -> Decimal:
    """A number above 1 can only be a percentage. Decimal, so that 999 of 1000 is not less than 99.9%."""
    try:
        value = Decimal(text.removesuffix("%"))
        is_share = 0 <= value <= 100
    except InvalidOperation:
        is_share = False
    if not is_share:
        raise argparse.ArgumentTypeError(f"expected a share such as 0.9 or 90%, not {text!r}")
    return value / 100 if text.endswith("%") or value > 1 else value

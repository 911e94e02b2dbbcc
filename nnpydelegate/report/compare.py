"""Name what got worse between two reports."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nnpydelegate.base.reasons import Reason
from nnpydelegate.report.facts import Record, ReportParts, summarize
from nnpydelegate.report.wording import count, level, percent, printable, which_nodes

_EXCLUDED_BY_THE_FIRST_RELEASE = (Reason.EXCLUDED.name, "the exclude option keeps it on the CPU")


def find_regressions(old: ReportParts, new: ReportParts) -> list[str]:
    same_model = _identities(old.nodes) == _identities(new.nodes)
    lines = _moved_nodes(old.nodes, new.nodes) if same_model else _more_on_the_cpu(old.nodes, new.nodes)
    before, after = summarize(old.nodes, old.partitions), summarize(new.nodes, new.partitions)
    # A new export that merely has fewer delegated nodes, and no more on the CPU, is no worse.
    if lines and after["coverage"] < before["coverage"]:
        shares = [percent(summary["delegated_nodes"], summary["nodes"]) for summary in (before, after)]
        lines.append(f"coverage fell from {shares[0]} to {shares[1]}")
    if after["partitions"] > before["partitions"] > 0:
        lines.append(f"partitions rose from {before['partitions']} to {after['partitions']}")
    return [printable(line) for line in lines]


def options_of(report: ReportParts) -> Record:
    """The first release saved only the feature level and the backends' names."""
    target = report.target
    if target["feature_level"] is None:
        return {}
    return {"feature_level": target["feature_level"], "backends": target["backends"], **target.get("options", {})}


def find_other_options(old: ReportParts, new: ReportParts) -> list[str]:
    def shown(name: str, value: Any) -> str:
        if isinstance(value, dict):
            value = [f"{nodes}={backend}" for nodes, backend in value.items()]
        if isinstance(value, list):
            return ",".join(value) or "none"
        return level(value) if name == "feature_level" or value is None else str(value)

    before, after = options_of(old), options_of(new)
    lines = []
    if "options" not in old.target:
        after["backends"] = new.target["backends"]  # with the pinned ones, as that release listed them
        reasons = {(reason["code"], reason["message"]) for node in old.nodes for reason in node["reasons"]}
        codes = {code for code, _ in reasons}
        is_limited = after.get("max_partitions") is not None or after.get("min_partition_nodes", 1) > 1
        if _EXCLUDED_BY_THE_FIRST_RELEASE in reasons and not after.get("exclude"):
            lines.append("it excluded some nodes")
        if Reason.PARTITION_LIMIT.name in codes and not is_limited:
            lines.append("it limited the partitions")
    lines += [
        f"{name} was {shown(name, before[name])}, not {shown(name, after[name])}"
        for name in before
        if name in after and before[name] != after[name]
    ]
    return [printable(line) for line in lines]


def _identities(nodes: Sequence[Record]) -> list[tuple[int, int, str]]:
    return [(node["subgraph"], node["index"], node["op"]) for node in nodes]


def _moved_nodes(old: Sequence[Record], new: Sequence[Record]) -> list[str]:
    """Nodes that went to the CPU, or to another backend because their own now refuses them."""
    moves: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for was, now in zip(old, new):
        if was["backend"] in (None, now["backend"]):
            continue
        if now["backend"] is None or any(reason["backend"] == was["backend"] for reason in now["reasons"]):
            move = f"moved from {was['backend']} to {now['backend'] or 'the CPU'}: {_why([now])}"
            moves.setdefault((now["op"], move), []).append((now["subgraph"], now["index"]))
    return [f"{op} ({which_nodes(nodes)}) {move}" for (op, move), nodes in moves.items()]


def _more_on_the_cpu(old: Sequence[Record], new: Sequence[Record]) -> list[str]:
    """Indexes mean nothing across different graphs, so count by op."""
    before = Counter(node["op"] for node in old if node["backend"] is None)
    after: dict[str, list[Record]] = {}
    for node in new:
        if node["backend"] is None:
            after.setdefault(node["op"], []).append(node)
    return [
        f"{op} has {count(len(nodes), 'node')} on the CPU, up from {before[op]}: {_why(nodes)}"
        for op, nodes in after.items()
        if len(nodes) > before[op]
    ]


def _why(nodes: Sequence[Record]) -> str:
    examples = {reason["code"]: reason["message"] for node in nodes for reason in node["reasons"]}
    return "; ".join(f"{code}: {message}" for code, message in examples.items())

"""Numbers, node lists and other people's text, as reports print them."""

from collections.abc import Iterable, Sequence

from nnpydelegate.nnapi.levels import level_name

_RANGES_SHOWN = 6
# Two levels came with updates of the NNAPI module, between Android's releases.
_ANDROID_VERSIONS = {
    27: "8.1",
    28: "9",
    29: "10",
    30: "11",
    31: "12",
    1000006: "12, updated",
    1000007: "12, updated",
    1000008: "13",
}


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive a terminal or reorder a line."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shorten(text: str, length: int) -> str:
    """Keep the end, where tensor names differ."""
    return text if len(text) <= length else "..." + text[3 - length :]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(part: int, whole: int) -> str:
    """Never rounded up to 100% or down to 0%."""
    if not whole:
        return "-"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    return f"{min(max(part / whole, 0.001), 0.999):.1%}"


def amount(number: int, unit: str = "") -> str:
    for prefix, factor in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= factor:
            return f"{number / factor:.1f} {prefix}{unit}"
    return f"{number} {unit}".strip()


def level(value: int | None) -> str:
    return "none" if value is None else level_name(value)


def android_version(level: int) -> str:
    return f"Android {_ANDROID_VERSIONS[level]}" if level in _ANDROID_VERSIONS else "beyond Android"


def duration(seconds: float) -> str:
    """Three significant digits, in a fitting unit."""
    unit, scale = ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def address(subgraph: int, index: int) -> str:
    """A node as `exclude` and `pin` take it."""
    return f"{subgraph}:{index}" if subgraph else str(index)


def node_ranges(nodes: Iterable[Sequence[int]]) -> str:
    """Sorted (subgraph, index) pairs, as in "0-4, 9, 1:2-3"."""
    runs: list[list[int]] = []
    for subgraph, index in nodes:
        if runs and runs[-1][0] == subgraph and runs[-1][2] == index - 1:
            runs[-1][2] = index
        else:
            runs.append([subgraph, index, index])
    shown = ", ".join(
        address(subgraph, first) + (f"-{last}" if last > first else "")
        for subgraph, first, last in runs[:_RANGES_SHOWN]
    )
    hidden = sum(last - first + 1 for _, first, last in runs[_RANGES_SHOWN:])
    return f"{shown} and {hidden:,} more" if hidden else shown


def which_nodes(nodes: Sequence[Sequence[int]]) -> str:
    return f"{'nodes' if nodes[1:] else 'node'} {node_ranges(nodes)}"

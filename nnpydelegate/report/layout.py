"""Place a graph's nodes in rows from top to bottom, for the HTML page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from nnpydelegate.report.facts import Record
from nnpydelegate.report.views import edges
from nnpydelegate.report.wording import printable, shorten

HEIGHT = 24
_ROW = 40
_GAP = 10
_MARGIN = 40
_LONGEST_LABEL = 32
_CHARACTER = 6.7  # the width of one, in the page's monospace font


@dataclass(eq=False)
class Box:
    node: Record
    label: str
    width: float
    row: int = 0
    x: float = 0  # of the centre

    @property
    def y(self) -> int:
        """Of the top."""
        return _GAP + self.row * _ROW


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    links: list[tuple[Box, Box, str]]  # producer, reader, SVG path


def draw(nodes: Sequence[Record]) -> Drawing:
    """Lay out the nodes of one subgraph, in the time it takes to sort its rows."""
    boxes = {node["index"]: _box(node) for node in nodes}
    links = [(boxes[producer["index"]], boxes[reader["index"]]) for producer, reader in edges(nodes)]
    sources: defaultdict[Box, list[Box]] = defaultdict(list)
    readers: defaultdict[Box, list[Box]] = defaultdict(list)
    for producer, reader in links:
        if not producer.node["folded"]:
            reader.row = max(reader.row, producer.row + 1)
            sources[reader].append(producer)
            readers[producer].append(reader)
    # Side branches sink to where they are needed, which keeps the rows narrow.
    for box in reversed(boxes.values()):
        box.row = min((reader.row - 1 for reader in readers[box]), default=box.row)

    # Folded nodes are weights rather than steps, so each sits in the row of its first reader, to the left.
    first_reader = {producer: reader for producer, reader in reversed(links) if producer.node["folded"]}
    beside: defaultdict[Box, list[Box]] = defaultdict(list)
    rows: defaultdict[int, list[Box]] = defaultdict(list)
    for box in reversed(boxes.values()):
        if box in first_reader:
            first_reader[box] = first_reader.get(first_reader[box], first_reader[box])
            beside[first_reader[box]].append(box)
        else:
            rows[box.row].append(box)
    for row in sorted(rows):
        for box in rows[row]:
            # Under its sources in the row above, and a little towards the middle, lest a deep graph drift sideways.
            above = [source.x for source in sources[box] if source.row == row - 1]
            box.x = 0.8 * fmean(above) if above else 0
        _spread(sorted(rows[row], key=lambda box: (box.x, box.node["index"])), beside)

    left = min(box.x - box.width / 2 for box in boxes.values()) - _MARGIN
    for box in boxes.values():
        box.x = round(box.x - left)
    width = max(box.x + box.width / 2 for box in boxes.values()) + 2 * _MARGIN
    paths = [(producer, reader, _path(producer, reader)) for producer, reader in links if producer not in first_reader]
    return Drawing(width, (max(rows) + 1) * _ROW, list(boxes.values()), paths)


def _box(node: Record) -> Box:
    name = shorten(f"{node['index']} {printable(node.get('composite') or node['op'])}", _LONGEST_LABEL)
    label = node.get("label") or (str(node["index"]) if node["folded"] else name)
    return Box(node, label, round(len(label) * _CHARACTER) + (8 if node["folded"] else 18))


def _spread(row: Sequence[Box], beside: defaultdict[Box, list[Box]]) -> None:
    """Push the boxes of a row apart, keeping their order and their mean position."""
    wanted = fmean(box.x for box in row)
    edge = -float("inf")
    for box in row:
        room = sum(folded.width + 2 for folded in beside[box])
        box.x = max(box.x, edge + _GAP + room + box.width / 2)
        edge = box.x + box.width / 2
    shift = wanted - fmean(box.x for box in row)
    for box in row:
        box.x += shift
        edge = box.x - box.width / 2
        for folded in beside[box]:
            folded.row, folded.x = box.row, edge - 2 - folded.width / 2
            edge -= folded.width + 2


def _path(producer: Box, reader: Box) -> str:
    """An edge that skips rows of its own column bows out to the right, clear of the chain that it bypasses."""
    skipped = reader.row - producer.row - 1
    if skipped <= 0 or abs(reader.x - producer.x) > producer.width + reader.width:
        top, middle = producer.y + HEIGHT, (producer.y + HEIGHT + reader.y) // 2
        return f"M{producer.x} {top}C{producer.x} {middle} {reader.x} {middle} {reader.x} {reader.y}"
    start, end = producer.x + producer.width / 3, reader.x + reader.width / 3
    top, bottom = producer.y + HEIGHT, reader.y
    bow = max(start, end) + min(70 + 6 * skipped, 3 * _MARGIN)
    return f"M{start:.0f} {top}C{bow:.0f} {top + 6} {bow:.0f} {bottom - 6} {end:.0f} {bottom}"

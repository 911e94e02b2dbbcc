"""Split a group of nodes into the fewest pieces that the backend's `check_partition` accepts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from nnpydelegate.backend import Backend, Unsupported
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.planning.asking import failed_check
from nnpydelegate.planning.claims import Claims
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Graph, Node, Tensor

# Up to this many units, every way to cut them is considered. That takes a number of checks that grows with the square.
_EXHAUSTIVE_UNITS = 32

Objection = Callable[[int, int], Refusal | None]  # to the units from a start up to an end


class Segment(NamedTuple):
    backend: Backend
    nodes: list[int]
    cut: str | None = None  # why it ends there


def limits_partitions(backend: Backend) -> bool:
    return getattr(backend.check_partition, "__func__", None) is not Backend.check_partition


def split(
    claims: Claims, nodes: list[int], backend: Backend, options: Options
) -> tuple[list[Segment], dict[int, Refusal]]:
    """The pieces follow the nodes' order, and never part a pattern. If some nodes fit in no piece, it gives those."""
    if not limits_partitions(backend):
        return [Segment(backend, nodes)], {}  # linking a model for it would be wasted
    by_last_node = defaultdict(list)
    for index in nodes:
        if index not in claims.folded:
            by_last_node[claims.patterns.get(index, (index,))[-1]].append(index)
    units = [by_last_node[last] for last in sorted(by_last_node)]

    @cache
    def objection(start: int, end: int) -> Refusal | None:
        return _check(claims, [index for unit in units[start:end] for index in unit], backend, options)

    if not (to_the_whole := objection(0, len(units))):
        return [Segment(backend, nodes)], {}
    if to_the_whole.code is Reason.COMPILE_FAILED:
        return [], {index: to_the_whole for unit in units for index in unit}
    spans = (_fewest_spans if len(units) <= _EXHAUSTIVE_UNITS else _longest_spans)(len(units), objection)
    rejected = {index: refusal for span in spans if (refusal := objection(*span)) for index in units[span[0]]}
    if rejected:
        return [], rejected

    place = {index: number for number, span in enumerate(spans) for unit in units[slice(*span)] for index in unit}
    for index in reversed(nodes):  # a folded node joins the first piece that needs it
        for earlier in claims.folded.intersection(claims.needs[index]):
            place[earlier] = min(place[index], place.get(earlier, len(spans)))
    members: list[list[int]] = [[] for _ in spans]
    for index in nodes:
        members[place[index]].append(index)
    reasons = [(objection(start, end + 1) or to_the_whole).message for start, end in spans[:-1]]
    return [Segment(backend, own, cut) for own, cut in zip(members, [*reasons, None])], {}


def _longest_spans(count: int, objection: Objection) -> list[tuple[int, int]]:
    """Each span is as long as it can be, found by doubling and halving. A rejected unit is a span by itself.

    These are the fewest if every part of an accepted span is accepted too, as under a limit on size.
    """
    spans, start = [], 0
    while start < count:
        accepted, rejected = start, start + 1
        while rejected <= count and not objection(start, rejected):
            accepted, rejected = rejected, max(min(2 * rejected - start, count), rejected + 1)
        while rejected - accepted > 1:
            middle = (accepted + rejected) // 2
            accepted, rejected = (accepted, middle) if objection(start, middle) else (middle, rejected)
        spans.append((start, max(accepted, start + 1)))
        start = spans[-1][1]
    return spans


def _fewest_spans(count: int, objection: Objection) -> list[tuple[int, int]]:
    """The fewest rejected units, then the fewest spans, under any rule. Of equal ways, long spans come first."""
    best: dict[int, tuple[tuple[int, int], list[tuple[int, int]]]] = {count: ((0, 0), [])}  # by where they start
    for start in reversed(range(count)):
        (rejected, used), rest = best[start + 1]
        best[start] = (rejected + 1, used), [(start, start + 1), *rest]
        for end in sorted(range(start + 1, count + 1), key=lambda end: (best[end][0], -end)):
            (rejected, used), rest = best[end]
            if (rejected, used + 1) < best[start][0] and not objection(start, end):
                best[start] = (rejected, used + 1), [(start, end), *rest]
    return best[0][1]


def _check(claims: Claims, indexes: Sequence[int], backend: Backend, options: Options) -> Refusal | None:
    graph, lowering, level = claims.graph, claims.lowering, options.level_for(backend)
    # A report that asks what supporting an op would gain grants nodes that do not map.
    nodes = [graph.nodes[index] for index in indexes if not lowering.lower(graph.nodes[index], level).refusals]
    inside, readers = set(nodes), graph.derive(_readers)
    outputs = [tensor for node in nodes for tensor in node.outputs if not readers.get(tensor, inside) <= inside]
    model = lowering.link(nodes, level, sorted(outputs, key=lambda tensor: tensor.index)).model
    try:
        if model.operations:
            backend.check_partition(model)
    except Unsupported as declined:
        return Refusal(Reason.BACKEND, str(declined) or "the backend declines the partition", backend.name)
    except Exception as error:
        return failed_check(backend, "check_partition failed", nodes[0], error, options)
    return None


def _readers(graph: Graph) -> dict[Tensor | None, set[Node | None]]:
    """None stands for whoever reads the graph's outputs."""
    readers: dict[Tensor | None, set[Node | None]] = {tensor: {None} for tensor in graph.outputs}
    for node in graph.nodes:
        for tensor in node.inputs:
            readers.setdefault(tensor, set()).add(node)
    return readers

"""Ask the backends about each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nnpydelegate.backend import Backend
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.mapping import Lowering
from nnpydelegate.planning.asking import Inquiry
from nnpydelegate.planning.grouping import dependencies
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Graph, Node, callees, downstream

# By node index. One that names no backend bars them all. A folded node heeds only EXCLUDED.
Vetoes = Mapping[int, Sequence[Refusal]]

PRECOMPUTED = Refusal(Reason.DYNAMIC_SHAPE, "the interpreter computes it while allocating, for the shapes that follow")


@dataclass(frozen=True, eq=False)
class Claims:
    """Who would take each node of a graph, before partitioning. Nodes are given by index."""

    graph: Graph
    lowering: Lowering
    needs: Sequence[Sequence[int]]
    folded: frozenset[int]  # no backend is asked about these: they go where their readers go
    backends: Mapping[int, Backend]
    refusals: Mapping[int, tuple[Refusal, ...]]
    patterns: Mapping[int, tuple[int, ...]]  # for a node that was claimed in a pattern: all of that pattern's nodes

    def granting(self, backends: Mapping[int, Backend]) -> Claims:
        """The claims if these nodes were taken too."""
        return replace(self, backends={**self.backends, **backends})

    def refusing(self, refusals: Mapping[int, Refusal]) -> Claims:
        """The claims with these nodes sent to the CPU, and with them the rest of their patterns."""
        refusals = dict(refusals)
        for index, refusal in list(refusals.items()):
            for other in self.patterns.get(index, ()):
                message = f"it was claimed in one pattern with node {index}, which stays on the CPU"
                refusals.setdefault(other, Refusal(Reason.FOLLOWER, message, refusal.backend))
        patterns = {index: nodes for index, nodes in self.patterns.items() if index not in refusals}
        added = {index: (*self.refusals.get(index, ()), refusal) for index, refusal in refusals.items()}
        backends = {index: backend for index, backend in self.backends.items() if index not in refusals}
        return replace(self, backends=backends, refusals={**self.refusals, **added}, patterns=patterns)


def claim_nodes(graph: Graph, lowering: Lowering, options: Options, vetoes: Vetoes) -> Claims:
    # More is folded at higher levels, and a node can follow its readers only if it is folded for all of them.
    lowest = min(map(options.level_for, options.all_backends), default=options.feature_level)
    folded = frozenset(node.index for node in graph.nodes if lowering.is_folded(node, lowest))
    # Unless the nodes that compute from shapes and constants alone are folded, no backend can have them.
    shape_arithmetic = downstream(graph.nodes, starts=lambda node: node.op in ("RANK", "SHAPE"), needs_all=True)
    standing = {node.index: [PRECOMPUTED] for node in shape_arithmetic}
    standing |= {index: list(own) for index, own in vetoes.items()}

    found: defaultdict[int, list[Refusal]] = defaultdict(list)
    unclaimed = []
    for node in graph.nodes:
        if excluded := _exclusions(graph, node, options, standing.get(node.index, ()), node.index in folded):
            found[node.index] += excluded
        elif node.index not in folded:
            unclaimed.append(node)

    needs = dependencies(graph)
    backends: dict[int, Backend] = {}
    chains: list[set[int]] = []
    for backend in {id(backend): backend for backend in options.all_backends}.values():
        offered = [node for node in unclaimed if any(backend is each for each in options.candidates(graph, node))]
        objections, own_chains = Inquiry(backend, lowering, needs, options).ask(offered, standing)
        chains += own_chains
        for node in offered:
            found[node.index] += objections[node]
            if not objections[node]:
                backends[node.index] = backend
        unclaimed = [node for node in unclaimed if node.index not in backends]
    refusals = {index: tuple(dict.fromkeys(own)) for index, own in sorted(found.items()) if own}
    return Claims(graph, lowering, needs, folded, backends, refusals, _merged(chains))


def _exclusions(
    graph: Graph, node: Node, options: Options, vetoes: Sequence[Refusal], is_folded: bool
) -> list[Refusal]:
    found = [veto for veto in vetoes if veto.code is Reason.EXCLUDED]
    if options.excludes(graph, node):
        found.append(Refusal(Reason.EXCLUDED, "the exclude option keeps it on the CPU"))
    if found or is_folded:
        return found
    if not (candidates := options.candidates(graph, node)):
        return [Refusal(Reason.EXCLUDED, "the list of backends is empty, and the node is not pinned")]
    # A backend that took this node would run the nodes of its subgraphs too.
    for callee in callees([node]) if options.exclude or options.pin else ():
        for inner in callee.nodes:
            wanted = options.candidates(callee, inner)
            if options.excludes(callee, inner) or (wanted is not options.backends and wanted != candidates):
                message = f"it calls node {callee.index}:{inner.index} ({inner.op}), which is excluded or pinned"
                return [Refusal(Reason.EXCLUDED, message)]
    return []


def _merged(chains: Sequence[set[int]]) -> dict[int, tuple[int, ...]]:
    """A node of several operations can be in two patterns, which then stay together."""
    patterns: dict[int, tuple[int, ...]] = {}
    for chain in chains:
        nodes = tuple(sorted(chain.union(*(patterns.get(index, ()) for index in chain))))
        patterns.update(dict.fromkeys(nodes, nodes))
    return patterns

"""Ask the backends about each node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nnpydelegate.backend import Backend, Unsupported, check_operation
from nnpydelegate.base.errors import DelegateError
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.mapping import Lowering
from nnpydelegate.planning.grouping import dependencies
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Graph, Node, Tensor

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

    def granting(self, backends: Mapping[int, Backend]) -> Claims:
        """The claims if these nodes were taken too."""
        return replace(self, backends={**self.backends, **backends})

    def refusing(self, refusals: Mapping[int, Refusal]) -> Claims:
        """The claims with these nodes sent to the CPU."""
        added = {index: (*self.refusals.get(index, ()), refusal) for index, refusal in refusals.items()}
        backends = {index: backend for index, backend in self.backends.items() if index not in refusals}
        return replace(self, backends=backends, refusals={**self.refusals, **added})


def claim_nodes(graph: Graph, lowering: Lowering, options: Options, vetoes: Vetoes) -> Claims:
    # More is folded at higher levels, and a node can follow its readers only if it is folded for all of them.
    lowest = min(map(options.level_for, options.all_backends), default=options.feature_level)
    folded = frozenset(node.index for node in graph.nodes if lowering.is_folded(node, lowest))
    vetoes = {**dict.fromkeys(_shape_arithmetic(graph), (PRECOMPUTED,)), **vetoes}
    backends: dict[int, Backend] = {}
    refusals: dict[int, tuple[Refusal, ...]] = {}
    for node in graph.nodes:
        candidates, own_vetoes = options.candidates(graph, node), vetoes.get(node.index, ())
        found = [veto for veto in own_vetoes if veto.code is Reason.EXCLUDED]
        if options.excludes(graph, node):
            found.append(Refusal(Reason.EXCLUDED, "the exclude option keeps it on the CPU"))
        if not found and node.index not in folded:
            standing = list(own_vetoes)
            for backend in candidates:
                objections = _ask(backend, node, lowering, options) or _take_vetoes(standing, backend)
                if not objections:
                    backends[node.index] = backend
                    break
                found += objections
            if not candidates:
                found.append(Refusal(Reason.EXCLUDED, "the list of backends is empty, and the node is not pinned"))
        if found:
            refusals[node.index] = tuple(dict.fromkeys(found))
    return Claims(graph, lowering, dependencies(graph), folded, backends, refusals)


def _take_vetoes(standing: list[Refusal], backend: Backend) -> list[Refusal]:
    """A veto is used up on one instance, so that a namesake, such as one for another device, gets its turn."""
    found = [veto for veto in standing if veto.backend in (backend.name, None)]
    if found and found[0].backend:
        standing.remove(found[0])
    return found


def _shape_arithmetic(graph: Graph) -> Iterator[int]:
    """The nodes that compute from shapes and constants alone. Unless they are folded, no backend can have them."""
    results: set[Tensor] = set()
    for node in graph.nodes:
        varying = [tensor for tensor in node.inputs if tensor and tensor.data is None]
        if node.op in ("RANK", "SHAPE") or (varying and results.issuperset(varying)):
            results.update(node.outputs)
            yield node.index


def _ask(backend: Backend, node: Node, lowering: Lowering, options: Options) -> list[Refusal]:
    """Why this backend cannot take the node; nothing if it can."""
    fragment = lowering.lower(node, options.level_for(backend))
    if fragment.refusals:
        return [Refusal(refusal.code, refusal.message, backend.name) for refusal in fragment.refusals]
    objections = []
    for operation in fragment.operations:
        try:
            check_operation(backend, operation)
        except Unsupported as declined:
            objections.append(Refusal(Reason.BACKEND, str(declined) or f"declined {operation.type.name}", backend.name))
        except Exception as error:
            message = f"check failed on {operation.type.name}: {type(error).__name__}: {error}"
            if options.strict:
                raise DelegateError(f"backend {backend.name!r}, node {node.index}: {message}") from error
            objections.append(Refusal(Reason.COMPILE_FAILED, message, backend.name))
    return objections

"""A streaming model's variables, left on a backend's device for as long as the program only streams."""

import functools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from nnpydelegate.backend import Call, KeepsState
from nnpydelegate.execution import Ports
from nnpydelegate.nnapi import Array
from nnpydelegate.runtime.subgraph import Subgraph
from nnpydelegate.runtime.variables import VariableNodes
from nnpydelegate.system.signals import signals_postponed
from nnpydelegate.tflite.graph import Graph, Node, Tensor

Pair = tuple[Tensor, Tensor]  # what a call reads of a variable, and what it leaves in it


class KeptVariables:
    """They must come home before the runtime plans its memory anew, or anything but this partition may see them."""

    def __init__(
        self,
        subgraph: Subgraph,
        graph: Graph,
        ports: Ports,
        pairs: Sequence[Pair],
        run: KeepsState,
        nodes: VariableNodes | None,
    ) -> None:
        self.subgraph, self.is_away = subgraph, False
        # The tensors that the program may read and write meanwhile.
        self.passing = {each.index for each in {*graph.inputs, *graph.outputs}.difference(*pairs)}
        self.nodes = nodes  # that store them in the runtime's own variables
        self._ports, self._pairs = ports, pairs
        self._undo: Callable[[], object] | None = None
        self.copies = {old: run.allocate_state(self._array(old)) for old, _ in pairs}
        self.copies |= {new: self.copies[old] for old, new in pairs}

    def _array(self, tensor: Tensor) -> Array:
        return self.subgraph.view(tensor.index, np.dtype(tensor.type.dtype), self._ports.shapes[tensor])

    def keeping(self, call: Call) -> Call:
        def call_with_variables() -> None:
            if not self.is_away:
                for old, _ in self._pairs:
                    self.copies[old].upload(self._array(old))
                _away[id(self.subgraph)] = weakref.ref(self, functools.partial(_away.pop, id(self.subgraph)))
            self._undo = None
            self._undo, self.is_away = call(), True  # type: ignore[assignment]

        return call_with_variables

    def bring_home(self) -> None:
        """The tensors are left as a call on the host would have left them: the old values too."""
        if not self.is_away:
            return
        with signals_postponed():
            for _, new in self._pairs:
                self.copies[new].download(self._array(new))
            if self.nodes:
                self.nodes.after.invoke()
            undo, self._undo, self.is_away = self._undo, None, False
            del _away[id(self.subgraph)]
            if undo and self.nodes:
                undo()
                for old in (old for old, new in self._pairs if old is not new):
                    self.copies[old].download(self._array(old))


_away: dict[int, weakref.ref[KeptVariables]] = {}  # by their subgraph's id. Every call asks whether it is empty


def variables_away(subgraphs: Mapping[int, Subgraph]) -> Sequence[KeptVariables]:
    """Of one interpreter."""
    if not _away:
        return ()
    return [kept for each in subgraphs.values() if (reference := _away.get(id(each))) and (kept := reference())]


def pairs_to_keep(graph: Graph, own: Collection[Node], ports: Ports, nodes: VariableNodes | None) -> list[Pair]:
    """None at all, unless each of the resource variables is read once and assigned once, for this partition alone."""
    resources = nodes.pairs if nodes else []
    if resources is None:
        return []
    shared = {*graph.outputs, *graph.inputs}.difference(graph.kept)
    for node in graph.nodes:
        if node not in own and not (nodes and node in nodes.members):
            shared.update(filter(None, (*node.inputs, *node.outputs)))
    tensors = [tensor for pair in resources for tensor in pair]
    is_private = shared.isdisjoint(tensors) and len(set(tensors)) == len(tensors)
    forms = {tensor: (tensor.type, shape) for tensor, shape in ports.shapes.items()}
    if not is_private or not all(old in forms and forms[old] == forms.get(new) for old, new in resources):
        return []
    return [*resources, *((each, each) for each in ports.outputs if each.is_variable and each not in shared)]

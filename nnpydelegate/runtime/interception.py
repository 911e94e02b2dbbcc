"""Learning which delegates the runtime applies by default, without letting them take any node."""

import contextlib
from types import TracebackType

from nnpydelegate.runtime import abi
from nnpydelegate.runtime.subgraph import Subgraph


class Interception:
    """Stands in for the function by which a delegate takes nodes. Use it with signals postponed."""

    def __init__(self) -> None:
        self.delegates: list[int] = []  # those that asked for a node
        self._releases = contextlib.ExitStack()

    def __enter__(self) -> "Interception":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._releases.close()

    def cover(self, subgraph: Subgraph) -> None:
        """The runtime leaves a context's functions alone while it is acquired, and resets them on its release."""
        subgraph.acquire(subgraph.index)
        stand_in = abi.REPLACE_NODES(self._note)
        self._releases.callback(self._uncover, subgraph, stand_in)
        abi.set_function(subgraph.address + abi.TfLiteContext.replace_node_subsets.offset, stand_in)

    def _uncover(self, subgraph: Subgraph, kept_alive: object) -> None:
        subgraph.release(subgraph.index)

    def _note(self, context: int, registration: abi.TfLiteRegistration, nodes: int, delegate: int) -> int:
        if abi.read_ints(nodes) and delegate not in self.delegates:
            self.delegates.append(delegate)
        return abi.OK

"""What we know about one interpreter, kept on the interpreter itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from nnpydelegate.base.errors import DelegateError
from nnpydelegate.execution import Cpu, LiveGraph, make_schedule, signal_errors_kept, signals_postponed
from nnpydelegate.planning.options import Options
from nnpydelegate.runtime import abi, host
from nnpydelegate.runtime.attachment import Attachment
from nnpydelegate.runtime.layout import check_layout
from nnpydelegate.runtime.reader import Constants, read_graph
from nnpydelegate.runtime.redelegation import Redelegation, forget_cached_weights
from nnpydelegate.runtime.subgraph import Subgraph


def find_session(interpreter: host.Interpreter) -> Session | None:
    host.runtime_of(interpreter)
    return getattr(interpreter, "_nnpydelegate_session", None)


def open_session(interpreter: host.Interpreter) -> Session:
    if session := find_session(interpreter):
        return session
    check_layout(host.runtime_of(interpreter))
    session = interpreter._nnpydelegate_session = Session()
    return session


@dataclass
class Session:
    """The runtime points into this. A view can keep the runtime alive for longer, but can no longer make it run."""

    probe: host.Probe = field(default_factory=host.Probe)
    subgraphs: dict[int, Subgraph] = field(default_factory=dict)
    delegates: list[Attachment | int] = field(default_factory=list)  # ours and the user's others, as applied
    # The delegates that the runtime made itself, such as XNNPACK. They can only be found while they hold a node.
    defaults: list[int] = field(default_factory=list)
    _in_use: list[Attachment] = field(default_factory=list)  # those that the runtime may point to

    @property
    def attachments(self) -> list[Attachment]:
        return [entry for entry in self.delegates if isinstance(entry, Attachment)]

    def read(self, interpreter: host.Interpreter, others: Sequence[int], *, allocate: bool = True) -> list[LiveGraph]:
        """Read every subgraph, and the nodes that the `others` among the delegates hold."""
        entry_points = host.entry_points(interpreter)
        constants = Constants(getattr(interpreter, "_model_content", None))
        graphs: list[LiveGraph] = []

        def read_one(subgraph: Subgraph) -> None:
            forget_cached_weights(subgraph)
            ports = (entry_points[0], host.main_outputs(interpreter)) if subgraph.index == 0 else ()
            graph, delegated = read_graph(subgraph, constants, *ports), subgraph.delegated_nodes()
            known = (*others, *map(address_of, self._in_use), *self.defaults)
            self.defaults += [address for address in delegated if address not in known]
            kinds = {tensor: subgraph.tensor(tensor.index).allocation_type for tensor in graph.tensors}
            graphs.append(
                LiveGraph(
                    graph,
                    is_entry_point=subgraph.index in entry_points,
                    taken={index for other in others for index in delegated.get(other, ())},
                    dynamic={t for t, kind in kinds.items() if kind == abi.Allocation.DYNAMIC and t.type.dtype},
                    precomputed={t for t, kind in kinds.items() if kind == abi.Allocation.COMPUTED_IN_PREPARE},
                )
            )
            if failures.get(subgraph.index):
                _refuse_if_planned(subgraph, failures[subgraph.index])

        # Allocating makes the runtime create XNNPACK, while there are still nodes for it to be found by.
        with signal_errors_kept():
            failures = {index: host.allocate(interpreter, index) for index in entry_points if allocate}
        with signals_postponed(), Redelegation(interpreter, self.probe, self.subgraphs).keeping_contents(read_one):
            return graphs

    def schedule(
        self, interpreter: host.Interpreter, graphs: Sequence[LiveGraph], options: Options, *, has_xnnpack: bool
    ) -> Attachment:
        threads = max(self.subgraphs[0].context.recommended_num_threads, 1)
        cpu = Cpu(host.runtime_of(interpreter), has_xnnpack, threads)
        return Attachment(make_schedule(graphs, options, cpu), self.subgraphs)

    def switch(self, interpreter: host.Interpreter, delegates: Sequence[Attachment | int]) -> None:
        """Apply these delegates, and then the default ones. On failure the earlier ones come back."""
        with signals_postponed():
            try:
                self._apply_only(interpreter, delegates)
            except BaseException:
                self._apply_only(interpreter, self.delegates)
                raise
            self.delegates = list(delegates)

    def add(self, interpreter: host.Interpreter, delegates: Sequence[Attachment | int]) -> None:
        """Apply the last of these delegates to an interpreter that has the others, and has never been allocated."""
        with signals_postponed():
            self.delegates, self._in_use = list(delegates), _busy(delegates)
            for attachment in _busy(delegates[-1:]):
                host.apply(interpreter, attachment.address)

    def _apply_only(self, interpreter: host.Interpreter, delegates: Sequence[Attachment | int]) -> None:
        busy = _busy(delegates)
        if not busy and not self._in_use:
            return  # the interpreter stays exactly as it is
        self._in_use += busy
        addresses = [address_of(entry) for entry in delegates if isinstance(entry, int) or entry in busy]
        redelegation = Redelegation(interpreter, self.probe, self.subgraphs)
        applied = redelegation.apply_only([*addresses, *self.defaults])
        self._in_use = busy
        if any(attachment.address not in applied for attachment in _busy(delegates)):
            raise DelegateError("the interpreter dropped the delegate, because another one failed")


def address_of(delegate: Attachment | int) -> int:
    return delegate if isinstance(delegate, int) else delegate.address


def _busy(delegates: Sequence[Attachment | int]) -> list[Attachment]:
    return [entry for entry in delegates if isinstance(entry, Attachment) and any(entry.schedule.runners.values())]


def _refuse_if_planned(subgraph: Subgraph, failure: str | None) -> None:
    """A subgraph that cannot be allocated now would keep its old plan of memory under the new nodes."""
    planned = any(tensor.data and tensor.allocation_type == abi.Allocation.ARENA for tensor in subgraph.tensors())
    lacks_kernel = any(
        registration.builtin_code == abi.CUSTOM and not registration.prepare and not node.delegate
        for node, registration in map(subgraph.node, subgraph.execution_plan())
    )
    if planned and not lacks_kernel:
        raise DelegateError(f"give the inputs shapes that the model accepts first: allocating fails with: {failure}")

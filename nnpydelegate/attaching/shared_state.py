"""Updating a model's key-value cache where it lies, instead of copying it from its inputs to its outputs."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnpydelegate.attaching.guard import begin_use, open_record, run
from nnpydelegate.attaching.record import find_record
from nnpydelegate.attaching.session import open_session, other_delegates
from nnpydelegate.attaching.undo import Undo
from nnpydelegate.attaching.updates import form_of, updates_of, with_updates_inlined
from nnpydelegate.base.errors import UsageError
from nnpydelegate.execution import Cpu, Residence, Residences
from nnpydelegate.nnapi import Array
from nnpydelegate.runtime import abi, host
from nnpydelegate.runtime.subgraph import Subgraph
from nnpydelegate.tflite.graph import Graph, Signature, Tensor

_ALIGNMENT = 64  # and as much again after the end, which XNNPACK may read


@dataclass(frozen=True)
class Sharing:
    named: dict[str, Residence]  # by input name
    signatures: dict[str, tuple[Signature, Undo]]  # each without its state
    placed: dict[int, Residences]  # by subgraph

    @contextlib.contextmanager
    def undoing_invoke(self, interpreter: host.Interpreter) -> Iterator[None]:
        """For a program that sets the main subgraph's inputs itself."""
        signature, undo = next(pair for pair in self.signatures.values() if not pair[0].subgraph)
        with self.placed[0].running(), undo.on_failure(host.read_inputs(interpreter, signature)):
            yield

    def bring_home(self, subgraph: int, index: int) -> None:
        if subgraph in self.placed and (residence := self.placed[subgraph].by_tensor.get(index)):
            residence.bring_home()


class _Arrays(Mapping[str, Array]):
    """Looking one up brings it home from a device."""

    def __init__(self, named: Mapping[str, Residence]) -> None:
        self._named = named

    def __getitem__(self, name: str) -> Array:
        return self._named[name].lend()

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)


class SharedState:
    """The state of one interpreter, and the way to run its signatures on it."""

    def __init__(self, interpreter: host.Interpreter, sharing: Sharing) -> None:
        # By input name. They may be read and written between runs.
        self.arrays: Mapping[str, Array] = _Arrays(sharing.named)
        self._interpreter, self._sharing, self._signatures = interpreter, sharing, sharing.signatures

    def reset(self) -> None:
        for residence in self._sharing.named.values():
            residence.zero()

    def run(self, signature: str | None = None, /, **inputs: ArrayLike) -> dict[str, Array]:
        """Takes the signature's other inputs and returns its other outputs. A model's only one needs no name.

        If it raises, the state is as it was.
        """
        if signature is None and len(self._signatures) == 1:
            (signature,) = self._signatures
        if signature is None or signature not in self._signatures:
            raise UsageError(f"the model's signatures are {sorted(self._signatures)}, not {signature!r}")
        chosen, undo = self._signatures[signature]
        if inputs.keys() != chosen.inputs.keys():
            raise UsageError(f"beside its state, {signature!r} takes {sorted(chosen.inputs)}, not {sorted(inputs)}")
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        with self._sharing.placed[chosen.subgraph].running(), undo.on_failure(arrays):
            record = find_record(self._interpreter)
            return dict(run(record, self._interpreter, chosen.subgraph, lambda own: host.run(own, chosen, arrays)))


def share_state(interpreter: host.Interpreter) -> SharedState:
    """Give each input that only a DYNAMIC_UPDATE_SLICE reads, and the output that it makes, one zeroed array.

    Signatures share the arrays of inputs with the same name. This lasts for the interpreter's life, wrapped or not.
    """
    begin_use(interpreter)
    session, signatures = open_session(interpreter), host.signatures(interpreter)
    if session.shared is None:
        if not interpreter._safe_to_run():
            raise UsageError("drop the interpreter's signature runners and tensor() views before sharing its state")
        with session.changing(interpreter):
            graphs = {live.graph.index: live.graph for live in session.read(interpreter, other_delegates(interpreter))}
            sharing = _find_state(signatures, graphs, session.cpu(interpreter, has_xnnpack=False))
            if not sharing.named:
                raise UsageError(
                    "the model has no state to share: no signature has an input that only a DYNAMIC_UPDATE_SLICE "
                    "reads, and that comes back as an output"
                )
            host.keep_alive(interpreter, [each.array for each in sharing.named.values()])
            record = open_record(interpreter)
            record.undoing, record.bring_home = sharing.undoing_invoke, sharing.bring_home
            record.shared = frozenset(sharing.placed[0].by_tensor if 0 in sharing.placed else ())
            session.visit(interpreter, lambda subgraph: _place(subgraph, sharing))
            session.shared = sharing
    return SharedState(interpreter, session.shared)


def _find_state(signatures: list[Signature], graphs: Mapping[int, Graph], cpu: Cpu) -> Sharing:
    sharing = Sharing({}, {}, {})
    forms: dict[str, Hashable] = {}
    placed: dict[int, dict[int, Residence]] = {}
    for signature in signatures:
        graph = with_updates_inlined(graphs[signature.subgraph])
        own, updates = placed.setdefault(signature.subgraph, {}), {}
        for name, node in updates_of(signature, graph):
            before, after = graph.tensors[signature.inputs[name]], node.outputs[0]
            if forms.setdefault(name, form_of(before)) != form_of(before):
                raise UsageError(f"the signatures disagree about the shape or type of their state {name!r}")
            if name not in sharing.named:
                sharing.named[name] = own.get(before.index) or Residence(_aligned_zeros(before))
            own[before.index] = own[after.index] = sharing.named[name]
            updates[node] = sharing.named[name].array
        rest = _without(signature, own)
        names = {graph.tensors[index]: name for name, index in rest.inputs.items()}
        sharing.signatures[signature.key] = rest, Undo(graph, names, updates, cpu)
    sharing.placed.update({subgraph: Residences(subgraph, own) for subgraph, own in placed.items()})
    return sharing


def _aligned_zeros(tensor: Tensor) -> Array:
    dtype: np.dtype[Any] = np.dtype(tensor.type.dtype)
    memory = np.zeros(int(np.prod(tensor.shape)) * dtype.itemsize + 2 * _ALIGNMENT, np.uint8)
    return np.ndarray(tensor.shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _place(subgraph: Subgraph, sharing: Sharing) -> None:
    subgraph.residences = sharing.placed.get(subgraph.index, subgraph.residences)
    for index, residence in subgraph.residences.by_tensor.items():
        tensor, array = subgraph.tensor(index), residence.array
        if tensor.allocation_type == abi.Allocation.DYNAMIC:
            abi.free(tensor.data)
        tensor.allocation_type, tensor.data, tensor.bytes = abi.Allocation.CUSTOM, array.ctypes.data, array.nbytes


def _without(signature: Signature, shared: Mapping[int, Residence]) -> Signature:
    inputs, outputs = (
        {name: index for name, index in ports.items() if index not in shared}
        for ports in (signature.inputs, signature.outputs)
    )
    return Signature(signature.key, signature.subgraph, inputs, outputs)

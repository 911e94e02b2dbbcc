"""Changing the delegates of an interpreter that may already have run.

The runtime has no call for this. Applying a delegate that fails removes all the others, but leaves the interpreter
in a state that crashes or gives wrong answers. Each step here repairs one part of it.
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence

from nnpydelegate.base.errors import DelegateError
from nnpydelegate.runtime import abi, host
from nnpydelegate.runtime.subgraph import Subgraph
from nnpydelegate.tflite.graph import TensorType
from nnpydelegate.tflite.options import type_from_c

_RESIZABLE = (abi.Allocation.ARENA, abi.Allocation.PERSISTENT, abi.Allocation.DYNAMIC)


class Redelegation:
    """Use it with signals postponed, and with no view of the interpreter's memory alive."""

    def __init__(self, interpreter: host.Interpreter, probe: host.Probe, subgraphs: dict[int, Subgraph]) -> None:
        self._interpreter, self._probe, self._subgraphs = interpreter, probe, subgraphs

    def visit(self, action: Callable[[Subgraph], int | None]) -> None:
        """Call `action` inside each subgraph. Afterwards the runtime plans the memory of the allocated ones anew."""
        known = {subgraph.address: subgraph for subgraph in self._subgraphs.values()}

        def prepare(context: int) -> int | None:
            subgraph = known.get(context) or Subgraph(context)
            return action(self._subgraphs.setdefault(subgraph.index, subgraph))

        self._probe.apply(self._interpreter, prepare)

    @contextlib.contextmanager
    def keeping_contents(self, first: Callable[[Subgraph], None] = lambda subgraph: None) -> Iterator[None]:
        """Carry the inputs and variables across plans of memory, from a visit on that also does `first`."""
        inputs = host.entry_points(self._interpreter)
        saved: dict[tuple[Subgraph, int], bytes] = {}

        def save(subgraph: Subgraph) -> None:
            variables = [index for index, tensor in enumerate(subgraph.tensors()) if tensor.is_variable]
            for index in (*inputs.get(subgraph.index, ()), *variables):
                tensor = subgraph.tensor(index)
                if tensor.data and tensor.allocation_type in (abi.Allocation.ARENA, abi.Allocation.PERSISTENT):
                    saved[subgraph, index] = ctypes.string_at(tensor.data, tensor.bytes)
            first(subgraph)

        try:
            self.visit(save)
            yield
        finally:
            for (subgraph, index), contents in saved.items():
                tensor = subgraph.tensor(index)
                if tensor.data and tensor.bytes == len(contents):
                    ctypes.memmove(tensor.data, contents, len(contents))

    def apply_only(self, delegates: Sequence[int]) -> set[int]:
        """Apply exactly these delegates, in order, and return those that hold a node. As ever, one may decline."""
        errors: list[RuntimeError] = []
        with self.keeping_contents():
            self._strip()
            for delegate in delegates:
                try:
                    host.apply(self._interpreter, delegate)
                except RuntimeError as error:
                    errors.append(error)
            # A subgraph that was not ready when a delegate came keeps its old plan of memory, until the next visit.
            for index in self._subgraphs:
                host.allocate(self._interpreter, index)
            applied: set[int] = set()
            self.visit(lambda subgraph: applied.update(subgraph.delegated_nodes()))
        for own in errors:
            if isinstance(own, DelegateError):
                raise own
        return applied

    def _strip(self) -> None:
        # Undoing delegation rewires the float16 inputs of every op but DEQUANTIZE: so pose as one meanwhile.
        codes: dict[tuple[int, int], int] = {}
        delegated: set[int] = set()

        def disguise(subgraph: Subgraph) -> None:
            for index, (node, registration) in enumerate(subgraph.original_nodes()):
                if any(_type(tensor) is TensorType.FLOAT16 for tensor in _tensors(subgraph, node.inputs)):
                    codes[subgraph.index, index], registration.builtin_code = registration.builtin_code, abi.DEQUANTIZE

        def tidy(subgraph: Subgraph) -> None:
            for index, (node, registration) in enumerate(subgraph.original_nodes()):
                _restore_temporaries(subgraph, node)
                registration.builtin_code = codes.get((subgraph.index, index), registration.builtin_code)
            for tensor in subgraph.tensors():
                if tensor.buffer_handle == abi.NO_BUFFER_HANDLE:
                    tensor.delegate = None  # or no other delegate could write it

        try:
            self.visit(disguise)
            self._fail_in(0)
            # The runtime stops at a subgraph that it cannot allocate, such as one with an op that only a delegate has.
            if len(self._subgraphs) > 1:
                self.visit(lambda subgraph: delegated.add(subgraph.index) if subgraph.delegated_nodes() else None)
            for index in sorted(delegated):
                self._fail_in(index)
        finally:
            self.visit(tidy)

    def _fail_in(self, index: int) -> None:
        with contextlib.suppress(RuntimeError):
            self.visit(lambda subgraph: abi.ERROR if subgraph.index == index else abi.OK)


def forget_cached_weights(subgraph: Subgraph) -> None:
    """Restart the CPU kernels that compute something once into persistent memory: they do not notice when it moves."""
    for index in subgraph.execution_plan():
        node, registration = subgraph.node(index)
        caches = any(
            tensor.allocation_type == abi.Allocation.PERSISTENT
            and not tensor.is_variable
            and _type(tensor) is not TensorType.RESOURCE
            for tensor in (*_tensors(subgraph, node.outputs), *_tensors(subgraph, node.temporaries))
        )
        if caches and not node.delegate and registration.init and registration.free:
            is_custom = registration.builtin_code == abi.CUSTOM
            settings = (node.custom_data, node.custom_data_size) if is_custom else (node.builtin_data, 0)
            old, node.user_data = node.user_data, registration.init(subgraph.address, *settings)
            registration.free(subgraph.address, old)


def _restore_temporaries(subgraph: Subgraph, node: abi.Node) -> None:
    """The temporaries of a delegated node keep their shape but lose their size, and its kernel checks the shape."""
    for index in set(abi.read_ints(node.temporaries)) - {abi.NO_TENSOR}:
        tensor = subgraph.tensor(index)
        is_lost = tensor.dims and not tensor.bytes and not tensor.data
        if is_lost and tensor.allocation_type in _RESIZABLE and _type(tensor).dtype is not None:
            subgraph.resize(index, subgraph.shape(index))


def _tensors(subgraph: Subgraph, array: int) -> list[abi.Tensor]:
    return [subgraph.tensor(index) for index in abi.read_ints(array) if index != abi.NO_TENSOR]


def _type(tensor: abi.Tensor) -> TensorType:
    return type_from_c(tensor.type)

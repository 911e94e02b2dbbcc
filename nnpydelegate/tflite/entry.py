"""A way into a model, and the arrays that fit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnpydelegate.base.errors import UsageError
from nnpydelegate.tflite.graph import Graph, ModelFile, Tensor, TensorType


@dataclass(frozen=True)
class Entry:
    """A signature, or the main subgraph of a model that has none for it."""

    graph: Graph
    signature: str | None
    input_names: list[str]  # in the order of the graph's inputs
    output_names: list[str]

    def describe_inputs(self) -> str:
        described = (f"{name!r} {_describe(tensor)}" for name, tensor in zip(self.input_names, self.graph.inputs))
        return ", ".join(described) or "none"

    def check_inputs(self, inputs: Sequence[ArrayLike]) -> list[NDArray[Any]]:
        """Return the inputs in native byte order and C order, or raise UsageError with what was expected."""
        if len(inputs) != len(self.graph.inputs):
            raise UsageError(
                f"expected {len(self.graph.inputs)} input(s) but got {len(inputs)}; "
                f"the model takes {self.describe_inputs()}"
            )
        return [_fit(*given) for given in zip(self.input_names, self.graph.inputs, inputs)]


def find_entry(model: ModelFile, key: str | None = None) -> Entry:
    """The signature with this key; by default, the main subgraph."""
    matches = [s for s in model.signatures if (s.subgraph == 0 if key is None else s.key == key)]
    if matches:
        signature, graph = matches[0], model.subgraphs[matches[0].subgraph]
        return Entry(graph, key, _names(graph.inputs, signature.inputs), _names(graph.outputs, signature.outputs))
    if key is not None:
        keys = ", ".join(repr(signature.key) for signature in model.signatures) or "none"
        raise UsageError(f"no signature {key!r}; the model has {keys}")
    graph = model.subgraphs[0]
    return Entry(graph, None, _names(graph.inputs, {}), _names(graph.outputs, {}))


def seeded_values(tensors: Sequence[Tensor], seed: int) -> list[NDArray[Any]]:
    """Random values that most models accept, in the tensors' stored shapes."""
    random = np.random.default_rng(seed)
    values: list[NDArray[Any]] = []
    for tensor in tensors:
        dtype = tensor.type.dtype
        if tensor.type is TensorType.STRING:
            values.append(np.full(tensor.shape, b"text"))
        elif dtype is None:
            raise UsageError(f"no values can be made up for {tensor.name!r}, whose type is {tensor.type.name}")
        elif dtype.kind in "fc":
            values.append(random.uniform(-1, 1, tensor.shape).astype(dtype))
        elif dtype.kind in "iu" and dtype.itemsize <= 2:
            values.append(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, tensor.shape).astype(dtype))
        else:  # wide integers are usually indexes or, when there is just one, a count
            value = random.integers(0, 2, tensor.shape)
            values.append((np.ones_like(value) if value.size == 1 else value).astype(dtype))
    return values


def _names(tensors: Sequence[Tensor], ports: dict[str, int]) -> list[str]:
    names = {index: name for name, index in ports.items()}
    return [names.get(tensor.index, tensor.name) for tensor in tensors]


def _fit(name: str, tensor: Tensor, given: ArrayLike) -> NDArray[Any]:
    dtype = tensor.type.dtype
    try:
        array = np.asarray(given) if hasattr(given, "dtype") else np.asarray(given, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"input {name!r}: expected {_describe(tensor)}: {error}") from None
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    right_type = (
        array.dtype.kind in "SU" if tensor.type is TensorType.STRING else array.dtype.name == tensor.type.name.lower()
    )
    shape = tensor.shape_signature or tensor.shape
    right_shape = array.ndim == len(shape) and all(size in (-1, actual) for size, actual in zip(shape, array.shape))
    if not (right_type and right_shape):
        raise UsageError(f"input {name!r}: expected {_describe(tensor)} but got {array.dtype}{list(array.shape)}")
    return np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array


def _describe(tensor: Tensor) -> str:
    return f"{tensor.type.name.lower()}{list(tensor.shape_signature or tensor.shape)}"

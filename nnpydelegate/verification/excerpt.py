"""Some nodes of a graph, cut out so that a backend or the reference kernels can run them alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nnpydelegate.backend import Backend, Context
from nnpydelegate.backend.marker import Marker
from nnpydelegate.mapping import Lowering
from nnpydelegate.tflite.graph import Graph, Node, Tensor, TensorType, outside_inputs
from nnpydelegate.tflite.interpreter import run_once, runtime_errors
from nnpydelegate.tflite.writer import write_nodes
from nnpydelegate.verification import floating
from nnpydelegate.verification.trace import Values

UNWRITTEN = Marker(0x7B)

# The ops whose reference kernels quantize float inputs when the weights are quantized.
_DYNAMIC_RANGE_OPS = {
    "BATCH_MATMUL",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "LSTM",
    "RNN",
    "SVDF",
    "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
}


class BackendFailed(Exception):
    """A backend raised an exception, or broke its contract."""


class Excerpt:
    """`folded` holds the values of the tensors that are known before the model runs.

    With `open_state`, variable tensors are inputs and outputs. Otherwise they stay inside, as in a real model.
    """

    def __init__(
        self, graph: Graph, nodes: Sequence[Node], outputs: Sequence[Tensor], folded: Values, open_state: bool
    ) -> None:
        self.graph, self.nodes, self.folded = graph, nodes, folded
        fed = (tensor for tensor in outside_inputs(nodes) if tensor not in folded)
        self.inputs = [tensor for tensor in fed if open_state or not tensor.is_variable]
        self.outputs = [*outputs, *(tensor for tensor in self.inputs if tensor.is_variable)]

    def write(self, values: Values, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> bytes:
        """A .tflite of these nodes, at the shapes of these values."""

        @cache
        def written(tensor: Tensor) -> Tensor:
            data = self.folded.get(tensor, tensor.data)
            value = values.get(tensor, data)
            shape = tensor.shape if value is None or tensor.sparsity else value.shape
            return convert(replace(tensor, data=data, shape=shape, shape_signature=None))

        nodes = [
            replace(
                node, inputs=tuple(t and written(t) for t in node.inputs), outputs=tuple(map(written, node.outputs))
            )
            for node in self.nodes
        ]
        return write_nodes(self.graph, nodes, list(map(written, self.inputs)), list(map(written, self.outputs)))

    def on_cpu(self, values: Values, reference: bool) -> Values:
        with runtime_errors(f"node {self.nodes[0].index}"):
            return dict(zip(self.outputs, run_once(self.write(values), [values[t] for t in self.inputs], reference)))

    def in_float(self, values: Values) -> Values:
        """What the reference kernels give for the real numbers behind the quantized ones."""
        model = self.write(values, lambda tensor: floating.as_float(tensor, self.is_dynamic_range))
        with runtime_errors(f"node {self.nodes[0].index}"):
            results = run_once(model, [floating.to_real(tensor, values[tensor]) for tensor in self.inputs])
        return {tensor: floating.from_real(tensor, result) for tensor, result in zip(self.outputs, results)}

    def compile(self, backend: Backend, lowering: Lowering, level: int, context: Context) -> Callable[[Values], Values]:
        """Both this and the function that it returns raise BackendFailed."""
        linked = lowering.link(self.nodes, level, [tensor for tensor in self.outputs if not tensor.is_variable])
        try:
            executable = linked.compile(backend, context)
        except Exception as error:
            raise BackendFailed(f"it failed to compile: {type(error).__name__}: {error}") from error

        def call(values: Values) -> Values:
            inputs = [np.array(values[tensor], order="C") for tensor in linked.inputs]
            outputs = [
                UNWRITTEN.output(lowering.shape(tensor), np.dtype(tensor.type.dtype)) for tensor in linked.outputs
            ]
            try:
                executable.bind(inputs, outputs)()
            except Exception as error:
                raise BackendFailed(f"it failed to run: {type(error).__name__}: {error}") from error
            for tensor, given in zip(linked.inputs, inputs):
                if not tensor.is_variable and given.tobytes() != values[tensor].tobytes():
                    raise BackendFailed("it wrote to its input")
            return dict(zip(linked.outputs, outputs))

        return call

    @property
    def is_dynamic_range(self) -> bool:
        """Whether the first node has float data and quantized weights."""
        node = self.nodes[0]
        weights = (tensor for tensor in node.inputs if tensor and tensor.quantization)
        is_float = node.op in _DYNAMIC_RANGE_OPS and node.outputs[0].type is TensorType.FLOAT32
        return is_float and any(tensor.data is not None or tensor in self.folded for tensor in weights)

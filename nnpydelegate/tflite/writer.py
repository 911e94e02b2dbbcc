"""Writing graphs, or any set of their nodes, as a .tflite file."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from nnpydelegate.base.errors import ModelError
from nnpydelegate.tflite.graph import Graph, ModelFile, Node, Signature, SparseDimension, Tensor, TensorType
from nnpydelegate.tflite.options import LAYOUTS, TYPE, called_subgraphs, op_code
from nnpydelegate.tflite.reader import IDENTIFIER, SCHEMA_VERSION

_ALIGNMENT = 16
_OVERREAD = 64  # vector kernels may read past the last constant


def write_nodes(
    graph: Graph,
    nodes: Iterable[Node],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    shapes: Mapping[Tensor, tuple[int, ...]] | None = None,
) -> bytes:
    """A model of just these nodes. A variable tensor stays one, and may also be among the inputs and outputs."""
    ordered = sorted(nodes, key=lambda node: node.index)
    if any(called_subgraphs(node) for node in ordered):
        raise ModelError("a control-flow node cannot be written without its subgraphs")
    used = [*inputs, *(t for node in ordered for t in (*node.inputs, *node.outputs, *node.intermediates) if t)]
    copies = {
        tensor: dataclasses.replace(tensor, index=index)
        for index, tensor in enumerate(dict.fromkeys([*used, *outputs]))
    }
    for tensor, copy in copies.items():
        if shapes and tensor.data is None and shapes.get(tensor, tensor.shape) != tensor.shape:
            copy.shape, copy.shape_signature = tuple(shapes[tensor]), None
    for tensor in inputs:
        copies[tensor].data = copies[tensor].sparsity = None

    def copied(tensors: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(tensor and copies[tensor] for tensor in tensors)

    kept = [
        dataclasses.replace(
            node, inputs=copied(node.inputs), outputs=copied(node.outputs), intermediates=copied(node.intermediates)
        )
        for node in ordered
    ]
    return write_model(ModelFile([Graph(list(copies.values()), kept, copied(inputs), copied(outputs), 0, graph.name)]))


def write_model(model: ModelFile) -> bytes:
    """Tensors and nodes keep their indexes. Only nodes that pass `is_described` keep all their options."""
    writer = _Writer()
    subgraphs = [writer.subgraph(graph) for graph in model.subgraphs]
    root = _table(
        "Model",
        version=SCHEMA_VERSION,
        description="nnpydelegate",
        subgraphs=subgraphs,
        operatorCodes=[_operator_code(*operator) for operator in writer.operators],
        buffers=[schema.BufferT(), *writer.buffers],
        signatureDefs=[_signature(signature) for signature in model.signatures],
    )
    size = sum(buffer.data.size + 4 * _ALIGNMENT for buffer in writer.buffers) + 1024
    size += 256 * sum(len(graph.tensors) for graph in model.subgraphs)  # a guess: the builder grows by doubling
    if size > flatbuffers.Builder.MAX_BUFFER_SIZE:
        raise ModelError(f"{size:,} bytes are too many to write: the limit is 2 GB")
    builder = flatbuffers.Builder(size)
    builder.Pad(_OVERREAD)
    builder.Finish(root.Pack(builder), IDENTIFIER)
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


@dataclasses.dataclass
class _AlignedBuffer:
    """Stands in for the schema's BufferT, which does not align its data."""

    data: NDArray[np.uint8]

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, self.data.size)
        vector = builder.CreateNumpyVector(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


class _Writer:
    """Collects the buffers and operator codes that the subgraphs share."""

    def __init__(self) -> None:
        self.operators: dict[tuple[str, int, bool], int] = {}
        self.buffers: list[_AlignedBuffer] = []
        self._buffer_indexes: dict[tuple[int, int], int] = {}

    def subgraph(self, graph: Graph) -> Any:
        return _table(
            "SubGraph",
            name=graph.name,
            tensors=[self.tensor(tensor) for tensor in graph.tensors],
            operators=[self.node(node) for node in graph.nodes],
            inputs=_indexes(graph.inputs),
            outputs=_indexes(graph.outputs),
        )

    def buffer(self, data: NDArray[Any]) -> int:
        """Tensors that share memory share a buffer."""
        raw = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        memory = raw.ctypes.data, raw.size
        if memory not in self._buffer_indexes:
            self.buffers.append(_AlignedBuffer(raw))
            self._buffer_indexes[memory] = len(self.buffers)
        return self._buffer_indexes[memory]

    def tensor(self, tensor: Tensor) -> Any:
        if tensor.type is TensorType.UNKNOWN:
            raise ModelError(f"tensor {tensor.index} cannot be written: its type is unknown")
        table = _table(
            "Tensor",
            name=tensor.name,
            type=tensor.type,
            shape=tensor.shape,
            shapeSignature=tensor.shape_signature,
            hasRank=True,
            isVariable=tensor.is_variable,
            buffer=0 if tensor.data is None else self.buffer(tensor.data),
        )
        if quantization := tensor.quantization:
            table.quantization = _table(
                "QuantizationParameters",
                scale=np.array(quantization.scales, np.float32),
                zeroPoint=np.array(quantization.zero_points, np.int64),
                quantizedDimension=quantization.dimension,
            )
        if sparsity := tensor.sparsity:
            table.sparsity = _table(
                "SparsityParameters",
                traversalOrder=sparsity.traversal_order,
                blockMap=sparsity.block_map,
                dimMetadata=[_sparse_dimension(dimension) for dimension in sparsity.dimensions],
            )
        return table

    def node(self, node: Node) -> Any:
        table = _table(
            "Operator",
            opcodeIndex=self.operators.setdefault((node.op, node.version, node.is_custom), len(self.operators)),
            inputs=_indexes(node.inputs),
            outputs=_indexes(node.outputs),
            intermediates=_indexes(node.intermediates) or None,
        )
        if node.is_custom:
            table.customOptions = np.frombuffer(node.custom_options, np.uint8)
        elif node.op in LAYOUTS and not _lacks_table(node):
            layout = LAYOUTS[node.op]
            table.builtinOptionsType = layout.union_type
            table.builtinOptions = _table(layout.table, **{_schema_name(k): v for k, v in vars(node.options).items()})
        return table


def _lacks_table(node: Node) -> bool:
    """A type left unknown, as CAST's often are, can only be expressed by having no options table."""
    types = (name for name, field in LAYOUTS[node.op].fields.items() if field.kind is TYPE)
    return any(getattr(node.options, name) == TensorType.UNKNOWN for name in types)


def _operator_code(op: str, version: int, is_custom: bool) -> Any:
    code = op_code("CUSTOM" if is_custom else op)
    return _table(
        "OperatorCode",
        builtinCode=code,
        deprecatedBuiltinCode=min(code, op_code("PLACEHOLDER_FOR_GREATER_OP_CODES")),
        customCode=op if is_custom else None,
        version=version,
    )


def _sparse_dimension(dimension: SparseDimension) -> Any:
    if dimension.segments is None:
        return _table("DimensionMetadata", format=schema.DimensionType.DENSE, denseSize=dimension.dense_size)
    return _table(
        "DimensionMetadata",
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=_table("Int32Vector", values=np.array(dimension.segments, np.int32)),
        arrayIndicesType=schema.SparseIndexVector.Int32Vector,
        arrayIndices=_table("Int32Vector", values=np.array(dimension.indices, np.int32)),
    )


def _signature(signature: Signature) -> Any:
    inputs, outputs = (
        [_table("TensorMap", name=name, tensorIndex=index) for name, index in ports.items()]
        for ports in (signature.inputs, signature.outputs)
    )
    return _table(
        "SignatureDef", signatureKey=signature.key, subgraphIndex=signature.subgraph, inputs=inputs, outputs=outputs
    )


def _table(table_name: str, /, **fields: Any) -> Any:
    """One of the schema's tables, as an object that can pack itself."""
    table = getattr(schema, f"{table_name}T")()
    vars(table).update(fields)
    return table


def _schema_name(option: str) -> str:
    if option == "activation":
        return "fusedActivationFunction"
    return re.sub("_(.)", lambda match: match[1].upper(), option)


def _indexes(tensors: Iterable[Tensor | None]) -> list[int]:
    return [-1 if tensor is None else tensor.index for tensor in tensors]

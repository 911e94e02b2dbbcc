"""Writing graphs, or any set of their nodes, as a .tflite file."""

import dataclasses
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from nnpydelegate.base.errors import ModelError
from nnpydelegate.tflite.graph import Graph, ModelFile, Node, Signature, SparseDimension, Tensor, TensorType, callees
from nnpydelegate.tflite.options import LAYOUTS, SUBGRAPH_SUFFIX, TYPE, called_subgraphs, op_code
from nnpydelegate.tflite.reader import IDENTIFIER, SCHEMA_VERSION

_ALIGNMENT = 16
_OVERREAD = 64  # vector kernels may read past the last constant
_APPEND_FROM = 1 << 26  # bytes of constants; more go after the flatbuffer, which copies twice and holds only 2 GB


def write_nodes(
    graph: Graph,
    nodes: Iterable[Node],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    shapes: Mapping[Tensor, tuple[int, ...]] | None = None,
) -> bytes:
    """A model of just these nodes, and the subgraphs that they call.

    A variable tensor stays one, and may also be among the inputs and outputs.
    """
    ordered = sorted(nodes, key=lambda node: node.index)
    used = [*inputs, *(t for node in ordered for t in (*node.inputs, *node.outputs, *node.intermediates) if t)]
    copies = {
        tensor: dataclasses.replace(tensor, index=index)
        for index, tensor in enumerate(dict.fromkeys([*used, *outputs]))
    }
    for tensor, copy in copies.items():
        if shapes and tensor.data is None and shapes.get(tensor, tensor.shape) != tensor.shape:
            copy.shape, copy.shape_signature = tuple(shapes[tensor]), None
    for tensor in inputs:
        copies[tensor].data = copies[tensor].sparsity = copies[tensor].blocks = None

    def copied(tensors: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(tensor and copies[tensor] for tensor in tensors)

    kept = [
        dataclasses.replace(
            node, inputs=copied(node.inputs), outputs=copied(node.outputs), intermediates=copied(node.intermediates)
        )
        for node in ordered
    ]
    return write_model(with_callees(Graph(list(copies.values()), kept, copied(inputs), copied(outputs), 0, graph.name)))


def with_callees(main: Graph) -> ModelFile:
    """A model whose main subgraph is this one, followed by those that it calls."""
    called = callees(main.nodes)
    positions = {graph: position for position, graph in enumerate(called, 1)}

    def redirected(node: Node) -> Node:
        if len(node.subgraphs) != len(called_subgraphs(node)):
            raise ModelError(f"a {node.op} node cannot be written without its subgraphs")
        if not node.subgraphs:
            return node
        names = (name for name in vars(node.options) if name.endswith(SUBGRAPH_SUFFIX))
        moved = {name: positions[graph] for name, graph in zip(names, node.subgraphs)}
        return dataclasses.replace(node, options=SimpleNamespace(**vars(node.options) | moved))

    return ModelFile([dataclasses.replace(g, nodes=list(map(redirected, g.nodes))) for g in (main, *called)])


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
    size = sum(buffer.data.size + 4 * _ALIGNMENT for buffer in writer.buffers)
    appended = [buffer for buffer in writer.buffers if buffer.data.size] if size >= _APPEND_FROM else []
    for buffer in appended:
        buffer.is_appended = True
    tables = 1024 + 256 * sum(len(graph.tensors) for graph in model.subgraphs)  # a guess: the builder grows by doubling
    builder = flatbuffers.Builder(tables if appended else tables + size)
    builder.Pad(_OVERREAD)
    builder.Finish(root.Pack(builder), IDENTIFIER)
    return _joined(memoryview(builder.Bytes)[builder.Head() :], appended)


@dataclasses.dataclass
class _AlignedBuffer:
    """Stands in for the schema's BufferT, which does not align its data."""

    data: NDArray[np.uint8]
    is_appended: bool = False
    offset_field: int = 0  # for appended data: where its offset is stored, counted from the flatbuffer's end

    def Pack(self, builder: Any) -> Any:
        if self.is_appended:
            schema.BufferStart(builder)
            schema.BufferAddOffset(builder, 1)
            self.offset_field = builder.Offset()
            schema.BufferAddSize(builder, self.data.size)
        else:
            builder.Prep(_ALIGNMENT, self.data.size)
            vector = builder.CreateNumpyVector(self.data)
            schema.BufferStart(builder)
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def _joined(flatbuffer: memoryview, appended: Sequence[_AlignedBuffer]) -> bytes:
    parts: list[bytes | memoryview] = [flatbuffer]
    end = len(flatbuffer)
    for buffer in appended:
        gap = -end % _ALIGNMENT
        struct.pack_into("<Q", flatbuffer, len(flatbuffer) - buffer.offset_field, end + gap)
        parts += [bytes(gap), buffer.data.data]
        end += gap + buffer.data.size
    return b"".join([*parts, bytes(_OVERREAD)] if appended else parts)


class _Writer:
    """Collects the buffers and operator codes that the subgraphs share."""

    def __init__(self) -> None:
        self.operators: dict[tuple[str, int, bool], int] = {}
        self.buffers: list[_AlignedBuffer] = []
        self._buffer_indexes: dict[tuple[int, int], int] = {}

    def subgraph(self, graph: Graph) -> Any:
        tensors = [self.tensor(tensor) for tensor in graph.tensors]
        for tensor, table in zip(graph.tensors, tensors):
            if blocks := tensor.blocks:  # the scales are a tensor of their own
                details = _table("BlockwiseQuantization", scales=len(tensors), zeroPoints=-1, blockSize=blocks.size)
                kind = schema.QuantizationDetails.BlockwiseQuantization
                table.quantization = _table("QuantizationParameters", detailsType=kind, details=details)
                scales, type = blocks.scales, TensorType[blocks.scales.dtype.name.upper()]
                tensors.append(self.tensor(Tensor(len(tensors), f"{tensor.name}_scales", type, scales.shape, scales)))
        return _table(
            "SubGraph",
            name=graph.name,
            tensors=tensors,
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
            options = _table(layout.table, **{_schema_name(k): v for k, v in vars(node.options).items()})
            if layout.is_in_second_union:
                table.builtinOptions2Type, table.builtinOptions2 = layout.union_type, options
            else:
                table.builtinOptionsType, table.builtinOptions = layout.union_type, options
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
    renamed = {"activation": "fusedActivationFunction", "composite_version": "version"}
    return renamed.get(option) or re.sub("_(.)", lambda match: match[1].upper(), option)


def _indexes(tensors: Iterable[Tensor | None]) -> list[int]:
    return [-1 if tensor is None else tensor.index for tensor in tensors]

"""Weights as converters store them, and values folded from shapes."""

import dataclasses

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.mapping import Lowering, Refused
from nnpydelegate.testing import ModelBuilder
from nnpydelegate.tflite.graph import TensorType
from nnpydelegate.tflite.interpreter import run_once
from support.cases import assert_close, run_delegated
from support.delegation import owners
from support.lowering import codes, lower, lowering_of
from support.runtime import OpResolverType, allocated, run, run_reference_kernels

STORED = np.array([[1, 0, 0, -7], [0, 0, 3, 0]], np.int8)
X = np.array([[1, -2, 3, 0.5]], np.float32)


def float16(b):
    return b.op("DEQUANTIZE", [STORED.astype(np.float16)], STORED.shape, "float32", version=3)


def sparse_float16(b):
    dense = b.op("DENSIFY", [b.sparse_constant(STORED.astype(np.float16))], STORED.shape)
    return b.op("DEQUANTIZE", [dense], STORED.shape, "float32", version=3)


def per_channel(b):
    return b.op(
        "DEQUANTIZE", [b.constant(STORED * np.int8([[2], [4]]), [0.5, 0.25])], STORED.shape, "float32", version=5
    )


def uint8(b):
    return b.op("DEQUANTIZE", [b.constant((STORED + 9).astype(np.uint8), 1.0, 9)], STORED.shape, "float32")


def dense_layer(weights):
    b = ModelBuilder(seed=4)
    return b.build(b.op("FULLY_CONNECTED", [b.input(X.shape), weights(b), None], [1, 2]))


@pytest.mark.parametrize("level", [27, nd.EXTENDED])
@pytest.mark.parametrize("weights", [float16, sparse_float16, per_channel, uint8])
def test_stored_weights_are_folded_at_every_level(weights, level):
    model = dense_layer(weights)
    [[result]], nodes = run_delegated(model, [X], feature_level=level)
    assert_close(result, X @ STORED.T)
    assert all(node["backend"] for node in nodes)
    assert lower(model, level, index=0).is_folded


def test_weights_are_decoded_once_for_all_levels_and_shapes():
    first = lowering_of(dense_layer(float16))
    node = first.graph.nodes[-1]
    fragments = [first.lower(node, 27), first.lower(node, 30), Lowering(first.graph).lower(node, nd.EXTENDED)]
    values = [fragment.operations[0].inputs[1].value for fragment in fragments]
    assert all(np.shares_memory(values[0], other) for other in values[1:])


def test_dynamic_range_weights_become_floats_that_remember_their_storage():
    model = dense_layer(lambda b: b.constant(STORED, 0.5))
    weights = lower(model, 29).operations[0].inputs[1]
    assert_close(weights.value, STORED * np.float32(0.5))
    assert (weights.stored.value.tolist(), weights.stored.scale) == (STORED.tolist(), 0.5)
    assert codes(model, 28) == ["FEATURE_LEVEL", "OPERAND_TYPE"]


def int4(b):
    nibbles = STORED.ravel().astype(np.uint8) & 15
    tensor = b.tensor(STORED.shape, TensorType.INT4, 1.0)
    tensor.data = nibbles[::2] | nibbles[1::2] << 4
    return tensor


@pytest.mark.parametrize(
    "weights", [int4, lambda b: b.sparse_constant(STORED.astype(np.float32))], ids=["int4", "sparse"]
)
def test_packed_weights_that_a_layer_reads_directly(weights):
    model = dense_layer(weights)
    assert lower(model).operations[0].inputs[1].value.tolist() == STORED.tolist()
    assert "OPERAND_TYPE" in codes(model, 30)


def shape_arithmetic():
    """Reshapes tanh(|x|) to [columns, rows], which it works out from the shape of |x|."""
    b = ModelBuilder(seed=5)
    measured = b.op("ABS", [b.input([-1, 3])], [1, 3])
    shape = b.op("SHAPE", [measured], [2], "int32")
    rows, columns = (b.op("STRIDED_SLICE", [shape, [i], [i + 1], [1]], [], shrink_axis_mask=1) for i in (0, 1))
    target = b.op("PACK", [b.op("MUL", [columns, 1], []), rows], [2])
    data = b.op("TANH", [b.op("NEG", [measured], [1, 3])], [1, 3])
    return b.build([b.op("RESHAPE", [data, target], [3, 1]), target])


@pytest.mark.parametrize("exclude", [[], ["NEG"], ["TANH"], ["ABS"], ["SHAPE"], ["PACK"], ["RESHAPE"]], ids=str)
def test_folded_shapes_follow_a_resize(exclude):
    model = shape_arithmetic()
    interpreter = nd.wrap(allocated(model), backends=["reference"], exclude=exclude, strict=True)
    judge = allocated(model, OpResolverType.BUILTIN_REF)
    for rows in (1, 4, 2):
        inputs = [np.arange(rows * 3, dtype=np.float32).reshape(rows, 3) / 8]
        for each in (interpreter, judge):
            each.resize_tensor_input(each.get_input_details()[0]["index"], [rows, 3])
            each.allocate_tensors()
        for actual, expected in zip(run(interpreter, inputs), run(judge, inputs), strict=True):
            assert_close(actual, expected)
    assert "reference" in owners(interpreter)
    if not exclude:
        assert all(node["backend"] for node in nd.get_report(interpreter).nodes)


def test_shapes_are_not_folded_at_android_levels():
    assert lower(shape_arithmetic(), index=1).is_folded
    assert codes(shape_arithmetic(), 30, index=1) == ["UNSUPPORTED_OPERATOR"]
    assert "NOT_CONSTANT" in codes(shape_arithmetic(), 30)


def test_a_model_with_only_folded_outputs_needs_no_backend():
    graph = lowering_of(shape_arithmetic()).graph
    linked = Lowering(graph, {graph.inputs[0]: (7, 3)}).link(graph.nodes[1:6], nd.EXTENDED, graph.outputs[1:])
    target = np.zeros(2, np.int32)
    linked.compile(None, None).bind([], [target])()
    assert (linked.model.operations, target.tolist()) == ((), [3, 7])


def test_linking_at_a_shape_that_does_not_map_is_refused():
    graph = lowering_of(dense_layer(float16)).graph
    with pytest.raises(Refused, match=r"node 1 \(FULLY_CONNECTED\)"):
        Lowering(graph, {graph.inputs[0]: (1, 5)}).link(graph.nodes, nd.EXTENDED, graph.outputs)


def test_a_run_time_shape_costs_only_its_own_node():
    b = ModelBuilder(seed=6)
    reshaped = b.op("RESHAPE", [b.op("ABS", [b.input([2, 3])], [2, 3]), b.input([2], "int32")], [3, 2])
    model = b.build(b.op("NEG", [reshaped], [3, 2]))
    inputs = [np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.array([1, 6], np.int32)]
    [[result]], nodes = run_delegated(model, inputs)
    assert_close(result, *run_reference_kernels(model, inputs))
    assert [node["backend"] for node in nodes] == ["reference", None, "reference"]
    assert "DYNAMIC_SHAPE" in [reason["code"] for reason in nodes[1]["reasons"]]


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        *[(op, [[7, -7], [2, 3]], {}) for op in ("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD")],
        *[(op, [[7, -7], [2, 3]], {}) for op in ("MAXIMUM", "MINIMUM", "CONCATENATION", "PACK")],
        *[(op, [[[7, -7], [2, 3]], [1]], {}) for op in ("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "GATHER")],
        ("REVERSE_V2", [[7, -7], [0]], {}),
        ("TILE", [[7, -7], [2]], {}),
        ("TRANSPOSE", [[[7, -7], [2, 3]], [1, 0]], {}),
        ("PAD", [[7, -7], [[1, 2]]], {}),
        ("STRIDED_SLICE", [[1, 2, 3, 4], [3], [0], [-2]], {"end_mask": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_folding_gives_tflites_answer(op, operands, options):
    b = ModelBuilder()
    model = b.build(b.op("ADD", [b.op(op, operands, [1], **options), b.input([], "int32")], [1]))
    inputs = [np.array(0, np.int32)]
    assert lower(model, index=0).is_folded
    assert_close(lower(model).operations[0].inputs[0].value, *run_reference_kernels(model, inputs))


def test_a_large_fill_is_not_folded():
    b = ModelBuilder()
    filled = b.op("FILL", [[30000, 30000], 1.0], [1], "float32")
    [operation] = lower(b.build(b.op("NEG", [filled], [1])), index=0).operations
    assert operation.outputs[0].value is None


def test_a_long_chain_is_lowered_from_its_end_without_recursion():
    b = ModelBuilder()
    y = x = b.input([1])
    for _ in range(3000):
        y = b.op("NEG", [y], [1])
    assert Lowering(b.graph(y), {x: (2, 5)}).shape(y) == (2, 5)


def test_constants_fold_through_lookups_that_grow():
    b = ModelBuilder()
    places = b.op("BROADCAST_TO", [[[[1]], [[0]]], [2, 300, 1]], [2, 300, 1], version=2)
    rows = b.op("GATHER_ND", [np.arange(600, dtype=np.float32).reshape(2, 300), places], [2, 300, 300])
    model = b.build(b.op("ADD", [b.op("SIN", [rows], rows.shape), b.input([])], rows.shape))
    assert_close(lower(model).operations[0].inputs[0].value, *run_reference_kernels(model, [np.float32(0)]))


def test_shape_arithmetic_with_an_empty_tensor_is_folded():
    b = ModelBuilder()
    x, parts = b.input([2, 3]), [b.tensor([size], "int32") for size in (1, 1, 0)]
    b.node("SPLIT_V", [b.op("SHAPE", [x], [2], "int32"), [1, 1, 0], 0], parts)
    nothing = b.op("STRIDED_SLICE", [parts[0], [1], [1], [1]], [0])
    shape = b.op("CONCATENATION", [parts[1], parts[2], b.op("ABS", [nothing], [0]), parts[0]], [2])
    inputs = [np.arange(6, dtype=np.float32).reshape(2, 3)]
    [[result]], nodes = run_delegated(b.build(b.op("RESHAPE", [x, shape], [3, 2])), inputs)
    assert_close(result, inputs[0].reshape(3, 2))
    assert all(node["backend"] for node in nodes)


NIBBLES = np.random.default_rng(0).integers(-8, 8, (8, 64))
BLOCK_SCALES = np.float32(2.0) ** np.random.default_rng(1).integers(-3, 2, (8, 2))
STORAGE = {
    "blocks": (lambda b: b.int4_constant(NIBBLES, BLOCK_SCALES), NIBBLES * BLOCK_SCALES.repeat(32, 1)),
    "int4 rows": (lambda b: b.int4_constant(NIBBLES, BLOCK_SCALES[:, 0]), NIBBLES * BLOCK_SCALES[:, :1]),
    "int8": (lambda b: b.constant(NIBBLES.astype(np.int8), BLOCK_SCALES[:, 0]), NIBBLES * BLOCK_SCALES[:, :1]),
    "float16": (lambda b: b.op("DEQUANTIZE", [NIBBLES.astype(np.float16)], [8, 64], "float32", version=3), NIBBLES),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_weights_are_decoded_only_when_asked_for(storage):
    make, expected = STORAGE[storage]
    b = ModelBuilder()
    lowering = lowering_of(b.build(b.op("FULLY_CONNECTED", [b.input([1, 64]), make(b), None], [1, 8])))
    linked = lowering.link(lowering.graph.nodes, nd.EXTENDED, lowering.graph.outputs)
    weights = dataclasses.replace(linked.model.operations[0].inputs[1])
    source = weights.blocks or weights.stored or weights.halves
    assert weights.is_constant
    assert weights.input_quantization == (None if storage == "float16" else "asymmetric")
    assert weights.plain is None
    assert "decoded" not in vars(source)
    kept = source.nibbles if weights.blocks else source.value
    assert any(np.shares_memory(kept, tensor.data) for tensor in lowering.graph.tensors if tensor.data is not None)
    assert_close(weights.value, expected.astype(np.float32))


@pytest.mark.parametrize("storage", ["blocks", "int4 rows"])
def test_a_4_bit_table_is_read_as_litert_reads_it(storage):
    b = ModelBuilder()
    model = b.build(b.op("EMBEDDING_LOOKUP", [b.input([8], "int32"), STORAGE[storage][0](b)], [8, 64], "float32"))
    table = lower(model).operations[0].inputs[1]
    assert table.blocks
    assert_close(table.value, *run_once(model, [np.arange(8, dtype=np.int32)], reference=False))


def test_a_table_of_2_gib_maps_without_a_copy():
    b = ModelBuilder()
    table = b.tensor([1 << 19, 1 << 12], "int8", 0.5)
    table.data = np.zeros(table.shape, np.int8)  # never touched, so it takes no memory
    graph = b.graph(b.op("EMBEDDING_LOOKUP", [b.input([1], "int32"), table], [1, 1 << 12], "float32"))
    lookup = Lowering(graph).lower(graph.nodes[0], nd.EXTENDED).operations[0]
    assert lookup.inputs[0].value.ctypes.data == table.data.ctypes.data

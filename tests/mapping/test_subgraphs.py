"""Composites, IF and WHILE: a node's subgraphs become part of its own operations."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from nnpydelegate.backend import Context
from nnpydelegate.nnapi import EXTENDED, Op
from nnpydelegate.testing import ModelBuilder
from nnpydelegate_backends.reference import ReferenceBackend
from support.cases import assert_close, run_delegated
from support.lowering import codes, lower, lowering_of
from support.runtime import Interpreter, run

X = np.float32([[1, -2, 3, 0.5], [0, 4, -1, 2]])
WEIGHTS = np.float32(np.arange(16).reshape(4, 4) - 7) / 32


def operation_types(model):
    return [operation.type for operation in lower(model).operations]


def check(model, *inputs):
    """From the file, and in an interpreter too if this runtime has the ops."""
    stock = litert.Interpreter(model_content=model)
    stock.allocate_tensors()
    expected = run(stock, inputs)
    lowering = lowering_of(model)
    graph = lowering.graph
    linked = lowering.link(graph.nodes, EXTENDED, graph.outputs)
    given = dict(zip(graph.inputs, inputs))
    results = {tensor: np.empty(lowering.shape(tensor), tensor.type.dtype) for tensor in linked.outputs}
    linked.compile(ReferenceBackend(), Context()).bind([given[t] for t in linked.inputs], list(results.values()))()
    for tensor, wanted in zip(graph.outputs, expected, strict=True):
        assert_close(results[tensor], wanted)
    if Interpreter is litert.Interpreter or all(node.op != "STABLEHLO_COMPOSITE" for node in graph.nodes):
        [outputs], nodes = run_delegated(model, inputs)
        assert all(node["backend"] for node in nodes[: len(graph.nodes)])
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted)


def composite(op="TANH"):
    """Its outputs are a result and an input. The weights are an argument."""
    inner = ModelBuilder(seed=1)
    x, weights = inner.input([2, 4]), inner.input([4, 4])
    y = inner.op(op, [inner.op("FULLY_CONNECTED", [x, weights, None], [2, 4])], [2, 4])
    b = ModelBuilder(seed=2)
    outputs = [b.tensor([2, 4]) for _ in range(2)]
    b.node("STABLEHLO_COMPOSITE", [b.input([2, 4]), WEIGHTS], outputs, decomposition_subgraph_index=1)
    return b.build(outputs, [inner.graph([y, x])])


def test_a_composite_is_its_decomposition():
    assert operation_types(composite()) == [Op.FULLY_CONNECTED, Op.TANH, Op.RESHAPE]
    assert lower(composite()).operations[0].inputs[1].is_constant
    assert codes(composite(), 30) == ["UNSUPPORTED_OPERATOR"]
    check(composite(), X)


def test_a_refusal_inside_a_subgraph_names_the_node_there():
    [refusal] = lower(composite("MATRIX_DIAG")).refusals
    assert refusal.code.name == "UNSUPPORTED_OPERATOR"
    assert "subgraph 1, node 1 (MATRIX_DIAG)" in refusal.message


def branches(condition=None, other="NEG"):
    first, second = ModelBuilder(seed=1), ModelBuilder(seed=2)
    product = first.op("FULLY_CONNECTED", [first.input([2, 4]), first.input([4, 4]), None], [2, 4])
    x, _ = second.input([2, 4]), second.input([4, 4])
    changed = second.op(other, [x, x] if other == "CONCATENATION" else [x], [2, 4])
    b = ModelBuilder(seed=3)
    inputs, y = [b.input([], "bool") if condition is None else condition, b.input([2, 4]), WEIGHTS], b.tensor([2, 4])
    b.node("IF", inputs, [y], then_subgraph_index=1, else_subgraph_index=2)
    return b.build(y, [first.graph(product), second.graph(changed)])


@pytest.mark.parametrize("condition", [False, True])
def test_if(condition):
    assert Op.IF in operation_types(branches())
    check(branches(), np.array(condition), X)
    assert operation_types(branches(condition)) == [Op.FULLY_CONNECTED if condition else Op.NEG]
    check(branches(condition), X)


def test_branches_of_different_shapes_stay_on_the_cpu():
    assert codes(branches(other="CONCATENATION")) == ["DYNAMIC_SHAPE"]


def loop(passes=None, grows=False):
    """Applies a layer again and again. The limit and the weights are values that the body leaves alone."""

    def values(b):
        return b.input([], "int32"), b.input([], "int32"), b.input([4, 4]), b.input([2, 4])

    condition, body, b = ModelBuilder(seed=1), ModelBuilder(seed=2), ModelBuilder(seed=3)
    goes_on = condition.op("GREATER", values(condition)[:2], [], "bool")
    limit, count, weights, x = values(body)
    y = body.op("TANH", [body.op("FULLY_CONNECTED", [x, weights, np.ones(4, np.float32)], [2, 4])], [2, 4])
    y = body.op("CONCATENATION", [x, y], [4, 4]) if grows else y
    results = [limit, body.op("ADD", [count, 1], []), weights, y]
    outputs = [b.tensor([], "int32"), b.tensor([], "int32"), b.tensor([4, 4]), b.tensor([2, 4])]
    inputs = [b.input([], "int32") if passes is None else passes, 0, WEIGHTS, b.input([2, 4])]
    b.node("WHILE", inputs, outputs, cond_subgraph_index=1, body_subgraph_index=2)
    return b.build([outputs[1], outputs[3]], [condition.graph(goes_on), body.graph(results)])


@pytest.mark.parametrize("passes", [0, 3])
def test_a_loop_with_a_run_time_bound_is_a_while(passes):
    [operation] = [each for each in lower(loop()).operations if each.type is Op.WHILE]
    [layer] = [each for each in operation.inputs[1].model.operations if each.type is Op.FULLY_CONNECTED]
    assert layer.inputs[1].is_constant
    check(loop(), np.array(passes, np.int32), X)


@pytest.mark.parametrize(("passes", "layers"), [(0, 0), (3, 3), (500, 0)])
def test_only_a_short_loop_is_unrolled(passes, layers):
    assert operation_types(loop(passes)).count(Op.FULLY_CONNECTED) == layers
    check(loop(passes), X)


def test_a_value_that_grows_needs_a_constant_bound():
    assert codes(loop(grows=True)) == ["DYNAMIC_SHAPE"]
    lowering = lowering_of(loop(2, grows=True))
    assert lowering.shape(lowering.graph.outputs[1]) == (8, 4)


def test_calls_that_double_at_each_depth_are_refused_at_once():
    def twice(callee):
        b = ModelBuilder()
        y = b.input([1])
        for _ in range(2):
            y = b.op("STABLEHLO_COMPOSITE", [y], [1], decomposition_subgraph_index=callee)
        return b, y

    last = ModelBuilder()
    graphs = [b.graph(y) for b, y in map(twice, range(2, 41))] + [last.graph(last.op("NEG", [last.input([1])], [1]))]
    main, y = twice(1)
    [refusal] = lower(main.build(y, graphs)).refusals
    assert "must come to at most" in refusal.message

import pytest

from nnpydelegate.nnapi import EXTENDED
from nnpydelegate.planning import plan_model
from nnpydelegate.planning.options import Options
from nnpydelegate.report import analyze
from nnpydelegate.testing import ModelBuilder
from nnpydelegate.tflite.reader import read_model
from support.planning import SHAPE, Claiming, backends_of, codes_of, float16_weights, groups_of


def own_weights():
    """Nodes 0 to 2 dequantize the weights of nodes 5, 4 and 3."""
    b = ModelBuilder()
    x = b.input(SHAPE)
    weights = [float16_weights(b) for _ in range(3)]
    for op in ("ADD", "MUL", "SUB"):
        x = b.op(op, [x, weights.pop()], SHAPE)
    return b.build([x])


def shared_weights(sparse=False):
    b = ModelBuilder()
    x, weights = b.input(SHAPE), float16_weights(b, sparse=sparse)
    x = b.op("ADD", [x, weights], SHAPE)
    x = b.op("TANH", [x], SHAPE)
    return b.build([b.op("MUL", [x, weights], SHAPE)])


def test_folded_nodes_count_with_their_readers():
    backends = [Claiming("mul", only=["MUL"]), Claiming("rest", declines=["DEQUANTIZE"])]
    assert groups_of(analyze(own_weights(), backends=backends)) == [[2, 3], [1, 4], [0, 5]]


@pytest.mark.parametrize(("op", "on_cpu"), [("ADD", [2, 3]), ("MUL", [1, 4]), ("SUB", [0, 5])])
def test_a_refused_node_takes_only_its_own_weights_to_the_cpu(op, on_cpu):
    report = analyze(own_weights(), backends=Claiming(), exclude=op)
    weights, reader = on_cpu
    assert codes_of(report) == [{weights: ["FOLLOWER"], reader: ["EXCLUDED"]}.get(index, []) for index in range(6)]
    assert f"node {reader} ({op})" in report.nodes[weights]["reasons"][0]["message"]


def test_no_partition_is_only_folded_nodes():
    report = analyze(own_weights(), backends=Claiming(only=["DEQUANTIZE"]))
    assert groups_of(report) == []
    assert codes_of(report) == [["FOLLOWER"]] * 3 + [["BACKEND"]] * 3


def test_a_constant_that_no_node_reads_stays_on_the_cpu():
    b = ModelBuilder()
    report = analyze(b.build([float16_weights(b)]), backends=Claiming())
    assert backends_of(report) == [None] and all(codes_of(report))


def test_weights_that_the_cpu_also_reads_stay_there_alone():
    assert backends_of(analyze(shared_weights(), backends=Claiming(), exclude="MUL")) == [None, "all", "all", None]


def test_a_dropped_partition_takes_shared_weights_along():
    report = analyze(shared_weights(), backends=Claiming(), exclude="TANH", max_partitions=1)
    assert codes_of(report) == [["FOLLOWER"], [], ["EXCLUDED"], ["PARTITION_LIMIT"]]


def test_a_sparse_chain_and_its_readers_stay_on_one_side():
    model = shared_weights(sparse=True)
    assert groups_of(analyze(model, backends=Claiming())) == [[0, 1, 2, 3, 4]]
    assert groups_of(analyze(model, backends=Claiming(), exclude="MUL")) == [[3]]


def test_a_later_partition_can_find_the_weights_that_it_shares():
    (plan,) = plan_model(read_model(shared_weights()).subgraphs, Options.create(backends=Claiming(), exclude="TANH"))
    assert [[node.index for node in part.nodes] for part in plan.partitions] == [[0, 1], [3]]
    assert [node.index for node in plan.with_folded_producers(plan.partitions[1])] == [0, 3]


@pytest.mark.parametrize(("level", "expected"), [(EXTENDED, ["adder", "adder"]), (27, [None, "adder"])])
def test_shape_arithmetic_is_folded_only_for_extended_readers(level, expected):
    b = ModelBuilder()
    x = b.input(SHAPE)
    zeros = b.op("ZEROS_LIKE", [x], SHAPE)
    backends = [Claiming("adder", only=["ADD"], level=level), Claiming("rest")]
    assert backends_of(analyze(b.build([b.op("ADD", [x, zeros], SHAPE)]), backends=backends)) == expected

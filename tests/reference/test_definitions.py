"""What neither Android's vectors nor TFLite's kernels reach: errors, control flow, and forms without a vector."""

import math

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.nnapi import ModelBuilder, NnapiError, Op, ResultCode
from nnpydelegate.nnapi import OperandType as Type
from nnpydelegate_backends.reference import ReferenceBackend
from support.runtime import allocated, run_reference_kernels, seeded_inputs

pytestmark = pytest.mark.filterwarnings("error")

F32, I32, B8 = Type.TENSOR_FLOAT32, Type.TENSOR_INT32, Type.TENSOR_BOOL8
SCALARS = {bool: Type.BOOL, int: Type.INT32, float: Type.FLOAT32}
TENSORS = {"f": F32, "i": I32, "b": B8}


def add(builder, op, inputs, output=F32):
    result = builder.add_operand(output)
    builder.add_operation(op, inputs, [result])
    return result


def finished(builder, inputs, outputs):
    builder.identify_inputs_and_outputs(inputs, outputs)
    builder.finish()
    return builder


def compute(op, *values, outputs=(F32,)):
    """Python numbers become constant scalars, and the rest become inputs of unknown rank."""
    builder, operands, fed = ModelBuilder(), [], {}
    for value in values:
        if type(value) in SCALARS:
            operands.append(builder.add_constant(SCALARS[type(value)], value))
        else:
            operands.append(builder.add_operand(TENSORS[np.asarray(value).dtype.kind]))
            fed[operands[-1]] = value
    results = [builder.add_operand(output) for output in outputs]
    builder.add_operation(op, operands, results)
    return finished(builder, list(fed), results).compile().execute(list(fed.values()))


def test_every_operation_has_a_kernel():
    backend = ReferenceBackend()
    assert set(Op) - set(backend._kernels) == {Op.IF, Op.WHILE}


@pytest.mark.parametrize(
    ("op", "values", "expected"),
    [
        (Op.LOG, [[0.0, -1.0]], [-math.inf, math.nan]),
        (Op.EXP, [[1000.0, -math.inf]], [math.inf, 0]),
        (Op.DIV, [[1.0, 0.0], [0.0], 0], [math.inf, math.nan]),
        (Op.LOGISTIC, [[-1000.0, 1000.0, math.nan]], [0, 1, math.nan]),
        (Op.SOFTMAX, [[-math.inf, 1000.0], 1.0], [0, 1]),
        (Op.L2_NORMALIZATION, [[0.0, 0.0]], [0, 0]),
        (Op.MEAN, [np.zeros((0, 1)), [0], 0], [math.nan]),
        (Op.REDUCE_SUM, [[[1.0, 2.0]], np.zeros(0, int), False], [[1, 2]]),
        (Op.ROUND, [[0.5, 1.5, -2.5]], [0, 2, -2]),
        (Op.FLOOR_MOD, [[-7.0, 7.0], [2.0, -2.0]], [1, -1]),
        (Op.CUMSUM, [[1.0, 2.0, 4.0], 0, True, True], [6, 4, 0]),
        (Op.GATHER, [[[1.0, 2.0], [3.0, 4.0]], 1, [[1], [0]], 1], [[2], [3]]),
        (Op.ONE_HOT, [[1, 5], 3, [7.0], [0.0], 0], [[0, 0], [7, 0], [0, 0]]),
        (Op.PACK, [0, np.float32(1), np.float32(2)], [1, 2]),
    ],
)
def test_values_at_the_edges(op, values, expected):
    np.testing.assert_array_equal(compute(op, *values)[0], np.array(expected, np.float32), strict=True)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_an_error(index):
    table = np.ones((2, 2))
    for op, *values in [
        (Op.GATHER, table, 0, [index]),
        (Op.GATHER_ND, table, [0, index]),
        (Op.EMBEDDING_LOOKUP, [index], table),
    ]:
        with pytest.raises(NnapiError, match=f"{op.name} has index {index}") as caught:
            compute(op, *values)
        assert caught.value.code is ResultCode.OP_FAILED


IMAGE_OPERATIONS = {
    Op.AVERAGE_POOL_2D: [1, 2, 1, 3, 2, 0],
    Op.CONV_2D: [np.arange(24.0).reshape(1, 3, 2, 4), [1.0], 1, 2, 1, 0],
    Op.DEPTH_TO_SPACE: [2],
    Op.DEPTHWISE_CONV_2D: [np.arange(48.0).reshape(1, 3, 2, 8), np.ones(8), 1, 2, 1, 2, 0],
    Op.GROUPED_CONV_2D: [np.arange(24.0).reshape(2, 3, 2, 2), np.ones(2), 1, 2, 1, 2, 0],
    Op.INSTANCE_NORMALIZATION: [2.0, 1.0, 1e-4],
    Op.L2_POOL_2D: [1, 0, 0, 1, 2, 1, 3, 2, 0],
    Op.MAX_POOL_2D: [2, 2, 1, 3, 2, 0],
    Op.RESIZE_BILINEAR: [1.5, 0.7],
    Op.RESIZE_NEAREST_NEIGHBOR: [5, 3],
    Op.SPACE_TO_BATCH_ND: [[2, 3], [[1, 1], [0, 1]]],
    Op.SPACE_TO_DEPTH: [2],
    Op.TRANSPOSE_CONV_2D: [np.arange(24.0).reshape(1, 3, 2, 4), [1.0], 1, -1, 0, 1, 2, 3, 0],
}


@pytest.mark.parametrize("op", IMAGE_OPERATIONS, ids=lambda op: op.name)
def test_nchw_and_an_empty_batch_follow_from_nhwc(op):
    image, settings = np.random.default_rng(0).normal(size=(2, 6, 8, 4)), IMAGE_OPERATIONS[op]
    (nhwc,) = compute(op, image, *settings, False)
    (nchw,) = compute(op, image.transpose(0, 3, 1, 2), *settings, True)
    np.testing.assert_allclose(nchw, nhwc.transpose(0, 3, 1, 2), rtol=1e-6)
    assert compute(op, image[:0], *settings, False)[0].shape == (0, *nhwc.shape[1:])


def test_hard_suppression_drops_overlaps_within_a_class_and_an_image():
    boxes = np.tile([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30], [0, 0, 10, 10]], 2)
    scores = [[1.0, 0.5], [1.0, 0.75], [1.0, 0.25], [1.0, 0.375]]
    settings = (0.125, -1, 0, 0.5, 1.0, 0.125)
    kept, corners, classes, images = compute(
        Op.BOX_WITH_NMS_LIMIT, scores, boxes, [0, 0, 0, 3], *settings, outputs=(F32, F32, I32, I32)
    )
    assert (kept.tolist(), corners[:, 0].tolist()) == ([0.75, 0.25, 0.375], [1, 20, 0])
    assert (classes.tolist(), images.tolist()) == ([1, 1, 1], [0, 0, 3])


@pytest.mark.parametrize("width", [1, 3, 4, 7, 8, 15, 16, 31, 32, 50])
def test_lsh_hashes_keys_of_every_length_as_tflite_does(width):
    network = nd.testing.ModelBuilder()
    inputs = [network.input((4, 16)), network.input((1, width), "int32"), network.input((1,))]
    model = network.build([network.op("LSH_PROJECTION", inputs, (64,), "int32", type=2)])
    values = seeded_inputs(allocated(model))
    assert (
        compute(Op.LSH_PROJECTION, *values, 2, outputs=[I32])[0].tolist()
        == run_reference_kernels(model, values)[0].tolist()
    )


def doubling_loop():
    """Joins a vector to itself while its sum is below a limit, so its shape changes with each turn."""
    condition = ModelBuilder()
    x, limit = condition.add_operand(F32, [0]), condition.add_operand(F32, [1])
    total = add(
        condition, Op.REDUCE_SUM, [x, condition.add_constant(I32, [0]), condition.add_constant(Type.BOOL, True)]
    )
    finished(condition, [x, limit], [add(condition, Op.LESS, [total, limit], B8)])
    body = ModelBuilder()
    x, limit = body.add_operand(F32, [0]), body.add_operand(F32, [1])
    finished(body, [x, limit], [add(body, Op.CONCATENATION, [x, x, body.add_constant(Type.INT32, 0)])])
    loop = ModelBuilder()
    models = [loop.add_operand(Type.MODEL), loop.add_operand(Type.MODEL)]
    loop.set_operand_value(models[0], condition)
    loop.set_operand_value(models[1], body)
    inputs = [loop.add_operand(F32, [0]), loop.add_operand(F32, [1])]
    return finished(loop, inputs, [add(loop, Op.WHILE, [*models, *inputs])])


def test_while_runs_until_its_condition_fails_or_its_time_is_up():
    assert doubling_loop().compile().execute([[1, 2], [10]])[0].tolist() == [1, 2] * 4
    assert doubling_loop().compile().execute([[1, 2], [0]])[0].tolist() == [1, 2]
    with pytest.raises(NnapiError, match="WHILE did not end") as caught:
        doubling_loop().compile(loop_timeout=0.01).execute([np.zeros(0), [1]])
    assert caught.value.code is ResultCode.MISSED_DEADLINE_TRANSIENT


def test_if_runs_one_branch():
    choice = ModelBuilder()
    condition, x, branches = choice.add_operand(B8, [1]), choice.add_operand(F32, [1]), []
    for op in (Op.NEG, Op.SQRT):
        branch = ModelBuilder()
        argument = branch.add_operand(F32, [1])
        branches.append(choice.add_operand(Type.MODEL))
        choice.set_operand_value(branches[-1], finished(branch, [argument], [add(branch, op, [argument])]))
    compilation = finished(choice, [condition, x], [add(choice, Op.IF, [condition, *branches, x])]).compile()
    assert [compilation.execute([[taken], [9]])[0].item() for taken in (True, False)] == [-9, 3]

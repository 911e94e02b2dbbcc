"""Random small networks, in which the runtimes' optimizers find neighbours to fuse. Some such fusions are wrong."""

import math

import numpy as np
import pytest

from nnpydelegate.backend import Context
from nnpydelegate.backend.direct import find_refusals
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.nnapi import InvalidOperation, Model, Op, constant, make_operation
from nnpydelegate.testing.cases.draw import (
    F32,
    I8,
    U8,
    Draw,
    bool_scalar,
    int_scalar,
    int_scalars,
    int_tensor,
    result_like,
)
from nnpydelegate.testing.cases.windows import padding, strides, weights_and_bias
from support.extras import EXTRAS, extra_backend

JUDGE = create_backend("reference")


def convolution(draw, x, earlier):
    size, depth = draw.choice([1, 3]), x.shape[3]
    geometry = [*padding(draw, size, size), *strides(draw)]
    if draw.flag():
        return Op.CONV_2D, [x, *weights_and_bias(draw, x, (4, size, size, depth)), *geometry, draw.activation()], None
    weights = weights_and_bias(draw, x, (1, size, size, depth), channel_dim=3)
    return Op.DEPTHWISE_CONV_2D, [x, *weights, *geometry, int_scalar(1), draw.activation()], None


def pool(draw, x, earlier):
    op = draw.choice([Op.MAX_POOL_2D, Op.AVERAGE_POOL_2D])
    return op, [x, *padding(draw, 3, 3), *strides(draw), *int_scalars(3, 3), draw.activation()], x


def pad(draw, x, earlier):
    return Op.PAD, [x, int_tensor([[0, 0], [1, draw.flag()], [draw.flag(), 1], [0, draw.random() < 0.2]])], x


def arithmetic(draw, x, earlier):
    shape = draw.choice([(1,), x.shape[3:], (x.shape[2], 1), x.shape])
    other = draw.choice(earlier) if draw.flag() else draw.tensor(shape, low=-1.5, high=1.5, fixed=1)
    op = draw.choice([Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM])
    return op, [*draw.sample([x, other], 2), *[draw.activation()] * (op < Op.MAXIMUM)], None


def activation(draw, x, earlier):
    if draw.random() < 0.3:
        return Op.PRELU, [x, draw.tensor(draw.choice([(1,), x.shape[3:]]), low=-1, high=1, fixed=1)], None
    return draw.choice([Op.RELU, Op.RELU1, Op.RELU6, Op.ABS]), [x], x


def movement(draw, x, earlier):
    return draw.choice(
        [
            (Op.TRANSPOSE, [x, int_tensor([0, *draw.sample([1, 2, 3], 3)])], x),
            (Op.RESHAPE, [x, int_tensor([1, *draw.sample(x.shape[1:], 3)])], x),
            (Op.CONCATENATION, [x, draw.choice(earlier), int_scalar(draw.randint(1, 3))], x),
            (Op.CONCATENATION, [draw.choice(earlier), x, int_scalar(1)], x),
            (Op.RESIZE_NEAREST_NEIGHBOR, [x, *int_scalars(2 * x.shape[2], 2 * x.shape[1]), bool_scalar(False)], x),
            (Op.SLICE, [x, int_tensor([0, draw.flag(), 0, draw.flag()]), int_tensor([-1] * 4)], x),
            (Op.MEAN, [x, int_tensor(draw.choice([[1, 2], [3], [1]])), int_scalar(1)], x),
            (Op.RESIZE_BILINEAR, [x, *int_scalars(2 * x.shape[2], 2 * x.shape[1])], x),
        ]
    )


def float_only(draw, x, earlier):
    """Layers that would magnify a quantized step of difference."""
    depth, axis = x.shape[3], draw.randint(1, 3)
    return draw.choice(
        [
            (draw.choice([Op.LOGISTIC, Op.TANH, Op.HARD_SWISH, Op.NEG]), [x], x),
            (Op.SOFTMAX, [x, draw.float_scalar(1), int_scalar(axis)], x),
            (Op.L2_NORMALIZATION, [x, int_scalar(axis)], x),
            (draw.choice([Op.REDUCE_MAX, Op.REDUCE_SUM]), [x, int_tensor([axis]), bool_scalar(True)], x),
            (draw.choice([Op.DEPTH_TO_SPACE, Op.SPACE_TO_DEPTH]), [x, int_scalar(2)], x),
            (Op.BATCH_MATMUL, [x, draw.tensor((4, depth), low=-1, high=1, fixed=1), *map(bool_scalar, (0, 1))], x),
            (Op.MIRROR_PAD, [x, int_tensor([[0, 0], [1, 0], [1, 1], [0, 0]]), int_scalar(1)], x),
            (Op.SQUARED_DIFFERENCE, [x, draw.choice(earlier)], x),
            (
                Op.TRANSPOSE_CONV_2D,
                [x, *weights_and_bias(draw, x, (4, 2, 2, depth)), *int_scalars(0, 1, 0, 0, 2, 2, 0), bool_scalar(0)],
                x,
            ),
        ]
    )


def network(backend, data_type, number):
    draw = Draw()
    draw.start(Op.CONV_2D, data_type, number)
    tensors, operations = [draw.tensor((1, 6, 6, draw.choice([3, 4, 6])))], []
    layers = [convolution, convolution, pool, pad, arithmetic, arithmetic, activation, movement, movement]
    layers += [float_only] * 2 if data_type is F32 else []
    while len(operations) < 6:
        layer = draw.choice(layers)
        op, inputs, like = layer(draw, draw.choice(tensors[-2:] + tensors[-1:] * 3), tensors)
        try:
            operation = make_operation(op, inputs, [result_like(like) if like else draw.result()])
        except InvalidOperation:
            continue
        if 0 < math.prod(operation.outputs[0].shape) < 5000 and not find_refusals(Model((operation,), (), ()), backend):
            operations.append(operation)
            tensors.append(operation.outputs[0])
    inputs = tuple(dict.fromkeys(x for op in operations for x in op.inputs if x in draw.inputs))
    read = {x for op in operations for x in op.inputs}
    outputs = tuple(x for x in tensors[1:] if x not in read or draw.random() < 0.1)
    return Model(tuple(operations), inputs, outputs), [draw.inputs[x] for x in inputs]


def check_network(backend, data_type, number):
    assert_right(backend, *network(backend, data_type, number))


def assert_right(backend, model, inputs):
    expected = JUDGE.compile(model, Context()).evaluate(inputs)
    outputs = [np.zeros_like(array) for array in expected]
    backend.compile(model, Context())(inputs, outputs)
    names = " ".join(op.type.name for op in model.operations)
    for actual, wanted in zip(outputs, expected):
        # A step of difference grows a little with each layer after it.
        np.testing.assert_allclose(
            actual * 1.0, wanted * 1.0, 1e-5, 1e-4 if actual.dtype.kind == "f" else 8, err_msg=names
        )


@pytest.mark.parametrize("data_type", [F32, U8, I8], ids=lambda data_type: data_type.name)
@pytest.mark.parametrize("extra", EXTRAS)
def test_random_networks(extra, data_type):
    backend = extra_backend(extra)
    for number in range(40 if extra == "onnxruntime" else 8):
        check_network(backend, data_type, number)


def convolved(add, draw, x, size=3, stride=1, pad=0):
    weights = [draw.tensor(shape, low=-1, high=1, fixed=1) for shape in ((8, size, size, x.shape[3]), (8,))]
    return add(Op.CONV_2D, x, *weights, *int_scalars(*[pad] * 4, stride, stride, 0))


def concatenated_and_convolved(add, draw, x):
    shared = add(Op.ABS, x)
    return add(Op.CONCATENATION, add(Op.NEG, x), shared, int_scalar(1)), convolved(add, draw, shared)


def packed_and_convolved(add, draw, x):
    shared = add(Op.ABS, x)
    return add(Op.PACK, int_scalar(0), add(Op.NEG, x), shared), convolved(add, draw, shared)


def reshaped_for_output_and_convolved(add, draw, x):
    shared = add(Op.ABS, x)
    return add(Op.RESHAPE, shared, int_tensor([1, -1])), convolved(add, draw, shared)


def strided_pointwise_after_pad(add, draw, x):
    padded = add(Op.PAD, convolved(add, draw, x), int_tensor([[0, 0], [1, 1], [1, 0], [0, 0]]))
    return (convolved(add, draw, padded, size=1, stride=2),)


def strided_pointwise_with_padding(add, draw, x):
    return (convolved(add, draw, convolved(add, draw, x), size=1, stride=2, pad=1),)


def negative_values_padded_and_pooled(add, draw, x):
    padded = add(Op.PAD, add(Op.NEG, add(Op.ABS, x)), int_tensor([[0, 0], [1, 1], [1, 1], [0, 0]]))
    return (add(Op.MAX_POOL_2D, padded, *int_scalars(2, 1, 1, 3, 3, 0)),)


def averaged_and_divided(add, draw, x):
    mean = add(Op.MEAN, add(Op.ABS, x), int_tensor([3]), int_scalar(1))
    return (add(Op.DIV, mean, constant(F32, [41]), int_scalar(0)),)


def divided_by_an_average(add, draw, x):
    mean = add(Op.MEAN, add(Op.ABS, x), int_tensor([3]), int_scalar(1))
    return (add(Op.MUL, x, add(Op.DIV, constant(F32, [1]), add(Op.SQRT, mean), int_scalar(0)), int_scalar(0)),)


def convolved_and_divided(add, draw, x):
    return (
        add(Op.DIV, add(Op.NEG, convolved(add, draw, x)), convolved(add, draw, add(Op.ABS, x), size=6), int_scalar(0)),
    )


def transposed_and_resized(add, draw, x):
    return (add(Op.RESIZE_BILINEAR, add(Op.TRANSPOSE, x, int_tensor([0, 3, 1, 2])), *int_scalars(9, 11)),)


@pytest.mark.parametrize(
    "pattern",
    [
        concatenated_and_convolved,
        packed_and_convolved,
        reshaped_for_output_and_convolved,
        strided_pointwise_after_pad,
        strided_pointwise_with_padding,
        negative_values_padded_and_pooled,
        averaged_and_divided,
        divided_by_an_average,
        convolved_and_divided,
        transposed_and_resized,
    ],
)
@pytest.mark.parametrize("extra", EXTRAS)
def test_patterns_that_tempt_an_optimizer(extra, pattern):
    draw, operations = Draw(), []
    draw.start(Op.CONV_2D, F32, 0)

    def add(op, *inputs):
        operations.append(make_operation(op, inputs, [draw.result()]))
        return operations[-1].outputs[0]

    x = draw.tensor((1, 6, 6, 8))
    outputs = pattern(add, draw, x)
    assert_right(extra_backend(extra), Model(tuple(operations), (x,), outputs), [draw.inputs[x]])

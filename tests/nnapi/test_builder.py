import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.nnapi import ModelBuilder, NnapiError, Op, ResultCode
from nnpydelegate.nnapi import OperandType as Type
from nnpydelegate_backends.reference import ReferenceBackend


@contextmanager
def fails(match, code=ResultCode.BAD_DATA):
    with pytest.raises(NnapiError, match=match) as caught:
        yield
    assert caught.value.code is code


def tensors(count, dimensions=(2,), **arguments):
    builder = ModelBuilder(**arguments)
    for _ in range(count):
        builder.add_operand(Type.TENSOR_FLOAT32, dimensions)
    return builder


def finish(builder, inputs, outputs):
    builder.identify_inputs_and_outputs(inputs, outputs)
    builder.finish()
    return builder


def relu_then_neg(dimensions=(2,)):
    builder = tensors(3, dimensions)
    builder.add_operation(Op.NEG, [1], [2])
    builder.add_operation(Op.RELU, [0], [1])
    return finish(builder, [0], [2])


def test_operations_run_in_dependency_order_and_again():
    compilation = relu_then_neg().compile("reference")
    assert compilation.execute([[-1, 2]])[0].tolist() == [0, -2]
    assert compilation.execute([[3, -4]])[0].tolist() == [-3, 0]


@pytest.mark.parametrize(("dimensions", "shape"), [((0, 2), (3, 2)), ((), (1, 2, 3))])
def test_unknown_dimensions_come_from_the_inputs(dimensions, shape):
    assert relu_then_neg(dimensions).compile().execute([np.ones(shape)])[0].shape == shape


def test_results_go_into_the_buffers_given():
    compilation, buffer = relu_then_neg().compile(), np.full(3, 9, np.float32)
    assert compilation.execute([[1, 2]], [buffer])[0].shape == (2,)
    assert buffer.tolist() == [-1, -2, 9]
    with fails(r"shape \[2\], but its buffer holds 1", ResultCode.OUTPUT_INSUFFICIENT_SIZE):
        compilation.execute([[1, 2]], [buffer[:1]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "takes 1 inputs"), ([[1, 2, 3]], r"needs shape \[2\]"), ([["a", "b"]], "needs numbers"), ([None], "numbers")],
)
def test_bad_inputs_are_refused(inputs, message):
    with fails(message):
        relu_then_neg().compile().execute(inputs)


def test_support_is_reported_in_the_order_added():
    old = ReferenceBackend()
    old.feature_level = 27
    assert relu_then_neg().supported_operations(old) == [False, True]
    with fails("reference declines NEG .*needs level 29"):
        relu_then_neg().compile(old)
    with pytest.raises(nd.UsageError, match="nowhere"):
        relu_then_neg().compile("nowhere")


def test_the_lifecycle_is_enforced():
    with fails("not finished", ResultCode.BAD_STATE):
        tensors(1).compile()
    builder = relu_then_neg()
    for change in (builder.finish, lambda: builder.add_operand(Type.INT32), lambda: builder.set_operand_value(1, None)):
        with fails("cannot change", ResultCode.BAD_STATE):
            change()
    empty = tensors(1)
    with fails("no operations"):
        empty.finish()
    with fails("invalid", ResultCode.BAD_STATE):
        empty.compile()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda builder: builder.add_operand(Type.INT32, [1]), "is a scalar"),
        (lambda builder: builder.add_operand(Type.TENSOR_FLOAT32, [1], scale=1), "cannot have scale"),
        (lambda builder: builder.add_operand(Type.TENSOR_QUANT8_ASYMM, [1]), "scale above 0"),
        (lambda builder: builder.add_operand(Type.TENSOR_QUANT8_ASYMM, [1], 1, 256), "from 0 to 255"),
        (lambda builder: builder.add_operand(Type.TENSOR_QUANT8_SYMM_PER_CHANNEL, [2], channel_scales=[1]), "each"),
        (lambda builder: builder.add_operand(99), "unknown operand type"),
        (lambda builder: builder.set_operand_value(0, [1, 2, 3]), "needs shape"),
        (lambda builder: builder.add_constant(Type.TENSOR_QUANT8_ASYMM, [300], 1), "cannot hold"),
        (lambda builder: builder.add_operation(106, [0], [1]), "unknown operation"),
        (lambda builder: builder.add_operation(Op.RELU, [-1], [1]), "no operand -1"),
        (lambda builder: builder.add_operation(Op.ADD, [0, 0], [1]), "takes 3 inputs"),
        (lambda builder: builder.add_operation(Op.ADD, [0, 0, 0], [1]), "takes INT32 as input"),
        (lambda builder: builder.identify_inputs_and_outputs([0], [0]), "listed twice"),
        (lambda builder: builder.identify_inputs_and_outputs([builder.add_constant(Type.INT32, 1)], [1]), "constant"),
    ],
)
def test_a_bad_call_fails_at_once_and_loses_nothing(change, message):
    builder = tensors(2)
    with fails(message):
        change(builder)
    builder.add_operation(Op.NEG, [0], [1])
    assert finish(builder, [0], [1]).compile().execute([[1, 2]])[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(1, 2), (2, 1)], "cycle"),
        ([(0, 2), (0, 2)], "written twice"),
        ([(1, 2)], "nothing writes operand 1"),
        ([(0, 1)], "nothing writes operand 2"),
        ([(0, 2), (2, 0)], "is an input"),
    ],
)
def test_finish_checks_the_graph(edges, message):
    builder = tensors(3)
    for source, target in edges:
        builder.add_operation(Op.NEG, [source], [target])
    with fails(message):
        finish(builder, [0], [2])


def test_trailing_defaults_do_not_raise_the_level():
    def softmax(axis):
        builder = tensors(2, (2, 2), feature_level=27)
        settings = [builder.add_constant(Type.FLOAT32, 1), builder.add_constant(Type.INT32, axis)]
        builder.add_operation(Op.SOFTMAX, [0, *settings], [1])
        return finish(builder, [0], [1]).model

    assert len(softmax(-1).operations[0].inputs) == 2
    with fails("needs level 29"):
        softmax(0)


def test_a_constant_is_copied():
    builder, value = tensors(2), np.array([1, 5], np.float32)
    builder.add_operation(Op.MINIMUM, [0, builder.add_constant(Type.TENSOR_FLOAT32, value)], [1])
    value[:] = 0
    assert finish(builder, [0], [1]).compile().execute([[3, 3]])[0].tolist() == [1, 3]


def test_threads_that_execute_one_compilation_get_their_own_results():
    class WithScratch(nd.Backend):
        name = "scratch"

        def check(self, op):
            pass

        def compile(self, model, context):
            scratch = np.empty(1, np.float32)

            def run(inputs, outputs):
                np.negative(inputs[0], out=scratch)
                time.sleep(0.001)  # another thread's turn
                outputs[0][...] = scratch

            return run

    builder = ModelBuilder()
    x, y = (builder.add_operand(Type.TENSOR_FLOAT32, [1]) for _ in range(2))
    builder.add_operation(Op.NEG, [x], [y])
    builder.identify_inputs_and_outputs([x], [y])
    builder.finish()
    compiled = builder.compile(WithScratch())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda value: compiled.execute([[value]])[0].item(), range(20))
    assert list(results) == [-value for value in range(20)]

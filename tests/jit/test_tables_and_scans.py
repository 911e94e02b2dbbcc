"""The int16 functions, TOPK_V2 and CUMSUM, which must give TFLite's very values."""

import numpy as np
import pytest

from nnpydelegate.testing import ModelBuilder
from support.jit_checks import HOST, UNLIKE_TARGETS, compared, normal
from support.jit_harness import backend_for

pytestmark = pytest.mark.one_runtime


def assert_equal(model, target, *inputs):
    for actual, expected in compared(model, backend_for(target, threads=2), list(inputs), reference=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("target", "scale"), [(HOST, 2**-12), ("neon-dot", 0.00071)])
def test_functions_of_every_int16(target, scale):
    b = ModelBuilder()
    x = b.input([1024, 64], "int16", scale)
    results = [b.op(op, [x], x.shape, scale=2**-15) for op in ("TANH", "LOGISTIC")]
    results.append(b.op("SOFTMAX", [x], x.shape, scale=2**-15, beta=1.0))
    values = np.random.default_rng(0).permutation(2**16).astype(np.int16).reshape(x.shape)
    assert_equal(b.build(results), target, values)


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
def test_the_largest_values_with_ties(target):
    b = ModelBuilder()
    inputs, results = [b.input([3, 200]), b.input([3, 200], "int8", 0.1)], []
    for x, count, values in zip(inputs, (7, 200), (b.tensor([3, 7]), b.tensor([3, 200], "int8", 0.1))):
        results += [values, b.tensor([3, count], "int32")]
        b.node("TOPK_V2", [x, count], results[-2:])
    values = normal(3, 200, scale=5).round()
    assert_equal(b.build(results), target, values, values.astype(np.int8))


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
def test_running_sums_add_in_order(target):
    b = ModelBuilder()
    x = b.input([3, 9, 21])
    forms = [(0, False, False), (1, True, True), (2, True, False), (2, False, True)]
    sums = [
        b.op("CUMSUM", [x, axis], x.shape, exclusive=exclusive, reverse=reverse) for axis, exclusive, reverse in forms
    ]
    assert_equal(b.build(sums), target, normal(3, 9, 21))


def test_an_empty_piece_of_a_concatenation():
    b = ModelBuilder()
    empty, x = b.input([0, 4]), b.input([3, 4])
    assert_equal(b.build(b.op("CONCATENATION", [empty, x, x], [6, 4])), HOST, normal(0, 4), normal(3, 4))

"""Float layers with 8-bit weights quantize their input exactly where, and as, a stock interpreter does."""

import numpy as np
import pytest

from nnpydelegate.testing import ModelBuilder
from support import jit_checks
from support.jit_checks import HOST, TARGETS, labels
from support.jit_harness import backend_for
from support.networks import Network
from support.runtime import distance, seeded_inputs

# Staying in float32, or quantizing in the other way, is 2e-3 or more off. A few inputs may round the other way.
TOLERANCE = 2e-4

pytestmark = pytest.mark.one_runtime


def weights(b, shape, per_channel=True):
    random = np.random.default_rng(len(shape))
    scales = random.uniform(0.002, 0.008, shape[0] if per_channel else 1)
    return b.constant(random.integers(-127, 128, shape).astype(np.int8), scales, 0, 0)


def uneven_inputs(judge):
    """Each image or row has a range of its own, mostly above zero."""
    random = np.random.default_rng(0)
    (shape,) = (tuple(detail["shape"]) for detail in judge.get_input_details())
    return [np.float32(random.uniform(-0.3, 1, shape).T * random.uniform(0.1, 4, shape[0])).T.copy()]


def compared(model, backend, inputs=uneven_inputs):
    return jit_checks.compared(model, backend, inputs)


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_rows(target, asymmetric):
    b = ModelBuilder()
    x, bias = b.input([50, 147]), np.linspace(-1, 1, 21, dtype=np.float32)
    options = {"asymmetric_quantize_inputs": asymmetric, "activation": 1}
    model = b.build(b.op("FULLY_CONNECTED", [x, weights(b, (21, 147), False), bias], [50, 21], **options))
    assert distance(*compared(model, backend_for(target))[0]) < TOLERANCE


@pytest.mark.parametrize("target", TARGETS)
def test_images(target):
    for seed, kind in enumerate(["convolution", "convolution", "pointwise"], 10 * list(TARGETS).index(target)):
        model = Network(seed, "float32", dynamic_range=True).build(1, [kind])
        assert distance(*compared(model, backend_for(target))[0]) < TOLERANCE, seed


@pytest.mark.parametrize("size", [1, 3])
def test_small_images_and_weights_with_one_scale(size):
    b = ModelBuilder()
    x, bias = b.input([8, 3, 3, 10]), np.zeros(7, np.float32)
    model = b.build(b.op("CONV_2D", [x, weights(b, (7, size, size, 10), False), bias], [8, 3, 3, 7]))
    assert distance(*compared(model, backend_for(HOST))[0]) < TOLERANCE


def test_grouped_and_transposed_convolutions():
    b = ModelBuilder()
    x, bias, shape = b.input([2, 5, 6, 12]), np.ones(8, np.float32), [2, 10, 12, 8]
    grouped = b.op("CONV_2D", [x, weights(b, (8, 3, 3, 6)), bias], [2, 5, 6, 8])
    operands = [shape, weights(b, (8, 3, 3, 12)), x, bias]
    transposed = b.op("TRANSPOSE_CONV", operands, shape, "float32", stride_h=2, stride_w=2)
    for pair in compared(b.build([grouped, transposed]), backend_for(HOST)):
        assert distance(*pair) < TOLERANCE


@pytest.mark.parametrize("value", [0, 1e-38, 1e-30, -3, 1e30])
def test_an_input_of_one_value(value):
    b = ModelBuilder()
    operands = [b.input([2, 40]), weights(b, (5, 40), False), np.ones(5, np.float32)]
    model = b.build(b.op("FULLY_CONNECTED", operands, [2, 5], asymmetric_quantize_inputs=True))
    assert distance(*compared(model, backend_for(HOST), lambda _: [np.full((2, 40), value, np.float32)])[0]) < 1e-6


def test_layers_on_one_input_quantize_it_once():
    b, backend = ModelBuilder(), backend_for(HOST)
    x = b.input([4, 64])
    model = b.build([b.op("FULLY_CONNECTED", [x, weights(b, (n, 64), False), None], [4, n]) for n in (8, 9, 10)])
    assert max(distance(*pair) for pair in compared(model, backend)) < TOLERANCE
    assert labels(backend) == ["Ranges", "Elementwise", *["Convolution"] * 3]


def test_weights_behind_a_dequantize_leave_the_input_in_float():
    b = ModelBuilder()
    floats = b.op("DEQUANTIZE", [weights(b, (8, 64), False)], [8, 64], "float32")
    model = b.build(b.op("FULLY_CONNECTED", [b.input([9, 64]), floats, None], [9, 8]))
    assert distance(*compared(model, backend_for(HOST))[0]) < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_networks_give_one_answer_under_every_schedule(seed):
    model = Network(seed, "float32", dynamic_range=True).build(7)
    plain = compared(model, backend_for(HOST), seeded_inputs)
    in_strips = compared(model, backend_for(HOST, l2_bytes=48 * 1024, threads=1 + seed % 4), seeded_inputs)
    for (first, expected), (second, _) in zip(plain, in_strips):
        assert distance(first, expected) < 3e-2
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("depth", [9, 5000])
def test_a_value_that_is_not_finite_shows_in_its_own_row_alone(depth):
    """Stock's result for such a row depends on where in it the value stands."""
    b, values = ModelBuilder(), jit_checks.normal(4, depth)
    values[0, 0], values[1, -1], values[2, 3] = np.nan, -np.nan, np.inf
    model = b.build(b.op("FULLY_CONNECTED", [b.input([4, depth]), weights(b, (16, depth)), None], [4, 16]))
    actual, expected = compared(model, backend_for(HOST), [values])[0]
    assert np.isnan(actual[:2]).all()
    assert not np.isfinite([actual[2], expected[2]]).any()
    assert distance(actual[3], expected[3]) < TOLERANCE

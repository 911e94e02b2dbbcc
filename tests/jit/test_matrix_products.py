"""Matrix products in every number format, at sizes that leave partial tiles, panels, chunks and blocks."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder
from nnpydelegate_backends.jit import JitBackend
from nnpydelegate_backends.jit.kernels.byte_matmul import ByteMatMulKernel
from nnpydelegate_backends.jit.target import TARGETS
from support.jit_checks import HOST, UNLIKE_TARGETS, compared, labels, normal
from support.jit_harness import Harness, backend_for
from support.runtime import distance

pytestmark = pytest.mark.one_runtime

SIZES = [(1, 288, 78), (59, 416, 94)]  # rows, depth, channels
# Between them, they have every format of 8-bit and 4-bit products.
EACH_FORMAT = list(dict.fromkeys([*UNLIKE_TARGETS, "avx512-vnni", "avx512", "avx2-vnni", "cortex-a72", "neoverse-v1"]))


def integers(most, *shape):
    return np.random.default_rng(shape).integers(-most, most + 1, shape).astype(np.int8)


def bell_shaped(*shape):
    """As trained weights are: few neighbours would saturate a sum of 16 bits, but some do, at either end."""
    values = np.clip(np.rint(normal(*shape, scale=35)), -127, 127).astype(np.int8)
    values[::7, -2:], values[1::7, :2] = 127, -127
    return values


def scales(*shape):
    """XNNPACK keeps the scales of blocks in bfloat16, so these are exact in that."""
    return np.random.default_rng(shape).integers(32, 128, shape) / 2**14


WEIGHTS = {
    "float32": lambda b, n, k: normal(n, k),
    "hybrid": lambda b, n, k: b.constant(integers(127, n, k), scales(n), 0, 0),
    "trained": lambda b, n, k: b.constant(bell_shaped(n, k), scales(n), 0, 0),
    "blocks": lambda b, n, k: b.int4_constant(integers(7, n, k) - (integers(1, n, k) > 0), scales(n, k // 32)),
    "rows of int4": lambda b, n, k: b.int4_constant(integers(7, n, k), scales(n)),
}


def layers(weights, sizes=SIZES):
    b = ModelBuilder()
    return b.build(
        [b.op("FULLY_CONNECTED", [b.input([m, k]), weights(b, n, k), normal(n)], [m, n]) for m, k, n in sizes]
    )


def in_small_caches(target):
    return backend_for(target, l2_bytes=64 * 1024, threads=2)


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("target", EACH_FORMAT)
def test_float_data(target, kind):
    backend = in_small_caches(target)
    for pair in compared(layers(WEIGHTS[kind]), backend):
        assert distance(*pair) < (1e-6 if kind == "float32" else 2e-4)  # a few inputs may round the other way
    assert labels(backend).count("MatMul") == len(SIZES)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_one_row_reads_panels_side_by_side(kind, threads):
    backend = backend_for("avx2", threads=threads)
    for pair in compared(layers(WEIGHTS[kind], [(1, 320, 215), (1, 1024, 1000)]), backend):
        assert distance(*pair) < (1e-6 if kind == "float32" else 2e-4)
    assert [step.streams(step.kinds[0]) for step in backend.rendered[-1].steps if step.label == "MatMul"] == [3, 3]


@pytest.mark.parametrize("target", EACH_FORMAT)
def test_quantized_data_and_a_depth_that_is_odd(target):
    b, backend, outputs = ModelBuilder(), in_small_caches(target), []
    for rows, depth, channels in [(2, 131, 31), (13, 1027, 78), (7, 136, 31)]:
        weights = b.constant(bell_shaped(channels, depth), scales(channels), 0, 0)
        bias = b.constant(integers(127, channels).astype(np.int32) * 50, scales(channels) * 0.1, 0, 0)
        x = b.input([rows, depth], "int8", 0.1, -20)
        outputs.append(b.op("FULLY_CONNECTED", [x, weights, bias], [rows, channels], scale=2.0, zero_point=3))
    for actual, expected in compared(b.build(outputs), backend):
        np.testing.assert_array_equal(actual, expected)
    assert labels(backend).count("MatMul") == 3


def summed_inputs(backend):
    return [step.x.dtype.name for step in backend.rendered[-1].steps if isinstance(step, ByteMatMulKernel)]


def rows_of_every_size(weights, zero_point):
    """From quiet to saturated. Some are copies of a channel's weights, which gives the largest sums for their size."""
    random, depth = np.random.default_rng(0), weights.shape[1]
    noise = [random.normal(0, spread, depth) for spread in np.geomspace(5, 300, 40)]
    spikes = [random.normal(0, 200, depth) * (random.random(depth) < share) for share in np.linspace(0, 0.2, 12)]
    aligned = [weights[at % 3] * factor for at, factor in enumerate(np.linspace(-1, 1, 60) ** 3 * 1.5)]
    rows = [*noise, *spikes, *aligned, *(np.full(depth, each) for each in (-255, -65, -64, 32, 33, 64, 65, 255, 0))]
    return np.clip(np.rint(rows) + zero_point, -128, 127).astype(np.int8)


@pytest.mark.parametrize(
    ("depth", "channels", "zero_point", "multiplied"),
    [
        (512, 128, 0, "int16"),
        (501, 150, 127, "int16"),
        (448, 160, -90, "int16"),
        (501, 70, -128, "uint8"),
        (448, 160, -100, "uint8"),
    ],
)
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_sums_of_16_bits_are_exact_for_inputs_of_any_size(target, depth, channels, zero_point, multiplied):
    b, backend, values = ModelBuilder(), in_small_caches(target), bell_shaped(channels, depth)
    values[0, :128], values[1, 64:256] = 127, -127
    rows = rows_of_every_size(values, zero_point)
    inputs, weights = [rows, rows[20:21]], b.constant(values, 0.01)
    outputs = [
        b.op(
            "FULLY_CONNECTED", [b.input(x.shape, "int8", 0.1, zero_point), weights, None], [len(x), channels], scale=3.0
        )
        for x in inputs
    ]
    for actual, expected in compared(b.build(outputs), backend, inputs):
        np.testing.assert_array_equal(actual, expected)
    assert summed_inputs(backend) == [multiplied] * 2


@pytest.mark.parametrize(("name", "options"), [("RELU", {}), ("GELU", {}), ("GELU", {"approximate": True})])
def test_a_dynamic_range_layer_multiplies_rectified_rows_as_unsigned_bytes(name, options):
    b, backend = ModelBuilder(), in_small_caches("avx2")
    rows = normal(40, 250) * np.geomspace(1e-2, 10, 40, dtype=np.float32)[:, None]  # GELU's quiet rows have both signs
    rectified = b.op(name, [b.input(rows.shape)], rows.shape, **options)
    model = b.build(b.op("FULLY_CONNECTED", [rectified, WEIGHTS["trained"](b, 70, 250), None], [40, 70]))
    ((actual, expected),) = compared(model, backend, [rows])
    assert np.median([distance(*pair) for pair in zip(actual, expected)]) < 1e-6
    assert max(distance(*pair) for pair in zip(actual, expected)) < 2e-3  # an input may round the other way
    assert summed_inputs(backend) == ["uint8"]


def test_a_dynamic_range_convolution_pads_rectified_patches_with_their_zero_point():
    b, backend, image = ModelBuilder(), in_small_caches("avx2"), normal(1, 7, 7, 128)
    weights = b.constant(bell_shaped(128, 9 * 128).reshape(128, 3, 3, 128), scales(128), 0, 0)
    rectified = b.op("GELU", [b.input(image.shape)], image.shape)
    model = b.build(b.op("CONV_2D", [rectified, weights, normal(128)], image.shape))
    assert distance(*compared(model, backend, [image])[0]) < 2e-4  # a few inputs may round the other way
    assert summed_inputs(backend) == ["uint8"]


@pytest.mark.parametrize("zero_point", [-128, -110])
def test_a_strided_convolution_multiplies_rectified_patches_as_unsigned_bytes(zero_point):
    b, backend, values = ModelBuilder(), in_small_caches("avx2"), bell_shaped(128, 9 * 128)
    image = rows_of_every_size(values[:, :128], zero_point).reshape(1, 11, 11, 128)
    operands = b.constant(values.reshape(128, 3, 3, 128), 0.01), b.constant(np.arange(128, dtype=np.int32), 1e-3)
    x = b.input(image.shape, "int8", 0.1, zero_point)
    model = b.build(b.op("CONV_2D", [x, *operands], [1, 6, 6, 128], scale=3.0, stride_h=2, stride_w=2))
    np.testing.assert_array_equal(*compared(model, backend, [image])[0])
    assert summed_inputs(backend) == ["uint8"]


@pytest.mark.parametrize("stored", ["float16", "int8"])
def test_weights_behind_a_dequantize_stay_narrow(stored):
    def weights(b, n, k):
        narrow = b.constant(normal(n, k).astype(np.float16)) if stored == "float16" else WEIGHTS["hybrid"](b, n, k)
        return b.op("DEQUANTIZE", [narrow], [n, k], "float32")

    backend = backend_for(HOST)
    for pair in compared(layers(weights, [(1, 512, 128), (20, 512, 128)]), backend, reference=True):
        assert distance(*pair) < 1e-6
    assert [step.weight_bytes for step in backend.rendered[-1].steps] == [512 * 128 * np.dtype(stored).itemsize] * 2


@pytest.mark.parametrize("target", dict.fromkeys([HOST, "avx2", "neon-bf16", "cortex-a76"]))
def test_allow_fp16_halves_the_weights(target):
    backend = backend_for(target)
    for pair in compared(layers(WEIGHTS["float32"], [(1, 513, 128), (20, 513, 128)]), backend, allow_fp16=True):
        multiplies = TARGETS[target].has_bfloat or TARGETS[target].has_halves
        assert 1e-5 < distance(*pair) < (4e-3 if multiplies else 4e-4)
    assert max(step.weight_bytes for step in backend.rendered[-1].steps) < 0.51 * 4 * 513 * 128


@pytest.mark.parametrize("target", ["avx512-bf16", "avx2-vnni"])
def test_code_is_made_for_targets_that_may_not_run_here(target):
    class Unloaded(Harness):
        def load(self, artifact, weights, model, threads):
            return JitBackend().compile(model, nd.Context())

    b, backend = ModelBuilder(), Unloaded(target)
    x = b.input([7, 512])
    outputs = [b.op("FULLY_CONNECTED", [x, weights(b, 128, 512), None], [7, 128]) for weights in WEIGHTS.values()]
    compared(b.build(outputs), backend, allow_fp16=True)
    assert labels(backend).count("MatMul") == len(WEIGHTS)


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
def test_two_tensors_with_broadcast_batches(target):
    b, outputs = ModelBuilder(), []
    for adj_x, adj_y in [(False, False), (True, True)]:
        x = b.input([2, 1, *[19, 37][:: -1 if adj_x else 1]])
        y = b.input([3, *[37, 70][:: -1 if adj_y else 1]])
        outputs.append(b.op("BATCH_MATMUL", [x, y], [2, 3, 19, 70], adj_x=adj_x, adj_y=adj_y))
    for pair in compared(b.build(outputs), in_small_caches(target)):
        assert distance(*pair) < 1e-6


@pytest.mark.parametrize("kind", ["hybrid", "blocks", "rows of int4"])
def test_an_embedding_table_is_decoded_a_row_at_a_time(kind):
    b, backend = ModelBuilder(), backend_for(HOST)
    model = b.build(b.op("EMBEDDING_LOOKUP", [b.input([3], "int32"), WEIGHTS[kind](b, 200, 96)], [3, 96], "float32"))
    np.testing.assert_allclose(*compared(model, backend, [np.int32([199, 0, 7])])[0], rtol=1e-6)
    assert len(backend.rendered[-1].artifact.constants) < 1.2 * 200 * 96


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_convolutions_with_many_weights_multiply_their_patches(dtype):
    b, backend, outputs = ModelBuilder(), backend_for(HOST, threads=2), []
    for image, filter_, out, options in [
        ([2, 5, 6], (3, 3, 128), [2, 3, 3], {"stride_h": 2, "stride_w": 2}),
        ([1, 1, 21], (1, 3, 384), [1, 1, 10], {"stride_w": 2, "padding": 1}),
    ]:
        x = b.input([*image, filter_[2]], dtype, *[0.1, 7] * (dtype == "int8"))
        operands = [normal(128, *filter_), normal(128)]
        if dtype == "int8":
            bias = integers(127, 128).astype(np.int32) * 99
            operands = [b.constant(integers(127, 128, *filter_), 0.001), b.constant(bias, 1e-4)]
        outputs.append(b.op("CONV_2D", [x, *operands], [*out, 128], scale=x.quantization and 0.5, **options))
    for pair in compared(b.build(outputs), backend):
        assert distance(*pair) < 1e-6
    assert labels(backend).count("MatMul") == 2

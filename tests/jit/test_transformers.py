"""Attention, key-value caches and the layers around them, written as converters write them."""

import numpy as np
import pytest

from nnpydelegate.testing import ModelBuilder
from support.jit_checks import HOST, UNLIKE_TARGETS, compared, labels, normal, raced
from support.jit_harness import backend_for
from support.runtime import distance

pytestmark = pytest.mark.one_runtime


def encoder_attention(b, mask_shape, length=75, heads=3, depth=20, selected=None):
    """The products see the batch and the heads as one axis."""

    def split(order, shape):
        x = b.op("RESHAPE", [b.input([2, length, heads * depth]), [2, length, heads, depth]], [2, length, heads, depth])
        return b.op(
            "RESHAPE", [b.op("TRANSPOSE", [x, order], [2, heads, *shape]), [2 * heads, *shape]], [2 * heads, *shape]
        )

    queries, keys = split([0, 2, 1, 3], [length, depth]), split([0, 2, 3, 1], [depth, length])
    values, flat, apart = split([0, 2, 1, 3], [length, depth]), [2 * heads, length, length], [2, heads, length, length]
    scores = b.op("MUL", [b.op("RESHAPE", [b.op("BATCH_MATMUL", [queries, keys], flat), apart], apart), [0.3]], apart)
    if selected:
        scores = b.op("SELECT_V2", [b.input(mask_shape, "bool"), *selected(scores)], apart, "float32")
    elif mask_shape:
        scores = b.op("ADD", [scores, b.input(mask_shape)], apart)
    weights = b.op("RESHAPE", [b.op("SOFTMAX", [scores], apart, beta=1.0), flat], flat)
    return b.op("BATCH_MATMUL", [weights, values], values.shape)


def attention_of(target, mask, threads=1):
    b, backend = ModelBuilder(), backend_for(target, threads=threads)
    model = b.build(encoder_attention(b, None if mask is None else mask.shape))
    inputs = [normal(2, 75, 60, seed=seed) for seed in range(3)] + ([] if mask is None else [np.float32(mask)])
    (pair,) = compared(model, backend, inputs)
    assert "Attention" in labels(backend)
    assert not {"MatMul", "Softmax"} & set(labels(backend))
    return pair


def window(hidden):
    queries, keys = np.ogrid[:75, :75]
    return np.where((keys <= queries) & (keys > queries - 30), 0, hidden)[None, None]


MASKS = {
    "none": None,
    "padding": np.where(np.arange(75) < np.reshape([40, 75], (2, 1, 1, 1)), 0, -np.inf),
    "window": window(-1e9),
    "a bias for each head": normal(1, 3, 75, 75, scale=3),
    "too shallow to hide": window(-2.0),
}


@pytest.mark.parametrize("mask", MASKS)
def test_masks(mask):
    assert distance(*attention_of(HOST, MASKS[mask], threads=3)) < 1e-6


@pytest.mark.parametrize("scale", [1, 200])  # with the larger, most scores are below -1e4
@pytest.mark.parametrize(("hidden", "marks_hidden"), [(-1e4, False), (-np.inf, True), (-2.0, False), (3.0, True)])
def test_a_mask_of_booleans_hides_keys_too(hidden, marks_hidden, scale):
    b, backend, mask = ModelBuilder(), backend_for(HOST), window(1) == marks_hidden
    mask[..., 70, :] = marks_hidden
    sides = encoder_attention(b, mask.shape, selected=lambda scores: [scores, [hidden]][:: -1 if marks_hidden else 1])
    inputs = [np.rint(normal(2, 75, 60, seed=seed, scale=scale)) for seed in range(3)]
    inputs[0], inputs[1] = (inputs[0], inputs[1]) if scale == 1 else (abs(inputs[0]), -abs(inputs[1]))
    np.testing.assert_allclose(*compared(b.build(sides), backend, [*inputs, mask])[0], atol=1e-5 * scale)
    (attention,) = (step for step in backend.rendered[-1].steps if step.label == "Attention")
    assert bool(attention.visible) == (hidden < 0)


@pytest.mark.parametrize("target", UNLIKE_TARGETS)
def test_a_query_that_sees_no_key_is_as_on_stock(target):
    mask = window(-np.inf)
    mask[..., 5, :], mask[..., 70, :], mask[..., 20, 60] = -np.inf, np.finfo(np.float32).min, np.nan
    actual, expected = attention_of(target, mask)
    assert np.isnan(expected[:, 5]).all()
    np.testing.assert_allclose(actual[:, np.arange(75) != 20], expected[:, np.arange(75) != 20], atol=3e-6)
    assert np.isnan(actual[:, 20]).all()


def projected_attention(length, mask_shape):
    b, weights = ModelBuilder(), np.rint(normal(60, 60, scale=30)).clip(-127, 127)
    heads = b.op("RESHAPE", [encoder_attention(b, mask_shape, length), [2, 3, length, 20]], [2, 3, length, 20])
    rows = b.op("RESHAPE", [b.op("TRANSPOSE", [heads, [0, 2, 1, 3]], [2, length, 3, 20]), [-1, 60]], [2 * length, 60])
    weights = b.constant(weights.astype(np.int8), np.full(60, 1 / 128), 0, 0)
    return b.build(b.op("FULLY_CONNECTED", [rows, weights, None], rows.shape))


def test_masked_attention_before_a_dynamic_range_layer_keeps_a_nan_to_the_queries_that_meet_it():
    inputs, mask = [normal(2, 200, 60, seed=seed) for seed in range(3)], np.zeros((2, 1, 200, 200), np.float32)
    inputs[0][0, 3, 7], mask[0, 0, 5, 199], mask[1, 0, 9] = np.nan, np.nan, -np.inf
    ((actual, _),) = compared(projected_attention(200, mask.shape), backend_for("avx2"), [*inputs, mask])
    assert list(np.flatnonzero(np.isnan(actual).any(axis=1))) == [3, 5, 209]


def test_what_a_mask_hides_does_not_coarsen_the_other_values():
    inputs, mask = [normal(2, 200, 60, seed=seed) for seed in range(3)], np.zeros((2, 1, 1, 200), np.float32)
    inputs[2][:, 150:], mask[..., 150:] = 1e6, -np.inf
    (pair,) = compared(projected_attention(200, mask.shape), backend_for("avx2"), [*inputs, mask])
    assert distance(*pair) < 2e-4


def decoder_layer(b, x, position, mask, heads=4, groups=2, depth=16, cached=200):
    """RMS normalization, rotary embeddings, grouped heads with a cache, and a gated SiLU."""
    length, width = x.shape

    def dense(x, units, seed):
        return b.op("FULLY_CONNECTED", [x, normal(units, x.shape[1], seed=seed, scale=0.1), None], [length, units])

    def by_head(x, count):
        apart = b.op("RESHAPE", [x, [length, count, depth]], [length, count, depth])
        return b.op("TRANSPOSE", [apart, [1, 0, 2]], [count, length, depth])

    def rotated(x):
        half = [*x.shape[:2], depth // 2]
        low, high = (b.op("SLICE", [x, [0, 0, start], half], half) for start in (0, depth // 2))
        turned = b.op("CONCATENATION", [b.op("NEG", [high], half), low], x.shape, axis=2)
        terms = [
            b.op("MUL", [each, b.op(op, [angles], angles.shape)], x.shape) for each, op in ((x, "COS"), (turned, "SIN"))
        ]
        return b.op("ADD", terms, x.shape)

    def updated(new, axis):
        shape, zero = [groups, *[cached, depth][:: 1 if axis == 1 else -1]], b.constant([0])
        starts = b.op("CONCATENATION", [position if at == axis else zero for at in range(3)], [3])
        return b.op("DYNAMIC_UPDATE_SLICE", [b.input(shape), new, starts], shape)

    times = b.op(
        "ADD", [b.op("CAST", [position], [1], "float32"), np.arange(length, dtype=np.float32)[:, None]], [length, 1]
    )
    angles = b.op("MUL", [times, np.tile(np.geomspace(1, 1e-3, depth // 2, dtype=np.float32), 2)], [length, depth])
    mean = b.op("MEAN", [b.op("POW", [x, [2.0]], x.shape), [1]], [length, 1], keep_dims=True)
    normed = b.op("MUL", [x, b.op("RSQRT", [b.op("ADD", [mean, [1e-5]], mean.shape)], mean.shape)], x.shape)
    keys = updated(rotated(by_head(dense(normed, groups * depth, 1), groups)), axis=1)
    values = by_head(dense(normed, groups * depth, 2), groups)
    values = updated(b.op("TRANSPOSE", [values, [0, 2, 1]], [groups, depth, length]), axis=2)
    rows = heads // groups * length
    queries = b.op(
        "RESHAPE",
        [rotated(by_head(dense(normed, heads * depth, 3), heads)), [groups, rows, depth]],
        [groups, rows, depth],
    )
    scores = b.op("BATCH_MATMUL", [queries, keys], [groups, rows, cached], adj_y=True)
    scores = b.op("ADD", [scores, mask], scores.shape)
    mixed = b.op("BATCH_MATMUL", [b.op("SOFTMAX", [scores], scores.shape, beta=1.0), values], queries.shape, adj_y=True)
    mixed = b.op(
        "TRANSPOSE",
        [b.op("RESHAPE", [mixed, [heads, length, depth]], [heads, length, depth]), [1, 0, 2]],
        [length, heads, depth],
    )
    x = b.op(
        "ADD", [x, dense(b.op("RESHAPE", [mixed, [length, heads * depth]], [length, heads * depth]), width, 4)], x.shape
    )
    gate = dense(x, 160, 5)
    gated = b.op(
        "MUL", [b.op("MUL", [gate, b.op("LOGISTIC", [gate], gate.shape)], gate.shape), dense(x, 160, 6)], gate.shape
    )
    return b.op("ADD", [x, dense(gated, width, 7)], x.shape), keys, values


@pytest.mark.parametrize(("target", "length", "start"), [(HOST, 1, 150), ("avx2", 21, 0), ("neon-dot", 3, 500)])
def test_a_language_model(target, length, start):
    b, backend, caches = ModelBuilder(), backend_for(target, threads=2), []
    x, position, mask = b.input([length, 128]), b.input([1], "int32"), b.input([length, 200])
    mask = b.op("CONCATENATION", [mask, mask], [2 * length, 200])
    for _ in range(2):
        x, *new = decoder_layer(b, x, position, mask)
        caches += new
    hides = np.float32(np.where(np.arange(200) <= start + np.arange(length)[:, None], 0, -1e30))
    inputs = [normal(length, 128), np.int32([start]), hides, *(normal(*cache.shape) for cache in caches)]
    for pair in compared(b.build([x, *caches]), backend, inputs):
        assert distance(*pair) < 1e-5
    assert (labels(backend).count("Attention"), labels(backend).count("Update")) == (2, 4)


def test_repeated_layers_share_their_code():
    def code_bytes(count):
        b, backend = ModelBuilder(), backend_for(HOST)
        x = b.input([8, 128])
        for seed in range(count):
            x = b.op(
                "GELU",
                [b.op("FULLY_CONNECTED", [x, normal(128, 128, seed=seed, scale=0.1), normal(128, seed=seed)], x.shape)],
                x.shape,
            )
        assert distance(*compared(b.build(x), backend)[0]) < 1e-5
        return len(backend.rendered[-1].artifact.kernels)

    assert code_bytes(12) == code_bytes(3)


def test_a_mask_hides_no_key_where_an_earlier_mask_makes_up_for_it():
    """Padding on the left: the first queries see only padded keys, so keys after them count as much."""
    b, backend, shape = ModelBuilder(), backend_for(HOST), [1, 150, 150]
    queries, keys = np.ogrid[:150, :150]
    masks = [np.float32(np.where(hides, -1e9, 0)) for hides in (keys < 100, keys > queries)]
    scores = b.op("BATCH_MATMUL", [b.input([1, 150, 8]), b.input([1, 8, 150])], shape)
    for mask in masks:
        scores = b.op("ADD", [scores, mask], shape)
    mixed = b.op("BATCH_MATMUL", [b.op("SOFTMAX", [scores], shape, beta=1.0), b.input([1, 150, 8])], [1, 150, 8])
    assert distance(*compared(b.build(mixed), backend)[0]) < 1e-6
    assert "Attention" in labels(backend)


def test_no_two_threads_update_the_same_rows():
    b, backend, shape = ModelBuilder(), backend_for(HOST, threads=2), [1, 96, 96, 32]
    x = b.op("DYNAMIC_UPDATE_SLICE", [b.input(shape), b.input([1, 96, 8, 32]), b.input([4], "int32")], shape)
    y = b.op("DEPTHWISE_CONV_2D", [x, normal(1, 3, 3, 32), normal(32)], shape, depth_multiplier=1)
    for pair in compared(b.build([x, y]), backend):
        assert distance(*pair) < 1e-6
    assert not raced(backend, "Update")


def test_steps_that_print_alike_but_share_their_operands_differently():
    b, backend, outputs = ModelBuilder(), backend_for(HOST), []
    for shares_first in (True, False):
        shared = b.constant([2.0])
        first, second = [shared] * 2, [b.constant([2.0]), b.constant([2.0])]
        first, second = (first, second) if shares_first else (second, first)
        x = b.input([40])
        for operand in (*first, b.input([40]), *second):
            x = b.op("SUB", [x, operand], [40])
        outputs.append(x)
    for pair in compared(b.build(outputs), backend):
        assert distance(*pair) < 1e-6
    assert labels(backend) == ["Elementwise"] * 2

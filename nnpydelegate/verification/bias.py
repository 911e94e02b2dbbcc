"""Finding an error that stays within a quantized step, but always goes one way."""

from collections.abc import Iterator

import numpy as np

from nnpydelegate.backend.rounding import describe_bias
from nnpydelegate.base.errors import Error
from nnpydelegate.nnapi import Array
from nnpydelegate.tflite.graph import Tensor
from nnpydelegate.verification import floating, tolerance
from nnpydelegate.verification.excerpt import Compiled, Excerpt, Values

_BIAS_SAMPLES = 1024  # a smaller result is run on more inputs, so that a systematic error can be told from chance
_MOST_BIAS_TRIALS = 32
FUSED_SHARE = 0.25  # fused nodes are exact where they would have rounded, which may lean a little


def find_bias(excerpt: Excerpt, compiled: Compiled, feed: Values, actual: Values, expected: Values) -> str | None:
    if not all(map(tolerance.rounds_once, excerpt.nodes)):
        return None
    for tensor in excerpt.outputs:
        if not floating.is_quantized(tensor) or np.array_equal(actual[tensor], expected[tensor]):
            continue
        try:
            samples = [(actual[tensor], expected[tensor], excerpt.in_float(feed)[tensor])]
            for other in _random_feeds(feed, min(_BIAS_SAMPLES // actual[tensor].size, _MOST_BIAS_TRIALS)):
                theirs, reals = excerpt.on_cpu(other, reference=True), excerpt.in_float(other)
                samples.append((compiled(other)[tensor], theirs[tensor], reals[tensor]))
        except Error:
            continue  # the op has no float form, or refuses random values
        if bias := _describe_bias(tensor, *map(np.stack, zip(*samples))):
            return bias
    return None


def _random_feeds(feed: Values, count: int) -> Iterator[Values]:
    """The quantized inputs take values from their whole range."""
    random = np.random.default_rng(0)
    limits = {tensor: np.iinfo(value.dtype) for tensor, value in feed.items() if floating.is_quantized(tensor)}
    for _ in range(count if limits else 0):
        yield feed | {
            tensor: random.integers(own.min, own.max, feed[tensor].shape, own.dtype, endpoint=True)
            for tensor, own in limits.items()
            if own.bits <= 16
        }


def find_fused_bias(excerpt: Excerpt, feed: Values, tensor: Tensor, fused: Array, one_at_a_time: Array) -> str | None:
    try:
        return _describe_bias(tensor, fused, one_at_a_time, excerpt.in_float(feed)[tensor], share=FUSED_SHARE)
    except Error:
        return None


def _describe_bias(tensor: Tensor, actual: Array, reference: Array, reals: Array, **limit: float) -> str | None:
    assert tensor.quantization
    zero_point = int(tensor.quantization.zero_points[0])
    return describe_bias(
        actual, reference, reals.astype(float) / floating.step(tensor) + zero_point, zero_point, **limit
    )

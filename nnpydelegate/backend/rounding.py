"""Telling a systematic error in quantized results from honest rounding, though both stay within one step."""

import numpy as np

from nnpydelegate.nnapi import Array

_FAR = 0.6  # steps from the exact value: more than rounding to nearest gives, with room for a short multiplier
_SHARE = 0.1  # of the values. Rounding down puts 40% of them that far off
_DEVIATIONS = 3
_TIE = 1e-3
_FEWEST_TIES = 8


def describe_bias(actual: Array, reference: Array, exact: Array, zero_point: int, share: float = _SHARE) -> str | None:
    """How the results lean, if they do. `exact` is unrounded, in the same steps as the others.

    A value counts only if it is neither TFLite's nor the nearest, so each honest way to round passes. Errors that go
    both ways alike are noise, and pass too.
    """
    limits = np.iinfo(actual.dtype)
    telling = (exact > limits.min) & (exact < limits.max)
    # A flat region repeats one value, which is no more evidence than that value once.
    exact, first = np.unique(exact[telling], return_index=True)
    actual, reference = (values[telling][first].astype(np.float64) for values in (actual, reference))
    errors = np.where((actual != reference) & (np.abs(actual - exact) > _FAR), np.sign(actual - exact), 0)
    threshold = share * exact.size + _DEVIATIONS * np.sqrt(np.count_nonzero(errors))
    leanings = [
        (errors.sum(), "too high", "too low"),
        (errors @ np.sign(exact - zero_point), "too far from the zero point", "too near the zero point"),
        (errors @ np.sign(exact), "too far from 0", "too near 0"),
    ]
    lean, outward, inward = max(leanings, key=lambda leaning: abs(leaning[0]))
    if abs(lean) > threshold:
        direction = outward if lean > 0 else inward
        return f"{abs(lean) / exact.size:.0%} of its values are {direction}, so it does not round to nearest"
    if _floors_every_half(actual, reference, exact, zero_point):
        return "it rounds every half down, so it does not round to nearest"
    return None


def _floors_every_half(actual: Array, reference: Array, exact: Array, zero_point: int) -> bool:
    """Where scales differ by a factor of two, halves are all the evidence. No rule for ties takes them all down."""
    fractions = np.abs(exact - np.rint(exact))
    halves = fractions > 0.5 - _TIE
    on_both_sides = min(np.sum(halves & (exact > zero_point)), np.sum(halves & (exact < zero_point))) >= _FEWEST_TIES
    all_down = np.all(actual[halves] < exact[halves]) and np.any(actual[halves] != reference[halves])
    return bool(on_both_sides and all_down and np.all(halves | (fractions < _TIE)))

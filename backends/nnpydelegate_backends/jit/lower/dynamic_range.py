"""Layers with 8-bit weights and float data, which quantize their input as they run, as TFLite's do."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from nnpydelegate.nnapi import Array, Shape
from nnpydelegate_backends.jit.ir.expr import Expr, Load, Result, saturate
from nnpydelegate_backends.jit.ir.steps import Convolution, Ranges
from nnpydelegate_backends.jit.ir.units import LARGEST_UNIT, split_into_units
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.ir.window import Window
from nnpydelegate_backends.jit.lower.movement import borders
from nnpydelegate_backends.jit.lower.quantization import limits, per_channel
from nnpydelegate_backends.jit.lower.steps import Steps

MOST_PRODUCTS = 2**16  # in one sum, which must fit an int32
SMALLEST_PIECE = 1024
NARROWEST_RANGE = 1e-35  # so that a scale and its inverse are both normal numbers
_INVERSE_SCALE, _SCALE, _ZERO_POINT = range(3)


def _measure(steps: Steps, x: View) -> View:
    """The quantization of each slice along the first axis. The floats among the results are stored as bits."""
    first = -128 if steps.target.signed_activations else 0

    lowest, highest = ends = Result(0), Result(1)
    inverse = 255.0 / (highest - lowest).maximum(NARROWEST_RANGE)
    zero_point = (-lowest * inverse).apply("round_to_integer") + first
    quantization = inverse.bits_as("i32"), (1.0 / inverse).bits_as("i32"), zero_point

    # A large slice is measured in pieces first, which can share a strip with their producer, and threads.
    shape, axes = split_into_units(x.shape[1:], SMALLEST_PIECE, LARGEST_UNIT)
    if math.prod(shape[:axes]) > 1:
        pieces = View.temporary(np.float32, (x.shape[0], *shape[:axes], 2))
        x = steps.add(Ranges(pieces, Result(), x.reshaped((x.shape[0], *shape)), ends))
    return steps.add(Ranges(View.temporary(np.int32, (x.shape[0], 3)), Result(), x, quantization))


def _for_each_element(quantization: View, which: int, shape: Shape) -> Expr:
    slices = quantization.shape[0]
    return Load(quantization.sliced(1, which, 1).broadcast((slices, math.prod(shape) // slices)).reshaped(shape))


def _quantize(steps: Steps, x: View, quantization: View, paddings: tuple[tuple[int, int], ...]) -> View:
    """Padding is written out, because the kernels need to know its value when they are compiled."""
    out, inside, edges = borders(x, paddings, np.int8 if steps.target.signed_activations else np.uint8)
    for edge in edges:
        steps.assign(edge, saturate(_for_each_element(quantization, _ZERO_POINT, edge.shape), 0, *limits(out)))

    inverse, zero_point = (_for_each_element(quantization, which, x.shape) for which in (_INVERSE_SCALE, _ZERO_POINT))
    stored = (Load(x) * inverse.bits_as("float")).apply("round_to_integer") + zero_point
    steps.assign(inside, saturate(stored, 0, *limits(out)))
    return out


@dataclass(frozen=True)
class DynamicRange:
    quantization: View
    scales: Array  # of the weights, per channel

    @staticmethod
    def of(steps: Steps, x: View, scales: Array) -> DynamicRange:
        """`x` has one quantization for each image or row along its first axis."""
        return DynamicRange(steps.shared(_measure, x), scales)

    def channels(self, chosen: slice) -> DynamicRange:
        return replace(self, scales=self.scales[chosen])

    def convolution(
        self, steps: Steps, x: View, out: View, weights: Array, bias: Array, rows: Window, columns: Window
    ) -> Convolution:
        """The step that stores the real sums, once the steps that quantize `x` have been added."""
        down, across = rows.padding(x.shape[1], out.shape[1]), columns.padding(x.shape[2], out.shape[2])
        x = steps.shared(_quantize, x, self.quantization, ((0, 0), down, across, (0, 0)))
        rows, columns = replace(rows, before=rows.before - down[0]), replace(columns, before=columns.before - across[0])

        scale, zero_point = (_for_each_element(self.quantization, which, out.shape) for which in (_SCALE, _ZERO_POINT))
        total = (Result() - zero_point * per_channel(weights.sum((1, 2, 3), np.int32), out)).to("float")
        value = (total * scale.bits_as("float")).multiply_add(per_channel(self.scales, out), per_channel(bias, out))
        return Convolution(out, value, x, rows, columns, weights, np.zeros(len(weights), np.int32))

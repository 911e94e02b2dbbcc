"""Layers with 8-bit weights and float data, which quantize their input as they run, as TFLite's do."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from nnpydelegate.nnapi import Array, Shape
from nnpydelegate_backends.jit.cpu.codegen.integer import round_to_integer
from nnpydelegate_backends.jit.cpu.codegen.value import Value
from nnpydelegate_backends.jit.cpu.kernels.convolution import Convolution
from nnpydelegate_backends.jit.cpu.kernels.elementwise import LARGEST_UNIT
from nnpydelegate_backends.jit.cpu.kernels.ranges import Ranges
from nnpydelegate_backends.jit.cpu.kernels.step import split_into_units
from nnpydelegate_backends.jit.cpu.kernels.window import Window
from nnpydelegate_backends.jit.ir.expr import Expr, Load, Result, apply, saturate
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.lower.movement import borders
from nnpydelegate_backends.jit.lower.quantization import limits, per_channel
from nnpydelegate_backends.jit.lower.steps import Steps

MOST_PRODUCTS = 2**16  # in one sum, which must fit an int32
SMALLEST_PIECE = 1024
NARROWEST_RANGE = 1e-35  # so that a scale and its inverse are both normal numbers
_INVERSE_SCALE, _SCALE, _ZERO_POINT = range(3)


def _measure(steps: Steps, x: View, symmetric: bool) -> View:
    """The quantization of each slice along the first axis. The floats among the results are stored as bits."""
    first = -128 if steps.target.signed_activations else 0

    def quantization(lowest: Value, highest: Value) -> list[Value]:
        width, count = (highest.maximum(-lowest), 127.0) if symmetric else (highest - lowest, 255.0)
        inverse = count / width.maximum(NARROWEST_RANGE)
        zero_point = round_to_integer(inverse.like(128) if symmetric else -lowest * inverse) + first
        return [inverse.bits_as("i32"), (1.0 / inverse).bits_as("i32"), zero_point]

    # A large slice is measured in pieces first, which can share a strip with their producer, and threads.
    shape, axes = split_into_units(x.shape[1:], SMALLEST_PIECE, LARGEST_UNIT)
    if math.prod(shape[:axes]) > 1:
        pieces = View.temporary(np.float32, (x.shape[0], *shape[:axes], 2))
        x = steps.add(Ranges(steps.target, pieces, Result(), x.reshaped((x.shape[0], *shape)), lambda *ends: ends))
    return steps.add(Ranges(steps.target, View.temporary(np.int32, (x.shape[0], 3)), Result(), x, quantization))


def _for_each_element(quantization: View, which: int, shape: Shape) -> Expr:
    slices = quantization.shape[0]
    return Load(quantization.sliced(1, which, 1).broadcast((slices, math.prod(shape) // slices)).reshaped(shape))


def _quantize(steps: Steps, x: View, quantization: View, paddings: tuple[tuple[int, int], ...]) -> View:
    """Padding is written out, because the kernels need to know its value when they are compiled."""
    out, inside, edges = borders(x, paddings, np.int8 if steps.target.signed_activations else np.uint8)
    for edge in edges:
        steps.assign(edge, saturate(_for_each_element(quantization, _ZERO_POINT, edge.shape), 0, *limits(out)))

    def stored(value: Value, inverse_scale: Value, zero_point: Value) -> Value:
        return round_to_integer(value * inverse_scale.bits_as("float")) + zero_point

    operands = (_for_each_element(quantization, which, x.shape) for which in (_INVERSE_SCALE, _ZERO_POINT))
    steps.assign(inside, saturate(apply(stored, Load(x), *operands), 0, *limits(out)))
    return out


@dataclass(frozen=True)
class DynamicRange:
    quantization: View
    scales: Array  # of the weights, per channel

    @staticmethod
    def of(steps: Steps, x: View, symmetric: bool, scales: Array) -> DynamicRange:
        """`x` has one quantization for each image or row along its first axis."""
        return DynamicRange(steps.shared(_measure, x, symmetric), scales)

    def channels(self, chosen: slice) -> DynamicRange:
        return replace(self, scales=self.scales[chosen])

    def convolution(
        self, steps: Steps, x: View, out: View, weights: Array, bias: Array, rows: Window, columns: Window
    ) -> Convolution:
        """The step that stores the real sums, once the steps that quantize `x` have been added."""
        down, across = rows.padding(x.shape[1], out.shape[1]), columns.padding(x.shape[2], out.shape[2])
        x = steps.shared(_quantize, x, self.quantization, ((0, 0), down, across, (0, 0)))
        rows, columns = replace(rows, before=rows.before - down[0]), replace(columns, before=columns.before - across[0])

        def real(total: Value, scale: Value, zero_point: Value, weight_sum: Value, *factor_and_bias: Value) -> Value:
            return ((total - zero_point * weight_sum).to("float") * scale.bits_as("float")).multiply_add(
                *factor_and_bias
            )

        of_input = (_for_each_element(self.quantization, which, out.shape) for which in (_SCALE, _ZERO_POINT))
        of_weights = (per_channel(each, out) for each in (weights.sum((1, 2, 3), np.int32), self.scales, bias))
        value = apply(real, Result(), *of_input, *of_weights)
        return Convolution(steps.target, out, value, x, weights, np.zeros(len(weights), np.int32), rows, columns)

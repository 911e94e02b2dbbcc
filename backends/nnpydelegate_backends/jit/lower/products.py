"""The arithmetic of a layer of sums of products: weights, bias, and how a sum becomes an output."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Activation, Array, Operand, Operation
from nnpydelegate.nnapi.quantization import scales_of
from nnpydelegate_backends.jit.ir.expr import Expr, Load, Result
from nnpydelegate_backends.jit.ir.steps import Convolution, Depthwise
from nnpydelegate_backends.jit.ir.units import divisors
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.ir.window import Window
from nnpydelegate_backends.jit.lower.dynamic_range import MOST_PRODUCTS, DynamicRange
from nnpydelegate_backends.jit.lower.fixed_point import requantized
from nnpydelegate_backends.jit.lower.quantization import activated, bounds, centred, per_channel, rounded
from nnpydelegate_backends.jit.lower.steps import Steps

# With so few pixels a layer waits for its weights, so 8-bit ones are better left narrow and widened on every use.
MOST_PIXELS_FOR_NARROW_WEIGHTS = 4


def unit_width(pixels: int, row: int) -> int:
    """How many pixels of a pointwise layer make a unit: whole image rows if possible, and enough to fill tiles."""
    rows = [each for each in divisors(pixels) if each >= 24 or each == pixels or (each >= 12 and each == row)]
    return next((each for each in rows if each % row == 0 and each <= 1024), rows[0])


def as_float(steps: Steps, x: View) -> View:
    """A quantized tensor's integers as floats, for the products that have no 8-bit kernel."""
    if x.dtype.kind == "f":
        return x
    return steps.assign(View.temporary(np.float32, x.shape), centred(x).to("float"))


@dataclass(frozen=True)
class Products:
    output: Operand
    activation: Activation
    weights: Array  # output channels first
    zero_point: int  # of the weights
    bias: Array  # in the units of a sum
    scales: Array | None  # per channel: the output's units, or real ones if it is float, per unit of a sum
    fixed_point_scale: float | None = None  # stands in for `scales`, where rounding follows TFLite's kernels
    dynamic: DynamicRange | None = None

    @staticmethod
    def of(steps: Steps, op: Operation, x: View, channel_axis: int = 0) -> tuple[Products, View]:
        """The layer, and its input in the type that the kernels will multiply. `x` is images, or rows."""
        _, filter_, bias = op.inputs[:3]
        (output,) = op.outputs
        require(filter_.value is not None and bias.value is not None, "its weights or bias are not constant")
        assert filter_.value is not None and bias.value is not None
        weights = np.moveaxis(filter_.value, channel_axis, 0)
        layer = Products(output, op.params.activation, weights, filter_.zero_point, bias.value, None)
        if not x.scale:
            require(np.isfinite(weights).all(), "a weight is not finite, so padding cannot stand for zero")
            return (layer if channel_axis else layer._as_stored(steps, op, x)), x
        scales = np.float32(x.scale) * scales_of(filter_).astype(np.float32) / np.float32(output.scale)
        layer = replace(layer, scales=np.broadcast_to(scales, len(weights)))
        if steps.is_fixed_point(output) and filter_.channel_scales is None and scales.max() < 1:
            return replace(layer, fixed_point_scale=x.scale * scales_of(filter_).item() / scales_of(output).item()), x
        if x.dtype.itemsize == 1:
            return layer, x
        weights = weights.astype(np.float32) - filter_.zero_point
        return replace(layer, weights=weights, zero_point=0, bias=bias.value.astype(np.float32)), as_float(steps, x)

    def _as_stored(self, steps: Steps, op: Operation, x: View) -> Products:
        """With the 8-bit original of its float weights, where the kernels are better off with that."""
        stored, mode = op.inputs[1].stored, op.inputs[1].input_quantization
        if not stored or stored.value is None or stored.dtype != np.int8 or stored.zero_point or stored.channel_dim:
            return self
        scales = np.broadcast_to(scales_of(stored), len(self.weights)).astype(np.float32)
        if mode and self.weights[0].size <= MOST_PRODUCTS:
            return replace(self, weights=stored.value, dynamic=DynamicRange.of(steps, x, scales))
        if math.prod(self.output.shape) > MOST_PIXELS_FOR_NARROW_WEIGHTS * len(scales) or scales.min() <= 1e-12:
            return self
        return replace(self, weights=stored.value, bias=self.bias / scales, scales=scales)

    def channels(self, start: int, count: int) -> Products:
        chosen = slice(start, start + count)
        scales = None if self.scales is None else self.scales[chosen]
        dynamic = self.dynamic and self.dynamic.channels(chosen)
        return replace(self, weights=self.weights[chosen], bias=self.bias[chosen], scales=scales, dynamic=dynamic)

    def finished(self, total: Expr, out: View) -> Expr:
        if self.fixed_point_scale:
            return requantized(total, self.fixed_point_scale, out, bounds(out, self.output, self.activation))
        if self.scales is not None:
            total = total.to("float") * per_channel(self.scales, out)
        if self.scales is None or not out.scale:
            return activated(total, out, self.output, self.activation)
        may_be_huge = out.dtype.itemsize > 1 or self.scales.max() >= 1
        return rounded(total, out, bounds(out, self.output, self.activation), may_be_huge)

    def _integer_bias(self, x: View) -> Array:
        """With the input's zero point folded in; padding then has to hold that zero point."""
        sums = self.weights.sum(axis=(1, 2, 3), dtype=np.int64) - self.zero_point * self.weights[0].size
        bias: Array = (self.bias - x.zero_point * sums).astype(np.int32)
        return bias

    def convolve(self, steps: Steps, x: View, out: View, rows: Window, columns: Window) -> None:
        if self.dynamic:
            step = self.dynamic.convolution(steps, x, out, self.weights, self.bias, rows, columns)
            steps.add(replace(step, value=self.finished(step.value, out)))
            return
        if x.dtype.kind == "f":
            value = self.finished(Result(), out)
            steps.add(Convolution(out, value, x, rows, columns, self.weights, self.bias))
            return
        # The dot product takes signed bytes. Weights that are too wide without their zero point are taken about
        # another centre, and the difference times the sum of the inputs is added back.
        low, high = int(self.weights.min()), int(self.weights.max())
        centre = min(max(self.zero_point, high - 127), low + 128)
        total: Expr = Result()
        if centre != self.zero_point:
            sums = View.temporary(np.int32, (*out.shape[:-1], 1))
            difference = np.full((1, *self.weights.shape[1:]), self.zero_point - centre, np.int8)
            steps.add(Convolution(sums, Result(), x, rows, columns, difference, np.zeros(1, np.int32)))
            total -= Load(sums.broadcast(out.shape))
        weights = (self.weights.astype(np.int16) - centre).astype(np.int8) if centre else self.weights.view(np.int8)
        value = self.finished(total, out)
        steps.add(Convolution(out, value, x, rows, columns, weights, self._integer_bias(x)))

    def convolve_depthwise(self, steps: Steps, x: View, out: View, rows: Window, columns: Window) -> None:
        weights, bias = self.weights[..., 0].transpose(1, 2, 0), self.bias
        if x.dtype.kind != "f":
            weights, bias = weights.astype(np.int16) - self.zero_point, self._integer_bias(x)
        steps.add(Depthwise(out, self.finished(Result(), out), x, rows, columns, weights, bias))

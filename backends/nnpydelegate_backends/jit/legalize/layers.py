"""How a CPU wants a layer of sums of products: the kind of step, and the types of its inputs and weights."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Array
from nnpydelegate.nnapi.sizes import is_fixed, typical
from nnpydelegate_backends.compiler.ir.expr import Expr, Load, Result, apply, saturate
from nnpydelegate_backends.compiler.ir.steps import Convolution, Depthwise, MatrixProduct
from nnpydelegate_backends.compiler.ir.units import divisors
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.compiler.ir.window import Window
from nnpydelegate_backends.compiler.lower.dynamic_range import DynamicRange
from nnpydelegate_backends.compiler.lower.movement import padded
from nnpydelegate_backends.compiler.lower.products import Products, as_float
from nnpydelegate_backends.compiler.lower.quantization import limits, per_channel
from nnpydelegate_backends.compiler.lower.steps import Steps
from nnpydelegate_backends.jit.kernels.byte_matmul import suits_summed_bytes
from nnpydelegate_backends.jit.kernels.convolution_shape import MOST_UNROLLED_TAPS
from nnpydelegate_backends.jit.legalize.one_sided import is_one_sided
from nnpydelegate_backends.jit.legalize.patches import as_product
from nnpydelegate_backends.jit.target import Target

# Fewer weights than this stay in cache, so they are better stored as they are multiplied than converted on every use.
FEWEST_NARROW_WEIGHTS = 2**16
# A shallower product, or one whose channels leave more lanes idle, is run as a convolution, which has more tilings.
LEAST_MATMUL_DEPTH, MOST_IDLE_LANES = 128, 0.1
# So is a small layer of an image, where a dot product of bytes leaves no time for storing the sums apart.
MOST_QUICK_WEIGHTS = 2**18
# A row's range is 255 steps, so as float16 it is under 16. A span of 64 products then fits, unless weights are huge.
STEPS_IN_A_HALF, LARGEST_HALF_WEIGHT = 16.0, 60
MOST_DEPTHWISE_TAPS = 1024
MOST_FILTER_COLUMNS = 256  # where they cannot be read as one run
MOST_PADDING_IN_CODE, MOST_COPIED_PADDING = 12, 4


@dataclass(frozen=True)
class CpuLegalizer:
    target: Target
    fewest_narrow_weights: int = FEWEST_NARROW_WEIGHTS

    @property
    def signed_bytes(self) -> bool:
        return self.target.signed_activations

    def _input_type(self, layer: Products, keeps_bytes: bool) -> Any:
        if self.target.widens_bytes and not layer.blocks and not keeps_bytes:
            return np.int16
        return np.int8 if self.target.signed_activations else np.uint8

    def _keeps_bytes(self, steps: Steps, layer: Products, x: View) -> bool:
        """Without a dot product, unsigned inputs are the quickest to multiply, if most of them are small."""
        has_bytes = layer.dynamic or x.dtype.itemsize == 1
        if not self.target.widens_bytes or not has_bytes or layer.blocks or layer.zero_point:
            return False
        return suits_summed_bytes(layer.weights, has_signed_inputs=False) and is_one_sided(steps, x)

    def _integer_weights(self, layer: Products, keeps_bytes: bool) -> tuple[Array, int]:
        """As the kernels take them, and what they are then short of the real ones.

        A dot product takes signed bytes, so weights that are too wide without their zero point get another centre.
        """
        weights, centre = layer.weights, layer.zero_point
        if centre or weights.dtype == np.uint8:
            centre = min(max(centre, int(weights.max()) - 127), int(weights.min()) + 128)
        is_few = weights.size < FEWEST_NARROW_WEIGHTS and not keeps_bytes
        if self.target.widens_bytes and (centre != layer.zero_point or is_few):
            return weights.astype(np.int16) - layer.zero_point, 0
        narrow = (weights.astype(np.int16) - centre).astype(np.int8) if centre else weights.view(np.int8)
        return narrow, centre - layer.zero_point

    def multiply(self, steps: Steps, layer: Products, x: View, out: View, row: int) -> None:
        channels, depth = len(layer.weights), x.shape[1]
        has_idle_lanes = -channels % self.target.lanes > MOST_IDLE_LANES * channels
        keeps_bytes = self._keeps_bytes(steps, layer, x)
        weights, shortfall = self._integer_weights(layer, keeps_bytes) if x.dtype.kind != "f" else (layer.weights, 0)
        is_narrow = layer.blocks or layer.weights.dtype == np.float16 or keeps_bytes
        is_quick = row != 1 and weights.dtype.kind != "f" and self.target.has_dot and weights.size < MOST_QUICK_WEIGHTS
        has_rows = row != 1 or is_fixed(x.shape[0])  # for threads and strips to share
        if not is_narrow and (shortfall or (has_rows and (depth < LEAST_MATMUL_DEPTH or has_idle_lanes or is_quick))):
            x = _with_fixed_pixels(steps, steps.for_kernel(x, _as_images(x, row)))
            return self._convolve(steps, layer, x, out.reshaped(_as_images(out, row)), Window(), Window())
        matrix, zero_point, halves = weights.reshape(channels, depth), None, False
        if layer.dynamic:
            x = layer.dynamic.quantized(steps, x, self._input_type(layer, keeps_bytes), ((0, 0), (0, -depth % 4)))
            zero_point = layer.dynamic.zero_point(out.shape) if x.dtype.itemsize == 1 else None
            x = x.sliced(1, 0, depth + -depth % (4 // x.dtype.itemsize))
            value = layer.dequantized(Result(), out)
        else:
            x, bias = steps.for_kernel(x), layer.bias
            total: Expr = Result()
            if x.dtype.kind != "f":
                is_wide = self._input_type(layer, keeps_bytes) == np.int16
                x = _whole_groups(steps, steps.shared(_as_words, x) if is_wide else x)
                bias = layer.integer_bias(x)
            elif steps.allow_fp16 and matrix.dtype.kind == "f" and matrix.size >= FEWEST_NARROW_WEIGHTS:
                if self.target.has_halves and max(matrix.max(), -matrix.min()) <= LARGEST_HALF_WEIGHT:
                    total *= DynamicRange.of(steps, x).scale(out.shape) * STEPS_IN_A_HALF
                    x = steps.shared(_as_halves, x)
                elif self.target.has_bfloat:
                    x = _whole_groups(steps, steps.shared(_as_bfloats, x))
                halves = x.dtype == np.float32
            value = layer.finished(total + per_channel(bias, out) if bias.any() else total, out)
        steps.add(MatrixProduct(out, value, x, layer.blocks or matrix, zero_point, halves))

    def convolve(self, steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window) -> None:
        require(columns.dilation == 1 or columns.size <= MOST_FILTER_COLUMNS, "its dilated filter is too wide")
        x, columns = _sliding_input(steps, x, out, columns, MOST_UNROLLED_TAPS)
        self._convolve(steps, layer, x, out, rows, columns)

    def _convolve(self, steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window) -> None:
        if x.dtype.kind == "f" and not layer.dynamic:
            layer.require_finite(x, out, rows, columns)
            value = layer.finished(Result(), out)
            steps.add(Convolution(out, value, x, rows, columns, layer.weights, layer.bias, steps.allow_fp16))
            return
        make = partial(
            self._dynamic_convolution if layer.dynamic else self._convolution, steps, layer, x, out, rows, columns
        )
        # Only a matrix product can keep bytes. What was prepared for one in vain is pruned.
        for step in (self._keeps_bytes(steps, layer, x) and as_product(make(True))) or [make(False)]:
            steps.add(step)

    def _convolution(
        self, steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window, keeps_bytes: bool
    ) -> Convolution:
        x = steps.shared(_as_words, x) if self._input_type(layer, keeps_bytes) == np.int16 else x
        weights, shortfall = self._integer_weights(layer, keeps_bytes)
        total: Expr = Result()
        if shortfall:
            sums = View.temporary(np.int32, (*out.shape[:-1], 1))
            excess = np.full((1, *weights.shape[1:]), -shortfall, np.int8)
            steps.add(Convolution(sums, Result(), x, rows, columns, excess, np.zeros(1, np.int32)))
            total -= Load(sums.broadcast(out.shape))
        return Convolution(out, layer.finished(total, out), x, rows, columns, weights, layer.integer_bias(x))

    def _dynamic_convolution(
        self, steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window, keeps_bytes: bool
    ) -> Convolution:
        """Bytes are padded in memory, because the kernels need to know the padding's value when they are compiled."""
        assert layer.dynamic
        total: Expr = Result()
        down = across = (0, 0)
        if (dtype := self._input_type(layer, keeps_bytes)) != np.int16:
            down, across = rows.padding(x.shape[1], out.shape[1]), columns.padding(x.shape[2], out.shape[2])
            rows, columns = rows.once_padded(), columns.once_padded()
            total -= layer.dynamic.zero_point(out.shape) * per_channel(layer.weights.sum((1, 2, 3), np.int32), out)
        x = layer.dynamic.quantized(steps, x, dtype, ((0, 0), down, across, (0, 0)))
        weights, bias = self._integer_weights(layer, keeps_bytes)[0], np.zeros(len(layer.bias), np.int32)
        return Convolution(out, layer.dequantized(total, out), x, rows, columns, weights, bias)

    def convolve_depthwise(
        self, steps: Steps, layer: Products, x: View, out: View, rows: Window, columns: Window
    ) -> None:
        require(rows.size * columns.size <= MOST_DEPTHWISE_TAPS, f"its filter has over {MOST_DEPTHWISE_TAPS} taps")
        x, columns = _sliding_input(steps, x, out, columns, MOST_DEPTHWISE_TAPS)
        weights, bias = layer.weights[..., 0].transpose(1, 2, 0), layer.bias
        total: Expr = Result()
        is_plain = all((each.before, each.dilation) == (0, 1) for each in (rows, columns))
        if out.shape[1:3] == (1, 1) and x.shape[1:3] == weights.shape[:2] and is_plain:
            return layer.sum_whole_window(steps, x, out, weights)
        if x.dtype.kind == "f":
            layer.require_finite(x, out, rows, columns)
        elif self.target.widens_bytes:  # floats are as fast there, and exact up to 2^24
            x, weights, bias = (
                as_float(steps, x),
                weights.astype(np.float32) - layer.zero_point,
                bias.astype(np.float32),
            )
            total = total.apply("round_to_integer") if layer.fixed_point_scale else total
        else:
            weights, bias = weights.astype(np.int16) - layer.zero_point, layer.integer_bias(x)
        steps.add(Depthwise(out, layer.finished(total, out), x, rows, columns, weights, bias))


def _sliding_input(steps: Steps, x: View, out: View, columns: Window, most_taps: int) -> tuple[View, Window]:
    """Wide padding is written out, because every tile that meets padding gets code of its own, or a copy."""
    before, after = columns.padding(x.shape[2], out.shape[2])
    x = _with_fixed_pixels(steps, steps.for_kernel(x))
    most = MOST_PADDING_IN_CODE if is_fixed(x.shape[2]) else MOST_COPIED_PADDING
    if max(typical(before), typical(after)) <= most * columns.stride and columns.size <= most_taps:
        return x, columns
    x = padded(steps, x, [(0, 0), (0, 0), (before, after), (0, 0)], x.zero_point)
    return steps.dense(x), columns.once_padded()


def _with_fixed_pixels(steps: Steps, x: View) -> View:
    """A tile's code has the distance between its pixels built in."""
    return x if is_fixed(x.strides[2]) else steps.copied(x)


def _as_words(steps: Steps, x: View) -> View:
    out = View.temporary(np.int16, x.shape)
    return steps.assign(out, saturate(Load(x), -x.zero_point, *limits(out)))


def _as_halves(steps: Steps, x: View) -> View:
    """Each row is scaled by its own range, so that float16's narrow one does not matter."""
    factor = DynamicRange.of(steps, x).inverse_scale(x.shape) * (1 / STEPS_IN_A_HALF)
    return steps.assign(View.temporary(np.float16, x.shape), Load(x) * factor)


def _as_bfloats(steps: Steps, x: View) -> View:
    bits = Load(x).bits_as("i32")
    nearest = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
    return steps.assign(View.temporary(np.uint16, x.shape), apply("where", nearest, 0x7FC0, Load(x).equals(Load(x))))


def _whole_groups(steps: Steps, x: View) -> View:
    """Rows whose length is a multiple of four bytes."""
    return padded(steps, x, [(0, 0), (0, -x.shape[1] % (4 // x.dtype.itemsize))], x.zero_point)


def _as_images(rows: View, row: int) -> tuple[int, int, int, int]:
    """Whole image rows of `row` pixels if possible, and enough of them to fill tiles."""
    pixels, channels = rows.shape
    if not is_fixed(pixels):
        width = pixels if row == 1 else row
        return 1, pixels // width, width, channels
    widths = [each for each in divisors(pixels) if each >= 24 or each == pixels or (each >= 12 and each == row)]
    width = next((each for each in widths if each % row == 0 and each <= 1024), widths[0])
    return 1, pixels // width, width, channels

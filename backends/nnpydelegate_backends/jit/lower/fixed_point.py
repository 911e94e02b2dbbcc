"""uint8 arithmetic that rounds as TFLite's own kernels do, for interpreters whose XNNPACK does not take that type.

Deep uint8 networks magnify a difference of one step, so only the same rounding gives the same answers.
"""

from nnpydelegate.nnapi.quantization import quantize_multiplier
from nnpydelegate_backends.jit.ir.expr import Expr, saturate
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.lower.quantization import Bounds, centred

HEADROOM = 20  # the bits that the terms of a sum gain before they are brought to one scale
LARGEST_RATIO = 256  # it already saturates every result but zero, and a larger one could overflow


def _scaled(x: Expr, ratio: float) -> Expr:
    """Times a ratio, rounded twice: after the product, and after the shift with halves away from zero."""
    multiplier, shift = quantize_multiplier(ratio)
    high = (x << shift if shift > 0 else x).apply("multiply_high", multiplier)
    return high if shift >= 0 else (high + (high >> 31) + (1 << (-shift - 1))) >> -shift


def requantized(total: Expr, ratio: float, out: View, within: Bounds) -> Expr:
    return saturate(_scaled(total, min(ratio, LARGEST_RATIO)), out.zero_point, *within)


def quantized_sum(out: View, a: View, b: View, sign: int, within: Bounds) -> Expr:
    common = 2 * max(a.scale, b.scale)
    x, y = (_scaled(centred(each) << HEADROOM, each.scale / common) for each in (a, b))
    return requantized(x + y * sign, common / 2**HEADROOM / out.scale, out, within)

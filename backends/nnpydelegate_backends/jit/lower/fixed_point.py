"""uint8 arithmetic that rounds as TFLite's own kernels do, for interpreters whose XNNPACK does not take that type.

Deep uint8 networks magnify a difference of one step, so only the same rounding gives the same answers.
"""

from nnpydelegate.nnapi.quantization import quantize_multiplier
from nnpydelegate_backends.jit.cpu.codegen.integer import multiply_high
from nnpydelegate_backends.jit.cpu.codegen.value import Value
from nnpydelegate_backends.jit.ir.expr import Expr, apply, saturate
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.lower.quantization import Bounds, centred

HEADROOM = 20  # the bits that the terms of a sum gain before they are brought to one scale
LARGEST_RATIO = 256  # it already saturates every result but zero, and a larger one could overflow


def _scaled(x: Value, ratio: float) -> Value:
    """Times a ratio, rounded twice: after the product, and after the shift with halves away from zero."""
    multiplier, shift = quantize_multiplier(ratio)
    high = multiply_high(x << max(shift, 0), multiplier)
    return high if shift >= 0 else (high + (high >> 31) + (1 << (-shift - 1))) >> -shift


def requantized(total: Expr, ratio: float, out: View, within: Bounds) -> Expr:
    return saturate(apply(lambda value: _scaled(value, min(ratio, LARGEST_RATIO)), total), out.zero_point, *within)


def quantized_sum(out: View, a: View, b: View, sign: int, within: Bounds) -> Expr:
    common = 2 * max(a.scale, b.scale)

    def total(x: Value, y: Value) -> Value:
        return _scaled(x << HEADROOM, a.scale / common) + _scaled(y << HEADROOM, b.scale / common) * sign

    return requantized(apply(total, centred(a), centred(b)), common / 2**HEADROOM / out.scale, out, within)

"""Float weights that a model stores in 16, 8 or 4 bits."""

import numpy as np

from nnpydelegate.nnapi import Int4Blocks, Operand, Shape, constant
from nnpydelegate.testing.cases.draw import F16, F32, I8, PER_CHANNEL, Draw

BLOCK = 32
# Six standard deviations of what quantizing these layers' inputs to 8 bits changes in a result.
QUANTIZED_INPUT_SLACK = 0.07


def stored_weights(draw: Draw, shape: Shape, channel_dim: int, reach: float) -> Operand:
    """The forms take turns, so that a few cases cover them all."""
    forms = ["channels", "blocks", "tensor", "halves"] if len(shape) == 2 else ["channels", "tensor", "halves"]
    form = forms[draw.number % len(forms)]
    if form == "halves":
        return Operand(F32, shape, halves=constant(F16, draw.arrays.uniform(-reach, reach, shape)))
    if form == "blocks":
        rows, columns = shape
        nibbles = draw.arrays.integers(0, 256, (rows, columns // 2), np.uint8)
        scales = (draw.arrays.uniform(0.5, 1.5, (rows, columns // BLOCK)) * reach / 8).astype(np.float16)
        return Operand(F32, shape, blocks=Int4Blocks(nibbles, scales, BLOCK))
    values = draw.arrays.integers(-127, 128, shape, np.int8)
    if form == "tensor":
        return Operand(F32, shape, stored=constant(I8, values, float(np.float32(reach / 127))))
    scales = (draw.arrays.uniform(0.5, 1.5, shape[channel_dim]) * reach / 127).astype(np.float32)
    stored = Operand(PER_CHANNEL, shape, value=values, channel_scales=scales, channel_dim=channel_dim)
    return Operand(F32, shape, stored=stored)


def layer_weights(draw: Draw, shape: Shape, channel_dim: int, reach: float) -> Operand:
    """Most are those of a dynamic-range layer, which may quantize its input."""
    weights = stored_weights(draw, shape, channel_dim, reach)
    if not weights.halves and draw.random() < 0.75:
        weights.input_quantization = "asymmetric" if draw.flag() else "symmetric"
        draw.slack = QUANTIZED_INPUT_SLACK
    return weights

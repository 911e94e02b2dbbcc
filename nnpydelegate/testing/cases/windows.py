"""Cases for convolutions, matrix products, pools and resizes."""

import math

import numpy as np

from nnpydelegate.nnapi import Op, Operand, Shape
from nnpydelegate.testing.cases.draw import (
    FLOATS,
    I8,
    I32,
    I64,
    PER_CHANNEL,
    S8,
    S16,
    STANDARD,
    U8,
    Draw,
    Operands,
    Style,
    bool_scalar,
    generates,
    int_scalar,
    int_scalars,
    int_tensor,
    result_like,
)
from nnpydelegate.testing.cases.stored import layer_weights

SAME, VALID = 1, 2
CHANNELS = (1, 3, 4, 8, 19)
REAL_CHANNELS = (24, 40, 64, 96, 130, 256, 320)


def channels_of(image: Operand, nchw: bool) -> int:
    return image.shape[1 if nchw and len(image.shape) > 1 else -1]


def weights_and_bias(draw: Draw, x: Operand, shape: Shape, channel_dim: int = 0) -> list[Operand]:
    """Weights so small that a weighted sum is about as large as one input."""
    channels = shape[channel_dim]
    terms = math.prod(shape) // channels
    reach = 1.5 / math.sqrt(terms)
    draw.allow_long_sum(terms)
    if draw.style is Style.LARGE and draw.type in (U8, I8) and x.zero_point == np.iinfo(x.dtype).min:
        return leaning_weights_and_bias(draw, x, shape, channel_dim)
    if draw.style is Style.STORED:
        return [layer_weights(draw, shape, channel_dim, reach), draw.tensor((channels,), fixed=1)]
    if draw.type in FLOATS:
        return [draw.tensor(shape, low=-reach, high=reach, fixed=0.85), draw.tensor((channels,), fixed=0.85)]
    if draw.type is S16 or draw.newer():
        scales = (draw.arrays.uniform(0.5, 1.5, channels) * reach / 127).astype(np.float32)
        values = draw.arrays.integers(-127, 128, shape).astype(np.int8)
        weights = Operand(PER_CHANNEL, shape, value=values, channel_scales=scales, channel_dim=channel_dim)
    elif draw.type is I8:
        weights = draw.tensor(shape, S8, low=-reach, high=reach, fixed=0.85)
        weights.type = I8  # converters keep int8 weights symmetric
    else:
        weights = draw.tensor(shape, low=-reach, high=reach, fixed=0.85)
    biases = draw.arrays.uniform(-1, 1, channels) / (x.scale * reach / 127)
    bias_scale = float(np.float32(x.scale * weights.scale))
    return [weights, draw.given(biases, I64 if draw.type is S16 else I32, bias_scale, fixed=1)]


def leaning_weights_and_bias(draw: Draw, x: Operand, shape: Shape, channel_dim: int) -> list[Operand]:
    """Each channel's weights lean to one sign. With inputs that are never negative, the sums then need 25 bits."""
    channels = shape[channel_dim]
    leans = draw.arrays.uniform(-80, 80, [extent if axis == channel_dim else 1 for axis, extent in enumerate(shape)])
    values = np.clip(np.round(draw.arrays.normal(leans, 30, shape)), -127, 127)
    scale = float(np.float32(2.5 / 127 * channels / math.prod(shape)))
    if draw.newer():
        scales = (draw.arrays.uniform(0.25, 1, channels) * scale).astype(np.float32)
        values = values.astype(np.int8)
        weights = Operand(PER_CHANNEL, shape, value=values, channel_scales=scales, channel_dim=channel_dim)
    else:
        zero_point = 128 if draw.type is U8 else 0
        weights = draw.given(values + zero_point, draw.type, scale, zero_point, fixed=1)
    biases = draw.arrays.uniform(-1, 1, channels) / (x.scale * scale)
    return [weights, draw.given(biases, I32, float(np.float32(x.scale * weights.scale)), fixed=1)]


def padding(draw: Draw, height: int, width: int) -> list[Operand]:
    """A scheme, or explicit amounts below the window's size."""
    if draw.flag():
        return [int_scalar(draw.choice([SAME, SAME, VALID]))]
    return int_scalars(*(draw.randrange(size) for size in (width, width, height, height)))


def strides(draw: Draw) -> list[Operand]:
    return int_scalars(draw.choice([1, 1, 2, 3]), draw.choice([1, 2]))


@generates(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, types=(*STANDARD, S16))
def convolution(draw: Draw) -> Operands:
    if draw.style is Style.LARGE:
        return real_convolution(draw)
    nchw, trailing = draw.layout()
    height, width, depth = draw.choice([1, 2, 3, 3]), draw.choice([1, 3, 3, 4]), draw.choice(CHANNELS)
    if trailing and draw.flag():
        trailing += int_scalars(draw.randint(1, 2), draw.randint(1, 3))
    x = draw.image(draw.randint(1, 2), draw.randint(7, 9), draw.randint(7, 12), depth, nchw)
    geometry = [*padding(draw, height, width), *strides(draw)]
    depth = channels_of(x, nchw)
    if draw.op is Op.CONV_2D:
        weights = weights_and_bias(draw, x, (draw.choice(CHANNELS), height, width, depth))
    else:
        multiplier = draw.choice([1, 1, 2, 3])
        weights = weights_and_bias(draw, x, (1, height, width, depth * multiplier), channel_dim=3)
        geometry.append(int_scalar(multiplier))
    return [x, *weights, *geometry, draw.activation(), *trailing], [draw.result(6)]


def real_convolution(draw: Draw) -> Operands:
    """A layer from the start, the middle or the end of an image model."""
    if draw.op is Op.CONV_2D:
        layers = [(48, 3, 3, 32), (32, 3, 7, 64), (28, 24, 1, 144), (14, 64, 3, 72), (7, 320, 1, 260), (5, 512, 3, 40)]
    else:
        layers = [(56, 32, 3, 32), (28, 72, 5, 72), (14, 144, 3, 144), (7, 960, 3, 960), (7, 130, 7, 130)]
    side, depth, window, channels = draw.choice(layers)
    x = draw.image(1, side, side, depth, nchw=False)
    geometry = [int_scalar(draw.choice([SAME, SAME, VALID])), *int_scalars(*[draw.choice([1, 1, 2])] * 2)]
    depth = channels_of(x, nchw=False)
    if draw.op is Op.CONV_2D:
        weights = weights_and_bias(draw, x, (channels, window, window, depth))
    else:
        weights = weights_and_bias(draw, x, (1, window, window, depth), channel_dim=3)
        geometry.append(int_scalar(1))
    return [x, *weights, *geometry, draw.activation()], [draw.result(6)]


@generates(Op.GROUPED_CONV_2D, types=STANDARD)
def grouped_convolution(draw: Draw) -> Operands:
    nchw, groups, depth = draw.flag(), draw.randint(1, 3), draw.randint(1, 4)
    wider = 16 if draw.style is Style.LARGE else 1
    depth *= wider
    height, width = draw.randint(1, 3), draw.randint(1, 3)
    x = draw.image(draw.randint(1, 2), draw.randint(5, 8), draw.randint(5, 8), depth * groups, nchw)
    weights = weights_and_bias(draw, x, (groups * draw.randint(1, 5) * wider, height, width, depth))
    settings = [*padding(draw, height, width), *strides(draw), int_scalar(groups), draw.activation(), bool_scalar(nchw)]
    dilations = int_scalars(2, draw.randint(1, 2)) if draw.newer() else []
    return [x, *weights, *settings, *dilations], [draw.result(6)]


@generates(Op.TRANSPOSE_CONV_2D, types=STANDARD)
def transpose_convolution(draw: Draw) -> Operands:
    nchw, depth, channels = draw.flag(), draw.pick(CHANNELS, REAL_CHANNELS), draw.pick(CHANNELS, (24, 40, 72))
    size, window, stride = ([draw.randint(low, high) for _ in "hw"] for low, high in ((3, 5), (2, 4), (1, 2)))
    x = draw.image(1, size[0], size[1], depth, nchw)
    weights = weights_and_bias(draw, x, (channels, *window, depth))
    if draw.flag():
        enlarged = [extent * step for extent, step in zip(size, stride)]
        crop = [int_tensor([1, channels, *enlarged] if nchw else [1, *enlarged, channels]), int_scalar(SAME)]
    else:
        crop = int_scalars(*(draw.randint(0, 1) for _ in range(4)))
    settings = [*crop, *int_scalars(*reversed(stride)), draw.activation(), bool_scalar(nchw)]
    return [x, *weights, *settings], [draw.result(6)]


@generates(Op.FULLY_CONNECTED, types=(*STANDARD, S16))
def fully_connected(draw: Draw) -> Operands:
    depth = draw.pick([1, 7, 16, 67], [128, 384, 1280, 4099])
    if draw.style is Style.STORED:
        depth = draw.choice([32, 96, 256])  # whole blocks
    rows = (draw.choice([1, 1, 5, 33]),) if draw.style is Style.LARGE else draw.shape(max_rank=3)
    x = draw.activations((*rows, depth))
    units = draw.pick(CHANNELS, [40, 130] if depth > 1000 else [64, 384, 1001])
    return [x, *weights_and_bias(draw, x, (units, x.shape[-1])), draw.activation()], [draw.result(6)]


@generates(Op.BATCH_MATMUL, types=(*FLOATS, I8, I32))
def batch_matmul(draw: Draw) -> Operands:
    rows, depth, columns = (draw.pick(CHANNELS, (33, 64, 130)) for _ in range(3))
    draw.allow_long_sum(depth * depth)  # the terms are not scaled down, as a layer's weights are
    batch = tuple(draw.randint(1, 3) for _ in range(draw.randint(0, 2)))
    other_batch = tuple(draw.choice([1, extent]) for extent in batch)[draw.flag() :] if draw.newer() else batch
    adjoint_a, adjoint_b = draw.flag(), draw.flag()
    a = draw.tensor((*batch, depth, rows) if adjoint_a else (*batch, rows, depth))
    b_shape = (*other_batch, columns, depth) if adjoint_b else (*other_batch, depth, columns)
    b = draw.tensor(b_shape, low=-1, high=1, fixed=0.3)
    return [a, b, bool_scalar(adjoint_a), bool_scalar(adjoint_b)], [draw.result(3 * math.sqrt(depth))]


@generates(Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D, types=(*STANDARD, S16))
@generates(Op.L2_POOL_2D, types=FLOATS)
def pool(draw: Draw) -> Operands:
    if draw.style is Style.LARGE:
        return real_pool(draw)
    nchw, trailing = draw.layout()
    height, width = draw.randint(1, 4), draw.randint(2, 4)
    x = draw.image(draw.randint(1, 2), draw.randint(4, 8), draw.randint(4, 8), draw.choice(CHANNELS), nchw)
    geometry = [*padding(draw, height, width), *strides(draw), *int_scalars(width, height)]
    return [x, *geometry, draw.activation(), *trailing], [result_like(x)]


def real_pool(draw: Draw) -> Operands:
    """Some cover the whole image, as a classifier's last one does."""
    side, window, depth = draw.choice([(56, 2, 40), (28, 3, 130), (7, 7, 1024), (28, 28, 72)])
    x = draw.image(1, side, side, depth, nchw=False)
    geometry = int_scalars(VALID if window == side else SAME, 2, 2, window, window)
    return [x, *geometry, draw.activation()], [result_like(x)]


@generates(Op.RESIZE_BILINEAR, Op.RESIZE_NEAREST_NEIGHBOR, types=STANDARD)
def resize(draw: Draw) -> Operands:
    nchw, trailing = draw.layout()
    if draw.op is Op.RESIZE_NEAREST_NEIGHBOR:
        trailing = [bool_scalar(nchw)]
    if draw.newer_forms:
        trailing += map(bool_scalar, draw.choice([(False, False), (True, False), (False, True), (False, True)]))
    x = draw.image(draw.randint(1, 2), draw.randint(2, 6), draw.randint(2, 6), draw.pick(CHANNELS, REAL_CHANNELS), nchw)
    if draw.newer() and draw.flag():
        size = [draw.float_scalar(draw.choice([0.5, 1.5, 2.0])) for _ in "wh"]
    else:
        size = int_scalars(draw.randint(1, 11), draw.randint(1, 11))
    return [x, *size, *trailing], [result_like(x)]

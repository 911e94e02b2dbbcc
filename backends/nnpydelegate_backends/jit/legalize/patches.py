"""Turn a convolution with many weights into a matrix product of its patches, which streams the weights better."""

import math
from collections.abc import Sequence

import numpy as np

from nnpydelegate.nnapi.sizes import typical
from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.expr import Load, Result
from nnpydelegate_backends.compiler.ir.steps import Convolution, Elementwise, MatrixProduct, Step
from nnpydelegate_backends.compiler.ir.views import View, borders

FEWEST_WEIGHTS = 2**17
CHANNEL_MULTIPLE = 16
MOST_COPIED_BYTES = 2**20  # patches that have to be written out must stay in cache
MOST_PIXELS_OF_3X3 = 64  # with more, Winograd's method is better


def multiply_patches(steps: Sequence[Step]) -> list[Step]:
    return [
        each.also_for(step) if each is not step else step
        for step in steps
        for each in (isinstance(step, Convolution) and as_product(step)) or [step]
    ]


def as_product(step: Convolution) -> list[Step] | None:
    x, out, rows, columns = step.x, step.out, step.rows, step.columns
    pixels, channels, depth = math.prod(out.shape[:3]), out.shape[3], math.prod(step.weights.shape[1:])
    is_3x3 = all((each.size, each.stride) == (3, 1) for each in (rows, columns))
    if step.weights.size < FEWEST_WEIGHTS or channels % CHANNEL_MULTIPLE or depth * x.dtype.itemsize % 4:
        return None
    flat = {view: view.try_reshape((pixels, channels)) for view in (out, *expr.views(step.value))}
    if (
        (is_3x3 and typical(pixels) > MOST_PIXELS_OF_3X3)
        or min(map(typical, (rows.before, columns.before))) < 0
        or None in flat.values()
    ):
        return None
    added: list[Step] = []
    paddings = (0, 0), rows.padding(x.shape[1], out.shape[1]), columns.padding(x.shape[2], out.shape[2]), (0, 0)
    whole, inside, edges = borders(x, paddings, x.dtype)
    if edges:
        fill = View.constant(np.array(x.zero_point, x.dtype))
        added += [
            *(Elementwise(edge, Load(fill.broadcast(edge.shape))) for edge in edges),
            Elementwise(inside, Load(x)),
        ]
        x = whole
    image, row, column, _ = x.strides
    strides = image, row * rows.stride, column * columns.stride, row * rows.dilation, column * columns.dilation, 1
    patches = x.restrided((*out.shape[:3], *step.weights.shape[1:]), strides)
    matrix = patches.try_reshape((pixels, depth))
    if matrix is None or not matrix.has_dense_channels:
        if typical(patches.size) * x.dtype.itemsize > MOST_COPIED_BYTES:
            return None
        matrix = View.temporary(x.dtype, (pixels, depth), x.scale, x.zero_point)
        added.append(Elementwise(matrix.reshaped(patches.shape), Load(patches)))
    value = expr.readdress(step.value, lambda view: view.reshaped((pixels, channels)))
    bias = Load(View.constant(step.bias).broadcast((pixels, channels)))
    value = expr.with_result(value, Result() + bias)
    return [
        *added,
        MatrixProduct(out.reshaped((pixels, channels)), value, matrix, step.weights.reshape(channels, depth)),
    ]

"""Reductions, and the normalizations that are built on them."""

import math
from collections.abc import Sequence

import numpy as np

from nnpydelegate.nnapi import Op, Operation
from nnpydelegate_backends.jit.cpu.codegen import elementary
from nnpydelegate_backends.jit.cpu.codegen.pointer import element_type
from nnpydelegate_backends.jit.cpu.codegen.value import Value
from nnpydelegate_backends.jit.cpu.kernels.normalization import L2Normalization, Softmax
from nnpydelegate_backends.jit.cpu.kernels.reduction import ArgExtreme, Fold, Reduction
from nnpydelegate_backends.jit.ir.expr import Expr, Load, Result, apply, saturate
from nnpydelegate_backends.jit.ir.views import View, inverse
from nnpydelegate_backends.jit.lower.layout import bind_image, channels_last
from nnpydelegate_backends.jit.lower.movement import padded
from nnpydelegate_backends.jit.lower.quantization import from_real, limits, real, rounded
from nnpydelegate_backends.jit.lower.steps import Steps, lowers, require


def fold_of(name: str, x: View) -> Fold:
    if x.dtype.kind == "b":
        return Fold(Value.__and__, "i32", 1) if name == "REDUCE_ALL" else Fold(Value.__or__, "i32", 0)
    element = element_type(x.dtype) if x.dtype.itemsize >= 4 else "i32"
    lowest, highest = (-elementary.LARGEST, elementary.LARGEST) if x.dtype.kind == "f" else limits(x)
    return {
        "MEAN": Fold(Value.__add__, element, 0),
        "REDUCE_SUM": Fold(Value.__add__, element, 0),
        "REDUCE_PROD": Fold(Value.__mul__, element, 1),
        "REDUCE_MAX": Fold(Value.maximum, element, lowest),
        "REDUCE_MIN": Fold(Value.minimum, element, highest),
    }[name]


def _reduced_last(x: View, axes: Sequence[int]) -> tuple[View, tuple[int, ...]]:
    """The view with these axes moved to the end, and the shape of those before them, of which there is at least one."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    x = x.transposed([*kept, *axes])
    x = x if kept else x.broadcast((1, *x.shape))
    return x, x.shape[: len(kept) or 1]


@lowers(Op.MEAN, Op.REDUCE_SUM, Op.REDUCE_PROD, Op.REDUCE_MAX, Op.REDUCE_MIN, Op.REDUCE_ALL, Op.REDUCE_ANY)
def reduction(steps: Steps, op: Operation) -> None:
    x, kept = _reduced_last(steps.view(op.inputs[0]), op.params.axes)
    out, count = steps.storage(op.outputs[0], kept), x.size // math.prod(kept)
    divisor = count if op.type is Op.MEAN else 1
    value: Expr = Result()
    if x.scale and op.type in (Op.REDUCE_MAX, Op.REDUCE_MIN):
        value = saturate(value, out.zero_point - x.zero_point, *limits(out))
    elif x.scale:
        require(op.type is not Op.REDUCE_PROD, "there is no quantized product")
        require(count * 256**x.dtype.itemsize < 2**31, "its sum might overflow")
        scale = float(np.float32(x.scale) / np.float32(out.scale) * np.float32(1 / divisor))
        value = rounded(apply(lambda total: (total - count * x.zero_point).to("float") * scale, value), out)
    elif divisor > 1:
        value = apply(lambda total: total / divisor, value)
    steps.bind(op.outputs[0], steps.add(Reduction(steps.target, out, value, Load(x), fold_of(op.type.name, x))))


@lowers(Op.ARGMAX, Op.ARGMIN)
def arg_extreme(steps: Steps, op: Operation) -> None:
    x, kept = _reduced_last(steps.view(op.inputs[0]), [op.params.axis])
    require(x.dtype.kind != "b", "its input is boolean")
    fold = fold_of("REDUCE_MAX" if op.type is Op.ARGMAX else "REDUCE_MIN", x)
    fold = fold._replace(identity=math.copysign(math.inf, fold.identity)) if x.dtype.kind == "f" else fold
    out = steps.storage(op.outputs[0], kept)
    value = apply(lambda position: position.to(element_type(out.dtype)), Result())
    steps.bind(op.outputs[0], steps.add(ArgExtreme(steps.target, out, value, Load(x), fold)))


@lowers(Op.SOFTMAX, Op.LOG_SOFTMAX, Op.L2_NORMALIZATION)
def normalization(steps: Steps, op: Operation) -> None:
    x, axis = steps.view(op.inputs[0]), op.params.axis
    require(x.dtype.itemsize != 2, "TFLite defines the 16-bit form by a coarse table")
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    x = x.transposed(order)
    out = steps.storage(op.outputs[0], x.shape)
    value = from_real(Result(), out)
    if op.type is Op.L2_NORMALIZATION:
        steps.add(L2Normalization(steps.target, out, value, real(x)))
    else:
        require(op.params.beta > 0, "its beta is not above 0")
        steps.add(Softmax(steps.target, out, value, real(x), op.params.beta, op.type is Op.LOG_SOFTMAX))
    steps.bind(op.outputs[0], out.transposed(inverse(order)))


@lowers(Op.LOCAL_RESPONSE_NORMALIZATION)
def local_response(steps: Steps, op: Operation) -> None:
    params, x = op.params, steps.view(op.inputs[0])
    require(params.bias > 0 and params.alpha >= 0 and params.beta > 0, "it may raise a negative number to a power")
    radius = min(params.radius, x.shape[params.axis])
    wide = padded(steps, x, [(radius, radius) if axis == params.axis else (0, 0) for axis in range(len(x.shape))], 0)
    neighbours = wide.restrided((*x.shape, 2 * radius + 1), (*wide.strides, wide.strides[params.axis]))

    def scaled(total: Value, centre: Value) -> Value:
        return centre * elementary.exp(elementary.log(total.multiply_add(params.alpha, params.bias)) * -params.beta)

    out, squares = steps.storage(op.outputs[0]), apply(lambda value: value * value, Load(neighbours))
    step = Reduction(steps.target, out, apply(scaled, Result(), Load(x)), squares, fold_of("REDUCE_SUM", x))
    steps.bind(op.outputs[0], steps.add(step))


@lowers(Op.INSTANCE_NORMALIZATION)
def instance_normalization(steps: Steps, op: Operation) -> None:
    params, x = op.params, channels_last(op, steps.view(op.inputs[0]))
    images, height, width, channels = x.shape

    def mean(source: Expr) -> View:
        out = View.temporary(np.float32, (images, channels))
        value = apply(lambda total: total / (height * width), Result())
        steps.add(Reduction(steps.target, out, value, source, fold_of("MEAN", x)))
        return out.reshaped((images, 1, 1, channels)).broadcast(x.shape)

    order = (0, 3, 1, 2)
    centre = mean(Load(x.transposed(order)))
    variance = mean(apply(lambda a, b: (a - b) * (a - b), Load(x.transposed(order)), Load(centre.transposed(order))))

    def normalized(value: Value, centre: Value, variance: Value) -> Value:
        deviation = (variance + params.epsilon).intrinsic("sqrt")
        standard: Value = (value - centre) / deviation
        return standard.multiply_add(params.gamma, params.beta)

    out = steps.storage(op.outputs[0], x.shape)
    bind_image(steps, op, steps.assign(out, apply(normalized, Load(x), Load(centre), Load(variance))))

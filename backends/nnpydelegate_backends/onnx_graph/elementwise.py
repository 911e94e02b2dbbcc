"""Arithmetic, comparisons, activations and conversions. All of them work in whatever axis order is at hand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Activation, Op, Operand, Operation
from nnpydelegate_backends.onnx_graph.edges import BadValue
from nnpydelegate_backends.onnx_graph.table import is_int16, is_real, translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter

Formula = Callable[..., str]

ONNX_NAMES: dict[Any, str] = {
    Op.ABS: "Abs",
    Op.CEIL: "Ceil",
    Op.COS: "Cos",
    Op.EXP: "Exp",
    Op.FLOOR: "Floor",
    Op.HARD_SWISH: "HardSwish",
    Op.LOG: "Log",
    Op.LOGICAL_NOT: "Not",
    Op.LOGISTIC: "Sigmoid",
    Op.NEG: "Neg",
    Op.RELU: "Relu",
    Op.ROUND: "Round",
    Op.SIN: "Sin",
    Op.SQRT: "Sqrt",
    Op.TANH: "Tanh",
    Op.ADD: "Add",
    Op.SUB: "Sub",
    Op.MUL: "Mul",
    Op.LOGICAL_AND: "And",
    Op.LOGICAL_OR: "Or",
    Op.EQUAL: "Equal",
    Op.GREATER: "Less",  # with the inputs swapped, because OpenVINO finds NaN greater than anything
    Op.GREATER_EQUAL: "LessOrEqual",
    Op.LESS: "Less",
    Op.LESS_EQUAL: "LessOrEqual",
}
BOUNDS: dict[Any, tuple[float, float]] = {Op.RELU1: (-1.0, 1.0), Op.RELU6: (0.0, 6.0), Op.RELU_0_TO_1: (0.0, 1.0)}
GELU_IS_IDENTITY = 10.0  # from here up, in float32


def elementwise(*types: Op, arity: int = 1) -> Callable[[Formula], Formula]:
    """Translate with `formula(graph, op, *values)`, given the first `arity` inputs in one common order."""

    def enter(formula: Formula) -> Formula:
        @translates(*types)
        def translate(graph: GraphWriter, op: Operation) -> None:
            operands = op.inputs[:arity]
            order = graph.order_of(*operands)
            result = formula(graph, op, *(graph.read(operand, order) for operand in operands))
            (output,) = op.outputs
            if len(order) < len(output.shape):  # a rank-0 result that is declared as (1,)
                result, order = graph.add("Reshape", result, [1]), (0,)
            graph.write(output, result, order, getattr(op.params, "activation", Activation.NONE))

        return formula

    return enter


@elementwise(Op.ABS, Op.CEIL, Op.COS, Op.FLOOR, Op.LOGICAL_NOT, Op.NEG, Op.RELU, Op.ROUND, Op.SIN)
@elementwise(Op.LOGICAL_AND, Op.LOGICAL_OR, arity=2)
def same_in_onnx(graph: GraphWriter, op: Operation, *values: str) -> str:
    return graph.apply(ONNX_NAMES[op.type], *values)


@elementwise(Op.MAXIMUM, Op.MINIMUM, arity=2)
def extreme(graph: GraphWriter, op: Operation, a: str, b: str) -> str:
    """If either is NaN, TFLite gives the second. XNNPACK first swaps them if the second is a single number."""
    if not graph.may_meet_non_finite():
        return graph.add("Max" if op.type is Op.MAXIMUM else "Min", a, b)
    if math.prod(op.inputs[1].shape) == 1 < math.prod(op.inputs[0].shape):
        a, b = b, a
    return graph.add("Where", graph.add("Less", *((b, a) if op.type is Op.MAXIMUM else (a, b))), a, b)


@elementwise(Op.ADD, Op.SUB, Op.MUL, arity=2)
def arithmetic(graph: GraphWriter, op: Operation, a: str, b: str) -> str:
    require(is_real(op.outputs[0]) or op.params.activation is Activation.NONE, "integers take no fused activation")
    return graph.add(ONNX_NAMES[op.type], a, b)


@elementwise(Op.LOGISTIC, Op.TANH)
def sigmoid(graph: GraphWriter, op: Operation, x: str) -> str:
    require(not is_int16(op.inputs[0]), "TFLite's int16 table is several steps from the function itself")
    return graph.apply(ONNX_NAMES[op.type], x)


@elementwise(Op.EXP, Op.LOG, Op.SQRT, Op.HARD_SWISH)
def float_function(graph: GraphWriter, op: Operation, x: str) -> str:
    _require_float(op)
    return graph.apply(ONNX_NAMES[op.type], x)


@elementwise(Op.POW, arity=2)
def power(graph: GraphWriter, op: Operation, x: str, y: str) -> str:
    _require_float(op)
    result, exponent = graph.add("Pow", x, y), op.inputs[1].plain
    if exponent is not None and (np.abs(exponent) == 0.5).all():  # runtimes take a root, which is NaN at -inf
        return graph.add("Where", graph.add("Equal", x, -np.inf), graph.add("Pow", np.inf, y), result)
    return result


@elementwise(*BOUNDS)
def clamp(graph: GraphWriter, op: Operation, x: str) -> str:
    return graph.apply("Clip", x, *BOUNDS[op.type])


@elementwise(Op.RSQRT)
def rsqrt(graph: GraphWriter, op: Operation, x: str) -> str:
    _require_float(op)
    return graph.add("Reciprocal", graph.add("Sqrt", x))


@elementwise(Op.ELU, Op.LEAKY_RELU)
def leaky(graph: GraphWriter, op: Operation, x: str) -> str:
    return graph.apply("Elu" if op.type is Op.ELU else "LeakyRelu", x, alpha=float(op.params.alpha))


@elementwise(Op.GELU)
def gelu(graph: GraphWriter, op: Operation, x: str) -> str:
    if op.params.approximate:
        cubic = graph.add("Add", x, graph.add("Mul", graph.add("Pow", x, 3.0), 0.044715))
        gate = graph.add("Tanh", graph.add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = graph.add("Erf", graph.add("Div", x, math.sqrt(2)))
    result = graph.add("Mul", graph.add("Mul", x, 0.5), graph.add("Add", gate, 1.0))
    if graph.overflows_in_gelu and graph.may_meet_non_finite():
        return graph.add("Where", graph.add("Less", GELU_IS_IDENTITY, x), x, result)
    return result


@translates(Op.PRELU)
def prelu(graph: GraphWriter, op: Operation) -> None:
    (x, alpha), (output,) = op.inputs, op.outputs
    require(x.shape == output.shape, "ONNX broadcasts the slope, but not the input")
    order = graph.order_of(x)
    slope = graph.read(alpha, order)
    if len(alpha.shape) == 1:  # which OpenVINO would take for the channels of NCHW
        slope = graph.add("Reshape", slope, [alpha.shape[0] if axis == len(order) - 1 else 1 for axis in order])
    source = graph.read(x, order)
    result = graph.add("PRelu", source, slope)
    if is_real(x) and (alpha.value is None or not np.isfinite(alpha.value).all()):  # some runtimes multiply zero by it
        result = graph.add("Where", graph.add("Equal", source, 0.0), source, result)
    graph.write(output, result, order)


@elementwise(Op.SQUARED_DIFFERENCE, arity=2)
def squared_difference(graph: GraphWriter, op: Operation, a: str, b: str) -> str:
    difference = graph.add("Sub", a, b)
    # Runtimes find layer normalization by its Pow.
    return graph.add("Pow", difference, 2.0) if is_real(op.inputs[0]) else graph.add("Mul", difference, difference)


@elementwise(Op.DIV, Op.FLOOR_DIV, Op.FLOOR_MOD, arity=2)
def divide(graph: GraphWriter, op: Operation, a: str, b: str) -> str:
    if is_real(op.inputs[0]):
        _require_float(op)
        require(op.type is not Op.FLOOR_MOD, "runtimes differ on the remainder of floats")
        if op.type is Op.DIV:
            return graph.divide(a, b)
        if op.inputs[1].plain is None or not op.inputs[1].plain.all():
            graph.fail_if(graph.add("Equal", b, 0.0), BadValue.DIVISOR)
        return graph.add("Floor", graph.divide(a, b))
    divisor = op.inputs[1].value
    # A bad integer division ends the process, so it must be ruled out beforehand.
    require(divisor is not None and (divisor > 0).all(), "an integer divisor must be a positive constant")
    # Div rounds toward zero, which is one too high for a negative remainder. No step here can overflow.
    quotient = graph.add("Div", a, b)
    remainder = graph.add("Sub", a, graph.add("Mul", quotient, b))
    dtype = op.inputs[0].dtype
    excess = graph.cast(graph.add("Less", remainder, np.zeros((), dtype)), dtype)
    if op.type is Op.FLOOR_MOD:
        return graph.add("Add", remainder, graph.add("Mul", excess, b))
    return graph.add("Sub", quotient, excess)


@elementwise(Op.EQUAL, Op.NOT_EQUAL, Op.GREATER, Op.GREATER_EQUAL, Op.LESS, Op.LESS_EQUAL, arity=2)
def compare(graph: GraphWriter, op: Operation, a: str, b: str) -> str:
    require(not op.inputs[0].type.is_quantized, "TFLite compares quantized values after a rounding that ONNX lacks")
    if op.inputs[0].dtype == np.bool_:
        a, b = graph.cast(a, np.int32), graph.cast(b, np.int32)
    if op.type is Op.NOT_EQUAL:
        return graph.add("Not", graph.add("Equal", a, b))
    return graph.add(ONNX_NAMES[op.type], *((b, a) if op.type in (Op.GREATER, Op.GREATER_EQUAL) else (a, b)))


@elementwise(Op.SELECT, arity=3)
def select(graph: GraphWriter, op: Operation, condition: str, a: str, b: str) -> str:
    if op.outputs[0].dtype == np.bool_:
        return graph.add("Or", graph.add("And", condition, a), graph.add("And", graph.add("Not", condition), b))
    return graph.add("Where", condition, a, b)


@elementwise(Op.QUANTIZE, Op.DEQUANTIZE)
def requantize(graph: GraphWriter, op: Operation, x: str) -> str:
    require(is_real(op.inputs[0]) and is_real(op.outputs[0]), "plain integers are not requantized")
    return x  # reading and writing do the work


@elementwise(Op.CAST)
def cast(graph: GraphWriter, op: Operation, x: str) -> str:
    source, target = op.inputs[0], op.outputs[0]
    require(_holds_raw_values(source) and _holds_raw_values(target), "only a scale of 1 and zero point of 0 are cast")
    if target.type.is_quantized:
        require(source.dtype == np.bool_ or np.can_cast(source.dtype, target.dtype), "the values may not fit the type")
    if target.dtype == np.bool_:
        return graph.add("Not", graph.add("Equal", graph.cast(x, np.float32), 0.0))
    if target.dtype == np.float16:
        return _rounded_to_float16(graph, graph.cast(x, np.float32))
    if is_real(target):
        return graph.cast(x, np.float32)
    dtype = graph.edge_dtype(target)
    return _saturated(graph, x, dtype) if source.dtype.kind == "f" else graph.cast(x, dtype)


def _saturated(graph: GraphWriter, x: str, dtype: np.dtype[Any]) -> str:
    """ONNX leaves a float outside the integer's range undefined. LiteRT saturates, and takes NaN as too large."""
    limits = np.iinfo(dtype)
    fits_above = graph.add("Less", x, -float(limits.min))
    whole = graph.cast(graph.add("Max", x, float(limits.min)), dtype)
    return graph.add("Where", fits_above, whole, np.array(limits.max, dtype))


def _rounded_to_float16(graph: GraphWriter, x: str) -> str:
    return graph.cast(graph.cast(x, np.float16), np.float32)


def _holds_raw_values(operand: Operand) -> bool:
    return not operand.type.is_quantized or (operand.scale, operand.zero_point) == (1, 0)


def _require_float(op: Operation) -> None:
    require(op.inputs[0].dtype.kind == "f", f"only float {op.type.name} is translated")

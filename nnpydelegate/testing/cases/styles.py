"""Which operations have cases of each style, and the special values of the extreme ones.

Only what a stock interpreter settles is drawn. Where TFLite's own kernels disagree, the value is left out here or the
result is left open in `comparison.py`.
"""

import numpy as np

from nnpydelegate.nnapi import Array, Op, Operand, OperandType, Operation
from nnpydelegate.testing.cases.draw import F16, F32, I32, I64, Draw, Style


def _ops(names: str) -> frozenset[Op]:
    return frozenset(Op[name] for name in names.split())


_ARITHMETIC = _ops("ADD SUB MUL DIV MAXIMUM MINIMUM POW PRELU SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD")
_COMPARISONS = _ops("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
_UNARY = _ops(
    "ABS NEG EXP LOG SQRT RSQRT SIN COS FLOOR CEIL ROUND RELU RELU1 RELU6 RELU_0_TO_1 LOGISTIC TANH ELU LEAKY_RELU "
    "GELU HARD_SWISH QUANTIZE DEQUANTIZE CAST"
)
_LAYERS = _ops("CONV_2D DEPTHWISE_CONV_2D GROUPED_CONV_2D TRANSPOSE_CONV_2D FULLY_CONNECTED BATCH_MATMUL")
_POOLS = _ops("AVERAGE_POOL_2D MAX_POOL_2D")
_SUMS = _ops("MEAN REDUCE_SUM REDUCE_PROD CUMSUM SOFTMAX LOG_SOFTMAX L2_NORMALIZATION")
_SEARCHES = _ops("REDUCE_MAX REDUCE_MIN ARGMAX ARGMIN")
_MOVES = _ops(
    "RESHAPE TRANSPOSE CONCATENATION PACK SPLIT SLICE STRIDED_SLICE PAD PAD_V2 MIRROR_PAD REVERSE TILE BROADCAST_TO "
    "GATHER GATHER_ND EMBEDDING_LOOKUP SELECT DEPTH_TO_SPACE SPACE_TO_DEPTH RESIZE_NEAREST_NEIGHBOR "
    "DYNAMIC_UPDATE_SLICE"
)
_ELEMENTWISE = _ARITHMETIC | _COMPARISONS | _UNARY

_OPERATIONS = {
    Style.PLAIN: frozenset(Op),
    Style.LARGE: _LAYERS
    | _POOLS
    | _SEARCHES
    | _ops(
        "ADD SUB MUL PRELU SQUARED_DIFFERENCE LOGISTIC TANH HARD_SWISH LEAKY_RELU GELU RELU RELU6 QUANTIZE DEQUANTIZE "
        "MEAN SOFTMAX L2_NORMALIZATION CONCATENATION TRANSPOSE PAD STRIDED_SLICE GATHER RESIZE_BILINEAR "
        "RESIZE_NEAREST_NEIGHBOR"
    ),
    Style.EXTREME: _ELEMENTWISE | _LAYERS | _POOLS | _SUMS | _SEARCHES | _MOVES | {Op.ONE_HOT},
    Style.EMPTY: _ELEMENTWISE
    | _POOLS
    | _ops(
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MEAN REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY SOFTMAX TRANSPOSE "
        "CONCATENATION PACK SPLIT EXPAND_DIMS PAD GATHER SELECT RESIZE_BILINEAR"
    ),
    Style.INVALID: _ops("GATHER GATHER_ND EMBEDDING_LOOKUP FLOOR_DIV FLOOR_MOD"),
    Style.STORED: _ops("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED EMBEDDING_LOOKUP"),
}

# One special value spreads to many results, so these get only a few, and none so large that the order of a sum matters.
_MIXING = _LAYERS | _POOLS | _SUMS | _SEARCHES
# Which side of a comparison a NaN falls on, or which integer it becomes, differs between kernels and processors.
_WITHOUT_NAN = _SEARCHES | _ops("MAXIMUM MINIMUM MAX_POOL_2D QUANTIZE")
# XNNPACK's approximations of these break down before the range of float32 ends. A huge power enlarges any rounding.
_LARGEST = {Op.SIN: 100.0, Op.COS: 100.0, Op.POW: 0.0} | dict.fromkeys(_ops("LOG SQRT RSQRT HARD_SWISH GELU"), 2e19)


def has_style(op: Op, type: OperandType, style: Style) -> bool:
    if style is Style.LARGE and type in (F16, I32, I64):
        return False  # real models do not compute in these
    if style is Style.EXTREME and (type.dtype == np.bool_ or (op is Op.BATCH_MATMUL and type is I32)):
        return False
    if style is Style.INVALID and op is Op.FLOOR_MOD:
        return type is I32  # a float's remainder is NaN
    return op in _OPERATIONS[style] and (style is not Style.STORED or type is F32)


def make_extreme(draw: Draw, op: Operation) -> None:
    """Write special values into an operation's data, whether that is constant or not."""
    for position in _data_positions(op):
        operand = op.inputs[position]
        values = draw.inputs.get(operand, operand.value)
        assert values is not None
        if not (specials := _special_values(op, operand)).size:
            continue
        count = min(2, values.size) if op.type in _MIXING and values.dtype.kind == "f" else (values.size + 1) // 2
        if op.type in _SUMS and operand.type is I32:
            count = 1
        places = draw.arrays.choice(values.size, count, replace=False)
        values.flat[places] = np.resize(draw.arrays.permutation(specials), count)


def _data_positions(op: Operation) -> list[int]:
    if op.type in _COMPARISONS or op.type in _ARITHMETIC:
        # A zero divisor is another style's, and the lowest integer over -1 stops the processor.
        is_checked = op.type is Op.FLOOR_DIV or (op.type in (Op.DIV, Op.FLOOR_MOD) and op.inputs[0].type is I32)
        return [0] if is_checked else [0, 1]
    if op.type is Op.SELECT:
        return [1, 2]
    return [1] if op.type in (Op.PACK, Op.EMBEDDING_LOOKUP) else [0]


def _special_values(op: Operation, operand: Operand) -> Array:
    if operand.dtype.kind == "f":
        return _special_floats(op, operand)
    if operand.dtype.kind == "b":
        return np.empty(0)
    limits = np.iinfo(operand.dtype)
    if operand.type.is_quantized:
        return np.array([limits.max] if op.type is Op.RSQRT else [limits.min, limits.max])
    if op.type in _SUMS:
        return np.array([limits.max - 1000])  # too long for a float, with room for the other terms
    return np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 2**24 + 1], operand.dtype)


def _special_floats(op: Operation, operand: Operand) -> Array:
    values = [np.inf, -np.inf]
    is_cast_to_integer = op.type is Op.CAST and op.outputs[0].dtype.kind in "iu"
    if op.type not in _WITHOUT_NAN and not is_cast_to_integer:
        values.append(np.nan)
    if op.type is Op.QUANTIZE:  # the builtin kernel overflows on its way to an integer
        values = [1e4, -1e4]
    elif op.type not in _MIXING and operand.type is F32:
        largest = _LARGEST.get(op.type, np.inf) if isinstance(op.type, Op) else np.inf
        values += [sign * size for size in (100.0, 3e9, 2e19, 3e38) if size <= largest for sign in (1, -1)]
        values += [] if op.type is Op.RSQRT else [0.0, -0.0]
    return np.array(values, operand.dtype)

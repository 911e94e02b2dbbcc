"""One-node models fed with infinities, NaNs and the ends of integer ranges."""

import numpy as np

from nnpydelegate.testing import ModelBuilder

FLOATS = np.float32([np.inf, -np.inf, np.nan, 3e38, -3e38, 0.0, 1.5, -2.0])
_LIMITS = np.iinfo(np.int32)
INTEGERS = np.int32([_LIMITS.max, _LIMITS.min + 1, 46341, -7, 3])

UNARY = [
    "ABS",
    "CEIL",
    "COS",
    "ELU",
    "EXP",
    "FLOOR",
    "GELU",
    "HARD_SWISH",
    "LEAKY_RELU",
    "LOG",
    "LOGISTIC",
    "NEG",
    "RELU",
    "RELU6",
    "RELU_0_TO_1",
    "RELU_N1_TO_1",
    "ROUND",
    "RSQRT",
    "SIGN",
    "SIN",
    "SQRT",
    "SQUARE",
    "TANH",
]
BINARY = [
    "ADD",
    "DIV",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "MAXIMUM",
    "MINIMUM",
    "MUL",
    "POW",
    "PRELU",
    "SQUARED_DIFFERENCE",
    "SUB",
]
COMPARISONS = ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]
ALONG_ROWS = ["ARG_MAX", "ARG_MIN", "CUMSUM", "MEAN", "REDUCE_PROD", "SUM"]


def pairs(values):
    """Every value beside every other, as two vectors."""
    return [np.repeat(values, len(values)), np.tile(values, len(values))]


def _case(op, arrays, settings=(), dtype=None, shape=None, **options):
    def build(constant=False):
        """With `constant` the op reads constants, and a second node reads the op, so that it is folded."""
        b = ModelBuilder()
        inputs = [b.constant(array) if constant else b.input(array.shape, array.dtype) for array in arrays]
        y = b.op(op, [*inputs, *settings], shape or arrays[0].shape, dtype, **options)
        return b.build(b.op("RESHAPE", [y, list(y.shape)], y.shape) if constant else y), [] if constant else arrays

    return build


def _cases():
    rows, count = np.stack(pairs(FLOATS), 1), len(FLOATS) ** 2
    image, window = rows.reshape(1, count, 2, 1), {"padding": 1, "filter_width": 2, "filter_height": 1}
    for op in UNARY:
        yield op, _case(op, [FLOATS], **({"alpha": 0.5} if op == "LEAKY_RELU" else {}))
    yield "GELU approximate", _case("GELU", [FLOATS], approximate=True)
    for op in BINARY:
        yield op, _case(op, pairs(FLOATS[FLOATS != 0] if op == "FLOOR_DIV" else FLOATS))
    for exponent in (1.0, 2.0, 3.0, 2.5):
        yield f"POW {exponent}", _case("POW", [FLOATS], [exponent])
    yield (
        "ONE_HOT",
        _case("ONE_HOT", [np.int64([2**32 + 1, -(2**63), 2, -1])], [3, 1.0, 0.0], "float32", [4, 3], axis=-1),
    )
    for op in COMPARISONS:
        yield op, _case(op, pairs(FLOATS), dtype="bool")
    for op in ("REDUCE_MAX", "REDUCE_MIN"):  # whether stock's keep a NaN depends on its place in a vector register
        ordered = rows[~np.isnan(rows).any(1)]
        yield op, _case(op, [ordered], [1], None, [len(ordered)])
    for op in ALONG_ROWS:
        shape = [count, 2] if op == "CUMSUM" else [count]
        yield op, _case(op, [rows], [1], "int32" if op.startswith("ARG") else None, shape)
    for op in ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"):
        yield op, _case(op, [rows])
    for op in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"):
        yield op, _case(op, [image], shape=[1, count, 1, 1], **window)
    for activation in (0, 1, 3):
        fused = {"activation": activation}
        yield f"ADD {activation}", _case("ADD", pairs(FLOATS), **fused)
        yield (
            f"FULLY_CONNECTED {activation}",
            _case("FULLY_CONNECTED", [rows], [[[1.0, 0.5]], None], None, [count, 1], **fused),
        )
    yield "CONV_2D", _case("CONV_2D", [image], [[[[[1.0], [0.5]]]], [0.0]], None, [1, count, 1, 1], padding=1)
    yield "BATCH_MATMUL", _case("BATCH_MATMUL", [rows], [[[1.0], [0.5]]], None, [count, 1])
    for dtype in ("int32", "int64", "int16", "int8", "uint8", "bool"):
        yield f"CAST {dtype}", _case("CAST", [np.append(FLOATS, np.float32([3e9, -3e9, 300, -300, 7e4]))], dtype=dtype)
    for dtype in ("int8", "uint8"):
        yield f"QUANTIZE {dtype}", _case("QUANTIZE", [FLOATS], dtype=dtype, scale=0.5)
    for op in ("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "SQUARED_DIFFERENCE"):
        yield f"{op} int32", _case(op, pairs(INTEGERS))
    yield "POW int32", _case("POW", pairs(np.int32([0, 1, 2, 9])))
    for op in ("ABS", "NEG", "SIGN"):
        yield f"{op} int32", _case(op, [np.append(INTEGERS, np.int32(_LIMITS.min))])
    for op in ("SUM", "REDUCE_PROD"):
        yield f"{op} int32", _case(op, [np.stack(pairs(INTEGERS), 1)], [1], None, [len(INTEGERS) ** 2])
    for dtype in ("float32", "int16", "uint8"):
        yield f"CAST int32 to {dtype}", _case("CAST", [INTEGERS], dtype=dtype)


EXTREMES = dict(_cases())

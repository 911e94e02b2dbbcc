"""Operation codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nnpydelegate.nnapi.operand import Operand, Shape


class Op(IntEnum):
    """NNAPI's operations, under its names and numbers, then those of the EXTENDED level."""

    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEPTH_TO_SPACE = 5
    DEQUANTIZE = 6
    EMBEDDING_LOOKUP = 7
    FLOOR = 8
    FULLY_CONNECTED = 9
    HASHTABLE_LOOKUP = 10
    L2_NORMALIZATION = 11
    L2_POOL_2D = 12
    LOCAL_RESPONSE_NORMALIZATION = 13
    LOGISTIC = 14
    LSH_PROJECTION = 15
    LSTM = 16
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU1 = 20
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    RNN = 24
    SOFTMAX = 25
    SPACE_TO_DEPTH = 26
    SVDF = 27
    TANH = 28
    BATCH_TO_SPACE_ND = 29
    DIV = 30
    MEAN = 31
    PAD = 32
    SPACE_TO_BATCH_ND = 33
    SQUEEZE = 34
    STRIDED_SLICE = 35
    SUB = 36
    TRANSPOSE = 37
    ABS = 38
    ARGMAX = 39
    ARGMIN = 40
    AXIS_ALIGNED_BBOX_TRANSFORM = 41
    BIDIRECTIONAL_SEQUENCE_LSTM = 42
    BIDIRECTIONAL_SEQUENCE_RNN = 43
    BOX_WITH_NMS_LIMIT = 44
    CAST = 45
    CHANNEL_SHUFFLE = 46
    DETECTION_POSTPROCESSING = 47
    EQUAL = 48
    EXP = 49
    EXPAND_DIMS = 50
    GATHER = 51
    GENERATE_PROPOSALS = 52
    GREATER = 53
    GREATER_EQUAL = 54
    GROUPED_CONV_2D = 55
    HEATMAP_MAX_KEYPOINT = 56
    INSTANCE_NORMALIZATION = 57
    LESS = 58
    LESS_EQUAL = 59
    LOG = 60
    LOGICAL_AND = 61
    LOGICAL_NOT = 62
    LOGICAL_OR = 63
    LOG_SOFTMAX = 64
    MAXIMUM = 65
    MINIMUM = 66
    NEG = 67
    NOT_EQUAL = 68
    PAD_V2 = 69
    POW = 70
    PRELU = 71
    QUANTIZE = 72
    QUANTIZED_16BIT_LSTM = 73
    RANDOM_MULTINOMIAL = 74
    REDUCE_ALL = 75
    REDUCE_ANY = 76
    REDUCE_MAX = 77
    REDUCE_MIN = 78
    REDUCE_PROD = 79
    REDUCE_SUM = 80
    ROI_ALIGN = 81
    ROI_POOLING = 82
    RSQRT = 83
    SELECT = 84
    SIN = 85
    SLICE = 86
    SPLIT = 87
    SQRT = 88
    TILE = 89
    TOPK_V2 = 90
    TRANSPOSE_CONV_2D = 91
    UNIDIRECTIONAL_SEQUENCE_LSTM = 92
    UNIDIRECTIONAL_SEQUENCE_RNN = 93
    RESIZE_NEAREST_NEIGHBOR = 94
    QUANTIZED_LSTM = 95
    IF = 96
    WHILE = 97
    ELU = 98
    HARD_SWISH = 99
    FILL = 100
    RANK = 101
    BATCH_MATMUL = 102
    PACK = 103
    MIRROR_PAD = 104
    REVERSE = 105

    BROADCAST_TO = 1000  # x, shape
    CEIL = 1001  # x
    COS = 1002  # x
    CUMSUM = 1003  # x, axis, exclusive, reverse
    FLOOR_DIV = 1004  # a, b
    FLOOR_MOD = 1005  # a, b
    GATHER_ND = 1006  # x, indices
    GELU = 1007  # x, approximate
    LEAKY_RELU = 1008  # x, alpha
    ONE_HOT = 1009  # indices, depth, on value, off value (both one-element tensors), axis
    RELU_0_TO_1 = 1010  # x
    ROUND = 1011  # x; halves go to the even neighbour
    SQUARED_DIFFERENCE = 1012  # a, b
    DYNAMIC_UPDATE_SLICE = 1013  # x, update, a start for each axis, which is clamped so that the update fits


@dataclass(frozen=True)
class Extension:
    """Declares an operation that NNAPI lacks. Use it wherever an `Op` goes; two of one name are equal.

    `output_shapes(inputs)` gives a shape for each output, or raises ValueError to say what is wrong with the operands.
    Without it, the outputs keep the shapes that they were declared with.
    """

    name: str
    output_shapes: Callable[[Sequence[Operand]], Sequence[Shape]] | None = field(
        default=None, compare=False, repr=False
    )

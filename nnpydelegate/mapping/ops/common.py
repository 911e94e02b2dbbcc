"""Steps that several op families share."""

from collections.abc import Sequence

import numpy as np

from nnpydelegate import nnapi
from nnpydelegate.base.reasons import Cause, Reason, Trait
from nnpydelegate.mapping.builder import Argument, Builder
from nnpydelegate.mapping.operands import is_quantized
from nnpydelegate.mapping.wording import activation_name
from nnpydelegate.nnapi import EXTENDED, Activation, Op, Operand, OperandType
from nnpydelegate.tflite.graph import Node, TensorType

FLOAT32 = OperandType.TENSOR_FLOAT32
INT32 = OperandType.TENSOR_INT32
BOOL = OperandType.TENSOR_BOOL8
NONE = Activation.NONE
NHWC = False  # the value of NNAPI's layout flag
SAME, VALID = 1, 2


def real_input(b: Builder, index: int) -> Operand:
    """An input of a calculation. TFLite wraps plain 8-bit and 16-bit integers around where NNAPI would saturate."""
    operand = b.input(index)
    if operand.type.is_quantized and not is_quantized(b.tensor(index)):
        message = f"{b.role(index)} must be quantized, not plain {b.tensor(index).type.name.lower()}"
        b.require(False, Reason.QUANTIZATION, message, cause=Cause(Trait.SCALE, b.role(index), "a scale"))
    return operand


def all_inputs(b: Builder, node: Node) -> list[Operand]:
    return [b.input(index) for index in range(max(len(node.inputs), 1))]


def all_outputs(b: Builder, node: Node, count: int) -> list[Operand]:
    if count != len(node.outputs) or not count:
        b.refuse(Reason.OPERAND_VALUE, f"the node has {len(node.outputs)} outputs but describes {count}")
    return [b.output(index) for index in range(count)]


def number(value: float, typed_like: Operand) -> Operand:
    """A constant that broadcasts against any tensor of this type. A quantized one is exact, with a scale of its own."""
    shape = (1,) if typed_like.shape else ()
    if not typed_like.type.is_quantized:
        return nnapi.constant(typed_like.type, np.full(shape, value))
    zero_point = 0 if typed_like.dtype.kind == "i" else 128
    stored = np.full(shape, zero_point + int(np.sign(value)) * 64)
    return nnapi.constant(typed_like.type, stored, float(np.float32(abs(value) or 1) / 64), zero_point)


def emit_in_float(b: Builder, op: Op, inputs: Sequence[Argument], output: Operand) -> None:
    """Emit an operation, between DEQUANTIZE and QUANTIZE if its data is quantized."""
    if not output.type.is_quantized:
        b.emit(op, inputs, [output])
        return
    # TFLite's int16 kernels end up several steps from the float result.
    b.require(output.dtype.itemsize == 1, Reason.OPERAND_TYPE, "the output cannot be int16")
    floats = [to_float(b, x) if isinstance(x, Operand) else x for x in inputs]
    b.emit(Op.QUANTIZE, [b.apply(op, floats)], [output])


def emit_finite(b: Builder, op: Op, inputs: Sequence[Argument], output: Operand, *, is_signed: bool = False) -> None:
    """For the few float kernels that stop at the largest finite number even under XNNPACK. NaN stays NaN."""
    if not b.is_extended or output.type is not FLOAT32:
        b.emit(op, inputs, [output])
        return
    largest, result = float(np.finfo(np.float32).max), b.apply(op, inputs)
    if is_signed:
        result = b.apply(Op.MAXIMUM, [number(-largest, result), result])
    b.emit(Op.MINIMUM, [number(largest, result), result], [output])


def to_float(b: Builder, x: Operand) -> Operand:
    return b.apply(Op.DEQUANTIZE, [x], FLOAT32) if x.type.is_quantized else x


def has_same_quantization(first: Operand, second: Operand) -> bool:
    return not first.type.is_quantized or (first.scale, first.zero_point) == (second.scale, second.zero_point)


def require_same_quantization(b: Builder, operands: Sequence[Operand]) -> None:
    """For the ops where TFLite works on stored values, whatever their scales, and NNAPI would rescale them."""
    is_same = all(has_same_quantization(operands[0], operand) for operand in operands)
    found = ", ".join(dict.fromkeys(f"({operand.scale:g}, {operand.zero_point})" for operand in operands))
    message = f"inputs and output must share scale and zero point; they have {found}"
    b.require(is_same, Reason.QUANTIZATION, message, cause=Cause(Trait.MIXED_SCALES))


def require_no_activation(b: Builder, node: Node) -> None:
    message = f"{node.op} has no fused form; the activation is {activation_name(node.options.activation)}"
    b.require(node.options.activation == NONE, Reason.FUSED_ACTIVATION, message)


def padding_scheme(b: Builder, node: Node) -> int:
    padding = node.options.padding
    b.require(padding in (0, 1), Reason.OPERAND_VALUE, f"the padding must be SAME or VALID, not {padding}")
    return SAME if padding == 0 else VALID


def weights(b: Builder, index: int, x: Operand, hybrid_level: int = EXTENDED) -> Operand:
    """The weights applied to `x`. Quantized ones are dequantized for float data, from `hybrid_level` on."""
    if x.type is not FLOAT32:
        return b.input(index)
    if (stored := b.tensor(index).type) is not TensorType.FLOAT32:
        message = f"float data needs float32 weights, not {stored.name.lower()}"
        b.require(
            False,
            Reason.OPERAND_TYPE,
            message,
            until=hybrid_level,
            cause=Cause(Trait.COMPRESSED_WEIGHTS, "the weights"),
        )
    return b.float_weights(index)


def mark_dynamic_range(b: Builder, kernel: Operand) -> None:
    """Let backends quantize the layer's input where TFLite does: not for weights that come through a DEQUANTIZE.

    XNNPACK uses each row's own range whatever `asymmetric_quantize_inputs` says, and that is never the less accurate.
    """
    if (kernel.stored or kernel.blocks) and b.tensor(1).type is not TensorType.FLOAT32:
        kernel.input_quantization = "asymmetric"


def bias(b: Builder, index: int, x: Operand, kernel: Operand, units: int) -> Operand:
    """A layer's bias, zero if absent. TFLite takes a quantized one to have the scale of input times weights."""
    if not x.type.is_quantized:
        return b.float_weights(index) if b.has_input(index) else nnapi.constant(x.type, np.zeros(units, x.dtype))
    scale = float(np.float32(x.scale * kernel.scale))
    if not b.has_input(index):
        return nnapi.constant(INT32, np.zeros(units, np.int32), scale)
    operand = b.input(index)
    if operand.value is None or operand.type is not INT32:
        return operand
    return nnapi.constant(INT32, operand.value, scale)

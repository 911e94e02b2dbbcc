"""How a TFLite tensor is declared to NNAPI at each level."""

import dataclasses
import math

import numpy as np

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.mapping.facts import Facts
from nnpydelegate.mapping.fragment import Refused
from nnpydelegate.mapping.weights import dequantize, shift_to_unsigned
from nnpydelegate.nnapi import EXTENDED, Array, Operand, OperandType, Shape
from nnpydelegate.nnapi.operand import UNKNOWN_RANK
from nnpydelegate.tflite.graph import Tensor, TensorType

SIGNED_LEVEL = 30  # below it NNAPI has no int8 activations, and they are shifted to uint8
MAX_ELEMENTS = 2**31 - 1  # TFLite's kernels count in int32

_TYPES = {
    TensorType.FLOAT32: OperandType.TENSOR_FLOAT32,
    TensorType.FLOAT16: OperandType.TENSOR_FLOAT16,
    TensorType.INT32: OperandType.TENSOR_INT32,
    TensorType.INT64: OperandType.TENSOR_INT64,
    TensorType.BOOL: OperandType.TENSOR_BOOL8,
    TensorType.UINT8: OperandType.TENSOR_QUANT8_ASYMM,
    TensorType.INT8: OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
    TensorType.INT16: OperandType.TENSOR_QUANT16_SYMM,
}


class Operands:
    """What is known of each tensor at one set of shapes, and its one operand per level."""

    def __init__(self, facts: Facts, given_shapes: dict[Tensor, Shape]) -> None:
        self.facts = facts
        self.weights = facts.weights
        self.given_shapes = given_shapes
        self.inferred_shapes: dict[Tensor, Shape] = {}
        self.folded: dict[Tensor, Array] = {}  # values that only EXTENDED takes for constants
        self.tensors: dict[Operand, Tensor] = {}
        self._operands: dict[tuple[Tensor, int], Operand] = {}

    def shape(self, tensor: Tensor) -> Shape:
        if tensor in self.weights:
            return self.weights.shape(tensor)
        return self.inferred_shapes.get(tensor, self.given_shapes.get(tensor, tensor.shape))

    def value(self, tensor: Tensor, level: int) -> Array | None:
        if tensor in self.weights:
            _operand_type(tensor, is_constant=True)
            return self.weights.value(tensor)
        if tensor not in self.facts.producers and self.shape(tensor) == (0,):  # an empty constant has no data
            return np.empty(0, _operand_type(tensor, is_constant=True).dtype)
        return self.folded.get(tensor) if level == EXTENDED else None

    def get(self, tensor: Tensor, level: int) -> Operand:
        if (tensor, level) not in self._operands:
            shape = self.shape(tensor)
            check_size(shape)
            self._put(tensor, level, self._declare(tensor, level, shape, self.value(tensor, level)))
        return self._operands[tensor, level]

    def for_output(self, tensor: Tensor, level: int) -> Operand:
        """EXTENDED infers the shapes of outputs; every other level is held to them."""
        if level == EXTENDED and (tensor, level) not in self._operands:
            return self._declare(tensor, level, UNKNOWN_RANK, None)
        return self.get(tensor, level)

    def learn(self, tensor: Tensor, operand: Operand, is_mapped: bool) -> None:
        """Take note of what lowering its producer at EXTENDED found out about a tensor."""
        if is_mapped:
            self._put(tensor, EXTENDED, operand)
            if operand.value is not None:
                self.folded[tensor] = operand.value
        # The interpreter's word counts for more than that of a mapping which failed.
        if is_mapped or (operand.has_known_shape and tensor not in self.given_shapes):
            self.inferred_shapes[tensor] = operand.shape

    def _put(self, tensor: Tensor, level: int, operand: Operand) -> None:
        self._operands[tensor, level] = operand
        self.tensors[operand] = tensor

    def dequantized(self, tensor: Tensor, values: Array) -> Operand:
        """Dynamic-range weights as a float constant."""
        floats = self.weights.once(dequantize, tensor, values, tensor.quantization)
        return Operand(OperandType.TENSOR_FLOAT32, floats.shape, value=floats, stored=self._stored(tensor, values))

    def _stored(self, tensor: Tensor, values: Array) -> Operand | None:
        if values.dtype.itemsize != 1 or not _has_operand_quantization(tensor):
            return None
        operand_type = _TYPES[TensorType.INT8 if values.dtype.kind == "i" else TensorType.UINT8]
        return _with_quantization(Operand(operand_type, values.shape, value=values), tensor)

    def _declare(self, tensor: Tensor, level: int, shape: Shape, value: Array | None) -> Operand:
        operand_type = _operand_type(tensor, is_constant=value is not None)
        if level < EXTENDED and not shape:  # Android reads rank 0 as an unknown rank
            shape = (1,)
        if value is not None:
            value = value.reshape(shape)
        operand = _with_quantization(Operand(operand_type, shape, value=value), tensor)
        if operand.type is OperandType.TENSOR_QUANT8_ASYMM_SIGNED and level < SIGNED_LEVEL:
            operand.type, operand.zero_point = OperandType.TENSOR_QUANT8_ASYMM, operand.zero_point + 128
            if value is not None:
                operand.value = self.weights.once(shift_to_unsigned, tensor, value)
        source = self.weights.source(tensor)
        if source is not None and tensor.type is TensorType.FLOAT32:
            operand.stored = self._stored(source, self.weights.value(source).reshape(shape))
        return operand


def check_size(shape: Shape) -> None:
    if any(extent < 0 for extent in shape) or math.prod(shape) > MAX_ELEMENTS:
        message = f"a tensor must have 0 to {MAX_ELEMENTS} elements; one has shape {list(shape)}"
        raise Refused([Refusal(Reason.OPERAND_VALUE, message)])


def is_quantized(tensor: Tensor) -> bool:
    """Whether an integer tensor stands for real numbers."""
    is_narrow = tensor.type in (TensorType.UINT8, TensorType.INT8, TensorType.INT16, TensorType.INT4)
    return is_narrow and tensor.quantization is not None and bool(tensor.quantization.scales.any())


def like(operand: Operand, shape: Shape = UNKNOWN_RANK) -> Operand:
    """A new operand of the same type and quantization."""
    return dataclasses.replace(operand, shape=shape, value=None, stored=None, input_quantization=None)


def _operand_type(tensor: Tensor, is_constant: bool) -> OperandType:
    is_unpacked = tensor.type is TensorType.INT4 and is_constant
    if not (is_unpacked or tensor.type in _TYPES):
        raise Refused([Refusal(Reason.OPERAND_TYPE, f"NNAPI has no tensors of type {tensor.type.name.lower()}")])
    return _TYPES[TensorType.INT8 if is_unpacked else tensor.type]


def _has_operand_quantization(tensor: Tensor) -> bool:
    quantization = tensor.quantization
    if quantization is None or len(quantization.scales) <= 1:
        return True
    return tensor.type in (TensorType.INT8, TensorType.INT4) and not quantization.zero_points.any()


def _with_quantization(operand: Operand, tensor: Tensor) -> Operand:
    quantization = tensor.quantization
    if quantization is not None and is_quantized(tensor):
        if not _has_operand_quantization(tensor):
            message = f"per-channel tensors must be int8 with zero points of 0; tensor {tensor.index} is not"
            raise Refused([Refusal(Reason.QUANTIZATION, message)])
        if len(quantization.scales) > 1:
            operand.type = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
            operand.channel_scales = np.asarray(quantization.scales, np.float32)
            operand.channel_dim = quantization.dimension
        else:
            operand.scale, operand.zero_point = float(quantization.scales[0]), int(quantization.zero_points[0])
    elif operand.type.is_quantized:
        operand.scale = 1.0
    elif tensor.type is TensorType.INT32 and quantization is not None and len(quantization.scales) == 1:
        operand.scale = float(quantization.scales[0])  # a bias
    return operand

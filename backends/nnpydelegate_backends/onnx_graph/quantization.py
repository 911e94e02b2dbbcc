"""Converts between a quantized operand's stored integers and the real values that the graph computes with.

With integer kernels, an 8-bit conversion is QuantizeLinear or DequantizeLinear. Runtimes recognise an operator
between those two and run it in integers. Everything else is spelled out in float32, which they leave alone.
"""

import numpy as np
from numpy.typing import DTypeLike

from nnpydelegate.nnapi import Array, Operand
from nnpydelegate_backends.onnx_graph.nodes import Nodes


def scales_of(operand: Operand) -> Array:
    """One scale, or one per channel."""
    return np.asarray(operand.scale if operand.channel_scales is None else operand.channel_scales, np.float32)


def real_range(operand: Operand) -> tuple[float, float]:
    limits = np.iinfo(operand.dtype)
    return (limits.min - operand.zero_point) * operand.scale, (limits.max - operand.zero_point) * operand.scale


class Quantizer:
    def __init__(self, nodes: Nodes, integer_kernels: bool) -> None:
        self._nodes = nodes
        self._integer_kernels = integer_kernels
        self._known_steps: dict[tuple[str, Operand], str] = {}

    def is_native(self, operand: Operand) -> bool:
        return self._integer_kernels and operand.type.is_quantized and operand.dtype.itemsize == 1

    def dequantize(self, stored: str | Array, operand: Operand, channel_axis: int = 0) -> str:
        nodes, scales = self._nodes, scales_of(operand)
        if self.is_native(operand):
            zero_points = np.full(scales.shape, operand.zero_point, operand.dtype)
            return nodes.add("DequantizeLinear", stored, scales, zero_points, axis=channel_axis)
        if scales.ndim:
            scales = scales.reshape(-1, *[1] * (len(operand.shape) - channel_axis - 1))
        if isinstance(stored, np.ndarray):
            return nodes.name_of(np.asarray((stored.astype(np.float32) - operand.zero_point) * scales, np.float32))
        return nodes.add("Mul", nodes.add("Sub", nodes.cast(stored, np.float32), float(operand.zero_point)), scales)

    def quantize(self, real: str, operand: Operand, dtype: DTypeLike) -> str:
        nodes = self._nodes
        if self.is_native(operand):
            return nodes.add("QuantizeLinear", real, operand.scale, np.array(operand.zero_point, operand.dtype))
        return nodes.cast(nodes.add("Add", self.steps(real, operand), float(operand.zero_point)), dtype)

    def round(self, real: str, operand: Operand) -> str:
        """The nearest real values that the operand can hold."""
        if not self.is_native(operand):
            return self.round_in_float(real, operand)
        # Always unsigned: x86 has fast integer kernels for no other activations.
        zero_point = np.array(operand.zero_point - np.iinfo(operand.dtype).min, np.uint8)
        stored = self._nodes.add("QuantizeLinear", real, operand.scale, zero_point)
        return self._nodes.add("DequantizeLinear", stored, operand.scale, zero_point)

    def round_in_float(self, real: str, operand: Operand) -> str:
        return self._from_whole_steps(self.steps(real, operand), operand)

    def steps(self, real: str, operand: Operand) -> str:
        """The stored integers less the zero point, as floats."""
        known = self._known_steps.get((real, operand))
        return known or self._whole_steps(self._nodes.add("Div", real, operand.scale), operand)

    def from_steps(self, steps: str, operand: Operand) -> str:
        """The real values of a number of steps, once it is rounded and within range."""
        return self._from_whole_steps(self._whole_steps(steps, operand), operand)

    def _whole_steps(self, steps: str, operand: Operand) -> str:
        limits = np.iinfo(operand.dtype)
        low, high = float(limits.min - operand.zero_point), float(limits.max - operand.zero_point)
        return self._nodes.round_and_clip(steps, low, high)

    def _from_whole_steps(self, steps: str, operand: Operand) -> str:
        real = self._nodes.add("Mul", steps, operand.scale)
        self._known_steps[real, operand] = steps  # a reader of steps then skips this node, and so does the runtime
        return real

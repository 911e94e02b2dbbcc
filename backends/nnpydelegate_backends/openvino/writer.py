"""Writes ONNX around the places where OpenVINO computes something else than ONNX defines."""

import numpy as np

from nnpydelegate.nnapi import Operand
from nnpydelegate_backends.onnx_graph import GraphWriter
from nnpydelegate_backends.onnx_graph.writer import Order, channels_first


class OpenVinoWriter(GraphWriter):
    drops_nan = ("Clip", "Exp", "LogSoftmax", "Max", "Relu", "Softmax")
    overflows_in_gelu = True

    def divide(self, a: str, b: str) -> str:
        """OpenVINO divides truly only where both sides are variables (see `keep_divisions`)."""
        divisor = self.constants.get(b)
        if divisor is not None and (np.abs(np.frexp(divisor)[0]) == 0.5).all():  # these have an exact reciprocal
            return super().divide(a, b)
        return super().divide(self._as_variable(a), self._as_variable(b))

    def _as_variable(self, name: str) -> str:
        if (constant := self.constants.get(name)) is None:
            return name
        fixed = np.ascontiguousarray(constant)
        name = self.new_input(fixed.dtype, fixed.shape)
        self._edges.fixed[name] = fixed
        return name if constant.ndim else self.add("Squeeze", name, [0])

    def transpose(self, name: str, operand: Operand, permutation: Order) -> str:
        """OpenVINO turns NHWC into NCHW by aliasing. The alias goes astray if the tensor lies inside a concatenation
        or an output, so it is given a copy that has no other use.
        """
        is_computed = name not in self.inputs and not self.quantizer.is_native(operand)
        if permutation == channels_first(False) and is_computed and operand.dtype != bool:
            name = self.add("Max", name, name)
        return super().transpose(name, operand, permutation)

"""Writes ONNX from the operators and types that WebGPU has kernels for."""

import math
from typing import Any

import numpy as np
from onnx import helper

from nnpydelegate.nnapi import Operand
from nnpydelegate_backends.onnx_graph import GraphWriter
from nnpydelegate_backends.onnx_graph.nodes import Input

BOOL, INT32, FLOAT32 = map(np.dtype, (np.bool_, np.int32, np.float32))
COMPARISONS = ("Equal", "Less", "LessOrEqual")
NOT_FOR_BOOLEANS = ("Concat", "Identity", "ScatterElements", "Slice", "Split", "Tile", "Transpose")
WHOLE_FROM = 2.0**23  # every float32 from here up is a whole number, so adding this rounds
TAU_PARTS = (6.28125, math.tau - 6.28125)  # the first has so few bits that its multiples are exact
HALF_WORD = np.array(2**16, np.int32)


class WebGpuWriter(GraphWriter):
    """Shaders compute in 32 bits. Quantized operations are computed in float32 and rounded."""

    drops_nan = ("Clip", "Max", "Relu", "Softmax")

    def __init__(self) -> None:
        super().__init__(integer_ops=(), packs_int4=True)
        self._dtypes: dict[str, np.dtype[Any]] = {}

    def edge_dtype(self, operand: Operand) -> np.dtype[Any]:
        if operand.type.is_quantized or operand.dtype.kind == "f":
            return FLOAT32
        return BOOL if operand.dtype == BOOL else INT32

    def round_and_clip(self, value: str, low: float, high: float) -> str:
        return self._rounded(self.add("Clip", value, low, high), 1.5 * WHOLE_FROM)

    def add_many(self, op_type: str, results: int, *inputs: Input, **attributes: Any) -> list[str]:
        names = [self.name_of(value) for value in inputs]
        dtype = self._dtype(names[1 if op_type == "Where" else 0])
        if dtype == BOOL and op_type in NOT_FOR_BOOLEANS:
            floats = [self.cast(name, FLOAT32) if self._dtype(name) == BOOL else name for name in names]
            return [self.cast(name, BOOL) for name in self.add_many(op_type, results, *floats, **attributes)]
        if substitute := self._substitute(op_type, dtype, *names, **attributes):
            return [substitute]
        return self._native(op_type, results, dtype, *names, **attributes)

    def _native(self, op_type: str, results: int, dtype: np.dtype[Any], *names: str, **attributes: Any) -> list[str]:
        outputs = super().add_many(op_type, results, *names, **attributes)
        if op_type == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(attributes["to"])
        self._dtypes |= dict.fromkeys(outputs, BOOL if op_type in COMPARISONS else dtype)
        return outputs

    def _dtype(self, name: str) -> np.dtype[Any]:
        if name in self.constants:
            return self.constants[name].dtype
        return self.inputs[name][0] if name in self.inputs else self._dtypes[name]

    def _substitute(self, op_type: str, dtype: np.dtype[Any], x: str, *others: str, **attributes: Any) -> str | None:
        add = self.add
        if op_type == "Or":
            return add("Not", add("And", add("Not", x), add("Not", others[0])))
        if op_type == "Round":
            offset = add("Where", add("Less", x, 0.0), -WHOLE_FROM, WHOLE_FROM)
            return add("Where", add("Less", add("Abs", x), WHOLE_FROM), self._rounded(x, offset), x)
        if op_type in ("Cos", "Sin"):  # WebGPU promises their accuracy only between -pi and pi
            turns = add("Floor", add("Add", add("Mul", x, 1 / math.tau), 0.5))
            for part in TAU_PARTS:
                x = add("Sub", x, add("Mul", turns, part))
            return self._native(op_type, 1, dtype, x)[0]
        if op_type == "LogSoftmax":
            axes = [attributes["axis"]]
            shifted = add("Sub", x, add("ReduceMax", x, axes=axes))
            return add("Sub", shifted, add("Log", add("ReduceSum", add("Exp", shifted), axes)))
        if dtype == INT32 and op_type == "Neg":
            return add("Sub", np.zeros((), INT32), x)
        if dtype == INT32 and op_type == "Abs":
            return add("Max", x, add("Neg", x))
        if dtype == INT32 and op_type == "Slice":  # in two halves, each of which a float holds exactly
            high = add("Div", x, HALF_WORD)
            halves = (high, add("Sub", x, add("Mul", high, HALF_WORD)))
            high, low = (self.cast(add("Slice", self.cast(half, FLOAT32), *others), INT32) for half in halves)
            return add("Add", add("Mul", high, HALF_WORD), low)
        return None

    def _rounded(self, x: str, offset: Input) -> str:
        return self.add("Sub", self.add("Add", x, offset), offset)

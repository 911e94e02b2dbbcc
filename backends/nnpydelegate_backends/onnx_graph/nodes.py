"""Collects ONNX nodes and constants, and serializes them."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from nnpydelegate.nnapi import Array, Shape

# Old enough for every execution provider, new enough for every operator used here.
OPSET, IR_VERSION = 17, 8
MICROSOFT = "com.microsoft"  # the domain of MatMulNBits

Input = str | Array | float | tuple[int, ...] | list[int]
Signature = dict[str, tuple[np.dtype[Any], Shape]]


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Nodes:
    def __init__(self) -> None:
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self.constants: dict[str, Array] = {}
        self.inputs: Signature = {}
        self._counter = itertools.count()

    def new_name(self, prefix: str) -> str:
        return f"{prefix}_{next(self._counter)}"

    def new_input(self, dtype: DTypeLike, shape: Shape) -> str:
        name = self.new_name("input")
        self.inputs[name] = np.dtype(dtype), shape
        return name

    def name_of(self, value: Input) -> str:
        """Names stay; arrays become constants, as do floats (float32) and sequences of integers (int64)."""
        if isinstance(value, str):
            return value
        name = self.new_name("constant")
        if isinstance(value, tuple | list):
            self.constants[name] = np.array(value, np.int64)
        else:
            self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return name

    def add(self, op_type: str, *inputs: Input, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(self, op_type: str, results: int, *inputs: Input, **attributes: Any) -> list[str]:
        outputs = [self.new_name(op_type) for _ in range(results)]
        names = [self.name_of(value) for value in inputs]
        self._nodes.append((op_type, names, outputs, attributes))
        return outputs

    def cast(self, value: Input, dtype: DTypeLike) -> str:
        return self.add("Cast", value, to=element_type(dtype))

    def round_and_clip(self, value: str, low: float, high: float) -> str:
        """The limits are those of a quantized type."""
        return self.add("Clip", self.add("Round", value), low, high)

    def serialize(self, outputs: Signature) -> bytes:
        def declare(signature: Signature) -> list[Any]:
            return [
                helper.make_tensor_value_info(name, element_type(dtype), shape)
                for name, (dtype, shape) in signature.items()
            ]

        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        nodes = [
            helper.make_node(op_type, sources, results, name=results[0], **attributes)
            for op_type, sources, results, attributes in self._nodes
        ]
        graph = helper.make_graph(nodes, "partition", declare(self.inputs), declare(outputs), constants)
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain for node in nodes):
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
        return bytes(model.SerializeToString())

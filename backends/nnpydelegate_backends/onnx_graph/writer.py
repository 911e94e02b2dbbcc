"""The graph that translators write to. It tracks the axis order in which each operand is held.

ONNX convolves in NCHW. A result stays in the order that its operator gave it, and is transposed only when a reader
needs another. Most operators work in any order, so a convolutional network changes layout at its edges alone.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from nnpydelegate.nnapi import Activation, Array, Model, Op, Operand, Operation, Shape
from nnpydelegate_backends.onnx_graph.edges import BadValue, Edge, Edges, Translation
from nnpydelegate_backends.onnx_graph.nodes import Input, Nodes, Signature
from nnpydelegate_backends.onnx_graph.quantization import Quantizer, real_range

# The operand's axes, from the outermost in memory to the innermost.
Order = tuple[int, ...]


def natural(operand: Operand) -> Order:
    return tuple(range(len(operand.shape)))


def channels_first(nchw: bool) -> Order:
    """The order that makes an image NCHW."""
    return (0, 1, 2, 3) if nchw else (0, 3, 1, 2)


def arranged(values: Shape, order: Order) -> Shape:
    return tuple(values[axis] for axis in order)


class GraphWriter(Nodes):
    """Float and quantized operands are read and written as real values in float32; others keep their type.

    This class writes for ONNX Runtime. A subclass says where another runtime needs something else.
    """

    drops_nan: ClassVar[Collection[str]] = ()  # the operators that the runtime lets turn a NaN into a number
    overflows_in_gelu: ClassVar[bool] = False

    def __init__(self, integer_ops: Collection[Op] = frozenset(Op), packs_int4: bool = False) -> None:
        """The runtime may run `integer_ops` on its 8-bit kernels. Other quantized operations are computed in float32.

        With `packs_int4`, the runtime has MatMulNBits, which takes 4-bit weights as they are stored.
        """
        super().__init__()
        self.quantizer = Quantizer(self, bool(integer_ops))
        self.packs_int4 = packs_int4
        # While set, what is read and written passes a rounding in float, which integer kernels cannot spread through.
        self.fenced = False
        self._integer_ops = integer_ops
        self._held: dict[Operand, dict[Order, str]] = {}  # the first order is the one it was produced in
        self._inputs: dict[Operand, str] = {}
        self._edges = Edges()
        self._finite_given: frozenset[Operand] | None = None
        self._assumed_moderate: set[Operand] = set()
        self._input_extents: list[tuple[Operand, Array]] = []
        self._faults: list[str] = []

    def begin(self, op: Operation, finite_given: frozenset[Operand] | None) -> None:
        """`finite_given` has the inputs that must be moderate for the operation to meet only finite numbers."""
        self.fenced = op.type not in self._integer_ops
        has_floats = any(operand.dtype.kind == "f" for operand in op.inputs if operand.type.is_tensor)
        self._finite_given = finite_given if has_floats else frozenset()

    def may_meet_non_finite(self) -> bool:
        """For the current operation. Ask only where it matters: a no can cost a look at the inputs in every call."""
        self._assumed_moderate.update(self._finite_given or ())
        return self._finite_given is None

    def edge_dtype(self, operand: Operand) -> np.dtype[Any]:
        """The type in which an operand enters or leaves the graph."""
        return operand.dtype

    def divide(self, a: str, b: str) -> str:
        """The model's own division of floats, whose last bit a FLOOR or a CAST may show."""
        return self.add("Div", a, b)

    def transpose(self, name: str, operand: Operand, permutation: Order) -> str:
        return self.add("Transpose", name, perm=permutation)

    def order_of(self, *operands: Operand) -> Order:
        """The order in which the largest of these is at hand, among those of the highest rank."""
        rank = max(len(operand.shape) for operand in operands)
        computed = [
            operand
            for operand in operands
            if operand in self._held and operand not in self._inputs and len(operand.shape) == rank
        ]
        if not computed:
            return tuple(range(rank))
        return next(iter(self._held[max(computed, key=lambda operand: math.prod(operand.shape))]))

    def read(self, operand: Operand, order: Order | None = None) -> str:
        """An order of higher rank than the operand's adds leading axes, as broadcasting does."""
        name = self._read(operand, natural(operand) if order is None else order)
        return self._fence(name, operand)

    def write(
        self, operand: Operand, name: str, order: Order | None = None, activation: Activation = Activation.NONE
    ) -> None:
        if operand.type.is_quantized:
            # Rounding comes first, since anything between an operator and its rounding keeps it in float.
            name = self.quantizer.round(self._fence(name, operand), operand)
            (low, high), (lowest, highest) = activation.bounds, real_range(operand)
            if low > lowest + operand.scale / 2 or high < highest - operand.scale / 2:
                name = self.quantizer.round(self.activate(name, activation), operand)
        else:
            name = self.activate(name, activation)
        self._held[operand] = {natural(operand) if order is None else order: name}

    def activate(self, name: str, activation: Activation) -> str:
        if activation is Activation.NONE:
            return name
        if activation is Activation.RELU:
            return self.apply("Relu", name)
        return self.apply("Clip", name, *activation.bounds)

    def apply(self, op_type: str, x: str, *others: Input, **attributes: Any) -> str:
        """Add a function of each element of `x`, which gives NaN for NaN."""
        result = self.add(op_type, x, *others, **attributes)
        return self.unless_nan(x, result) if op_type in self.drops_nan and self.may_meet_non_finite() else result

    def without_nan(self, x: str, substitute: float) -> str:
        """For TFLite's searches for the largest or the smallest, which pass over NaN."""
        return self.add("Where", self.add("Equal", x, x), x, substitute) if self.may_meet_non_finite() else x

    def unless_nan(self, x: str, result: str) -> str:
        return self.add("Where", self.add("Equal", x, x), result, x)

    def read_indexes(self, indexes: Operand, extents: Array) -> str:
        """Indexes that are safe to use. The run fails on one outside its axis, where runtimes would read on."""
        name = self.read(indexes)
        if indexes in self._inputs:
            self._input_extents.append((indexes, extents))
            return name
        dtype = self.edge_dtype(indexes)
        clamped = self.add("Min", self.add("Max", name, np.zeros((), dtype)), np.asarray(extents - 1, dtype))
        self.fail_if(self.add("Not", self.add("Equal", name, clamped)), BadValue.INDEX)
        return clamped

    def fail_if(self, conditions: str, fault: BadValue) -> None:
        self._faults.append(self.add("Reshape", self.add("Where", conditions, float(fault), 0.0), [-1]))

    def finish(self, model: Model) -> Translation:
        edges = self._edges
        edges.outputs = [Edge(self._write_output(operand), self.edge_dtype(operand)) for operand in model.outputs]
        edges.inputs = [Edge(self._inputs[x], self.edge_dtype(x)) if x in self._inputs else None for x in model.inputs]
        edges.moderate = [position for position, x in enumerate(model.inputs) if x in self._assumed_moderate]
        edges.extents = [(model.inputs.index(x), extents) for x, extents in self._input_extents]
        outputs: Signature = {name: (dtype, _edge_shape(y)) for (name, dtype), y in zip(edges.outputs, model.outputs)}
        if self._faults:
            edges.fault = self.add("ReduceMax", self.add("Concat", *self._faults, axis=0))
            outputs[edges.fault] = np.dtype(np.float32), (1,)
        return Translation(self.serialize(outputs), edges)

    def _read(self, operand: Operand, order: Order) -> str:
        added = len(order) - len(operand.shape)
        if added:
            name = self._read(operand, tuple(axis - added for axis in order if axis >= added))
            if order == tuple(sorted(order)) or not operand.shape:
                return name
            shape = arranged((1,) * added + operand.shape, order)
            if name in self.constants:
                return self.name_of(self.constants.pop(name).reshape(shape))
            return self.add("Reshape", name, shape)
        if operand.is_constant:
            return self._read_constant(operand, order)
        if operand not in self._held:
            self._held[operand] = {natural(operand): self._read_input(operand)}
        held = self._held[operand]
        if order not in held:
            held[order] = self._rearrange(operand, order)
        return held[order]

    def _read_constant(self, operand: Operand, order: Order) -> str:
        # Decoding a copy leaves no floats behind in the operand, beside the runtime's own.
        value = replace(operand.stored).decoded.reshape(operand.shape) if operand.stored else operand.value
        assert value is not None
        return self._decode(value.transpose(order), operand, order)

    def _fence(self, name: str, operand: Operand) -> str:
        needed = self.fenced and self.quantizer.is_native(operand) and operand.channel_scales is None
        return self.quantizer.round_in_float(name, operand) if needed else name

    def _read_input(self, operand: Operand) -> str:
        name = self._inputs[operand] = self.new_input(self.edge_dtype(operand), _edge_shape(operand))
        if not operand.shape:
            name = self.add("Squeeze", name, [0])
        name = self._decode(name, operand, natural(operand))
        if operand.dtype == np.int8 and operand.channel_scales is None and self.quantizer.is_native(operand):
            name = self.quantizer.round(name, operand)  # changes no value, but makes it unsigned like the rest
        return name

    def _write_output(self, operand: Operand) -> str:
        name = self._read(operand, natural(operand))
        if not operand.shape:
            name = self.add("Reshape", name, [1])
        if operand.type.is_quantized:
            return self.quantizer.quantize(name, operand, self.edge_dtype(operand))
        return self.cast(name, np.float16) if self.edge_dtype(operand) == np.float16 else self.add("Identity", name)

    def _decode(self, stored: str | Array, operand: Operand, order: Order) -> str:
        if operand.type.is_quantized:
            channel_axis = 0 if operand.channel_scales is None else order.index(operand.channel_dim)
            return self.quantizer.dequantize(stored, operand, channel_axis)
        if operand.dtype != np.float16:
            return self.name_of(stored)
        return self.cast(stored, np.float32) if isinstance(stored, str) else self.name_of(stored.astype(np.float32))

    def _rearrange(self, operand: Operand, order: Order) -> str:
        current, name = next(iter(self._held[operand].items()))
        shape = operand.shape
        if [axis for axis in current if shape[axis] > 1] == [axis for axis in order if shape[axis] > 1]:
            return self.add("Reshape", name, arranged(shape, order))  # only axes of size 1 move
        return self.transpose(name, operand, tuple(map(current.index, order)))


def _edge_shape(operand: Operand) -> Shape:
    """Runtimes cannot share the memory of a rank-0 array, so it crosses the graph's edge as one of shape (1,)."""
    return operand.shape or (1,)

"""Building a model by hand, with NNAPI's lifecycle and result codes."""

from __future__ import annotations

import graphlib
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.compilation import Compilation, as_value
from nnpydelegate.nnapi.errors import InvalidOperation, NnapiError, ResultCode, Rule, require
from nnpydelegate.nnapi.levels import EXTENDED, LEVELS
from nnpydelegate.nnapi.model import Extension, Model, Operand, Operation
from nnpydelegate.nnapi.operand import UNKNOWN_EXTENT, UNKNOWN_RANK, OperandType
from nnpydelegate.nnapi.operations import drop_defaults, make_operation
from nnpydelegate.nnapi.quantization import quantization_fault

MAX_LOOP_TIMEOUT = 15.0


class _Added(NamedTuple):
    type: Op | Extension
    inputs: list[Operand]
    outputs: list[Operand]


class NnapiBuilder:
    """Add operands and operations, identify the inputs and outputs, `finish`, then `compile`.

    Operands are numbered as they are added. Every failure is an `NnapiError`.
    """

    def __init__(self, feature_level: int = EXTENDED) -> None:
        require(feature_level in LEVELS, f"unknown feature level {feature_level}")
        self._level = feature_level
        self._operands: list[Operand] = []
        self._added: list[_Added] = []
        self._inputs: list[Operand] = []
        self._outputs: list[Operand] = []
        self._relaxed = False
        self._closed = False  # finished, or found invalid
        self._model: Model | None = None
        self._operations: list[Operation] = []  # in the order added

    def add_operand(
        self,
        type: OperandType,
        dimensions: Sequence[int] = (),
        scale: float = 0.0,
        zero_point: int = 0,
        *,
        channel_scales: ArrayLike | None = None,
        channel_dim: int = 0,
    ) -> int:
        """A dimension of 0 is unknown, and so is the rank of a tensor with no dimensions."""
        self._require_open()
        require(type in list(OperandType), f"unknown operand type {type!r}")
        type, dimensions = OperandType(type), [int(extent) for extent in dimensions]
        require(type.is_tensor or not dimensions, f"{type.name} is a scalar, but has dimensions {dimensions}")
        require(min(dimensions, default=0) >= 0, f"dimensions cannot be negative: {dimensions}")
        shape = tuple(extent or UNKNOWN_EXTENT for extent in dimensions) or (UNKNOWN_RANK if type.is_tensor else ())
        operand = Operand(type, shape, float(np.float32(scale)), zero_point, channel_dim=channel_dim)
        if channel_scales is not None:
            operand.channel_scales = np.array(channel_scales, np.float32, ndmin=1)
        _check_quantization(operand)
        self._operands.append(operand)
        return len(self._operands) - 1

    def set_operand_value(self, index: int, value: ArrayLike | NnapiBuilder | None) -> None:
        """Make an operand a constant (copied now), a reference to a finished model, or with None, omitted."""
        self._require_open()
        (operand,) = self._find([index])
        require(operand not in (*self._inputs, *self._outputs), f"operand {index} is an input or output of the model")
        if isinstance(value, NnapiBuilder):
            require(operand.type is OperandType.MODEL, f"operand {index} is {operand.type.name}, not MODEL")
            operand.model = value.model
        elif value is None:
            operand.value, operand.omitted = None, True
        else:
            require(operand.type is not OperandType.MODEL, f"operand {index} takes a finished ModelBuilder")
            array = as_value(operand, value, f"operand {index}").copy()
            operand.shape, operand.value, operand.omitted = array.shape, array, False

    def add_constant(self, type: OperandType, value: ArrayLike, scale: float = 0.0, zero_point: int = 0) -> int:
        """`add_operand` and `set_operand_value` in one."""
        index = self.add_operand(type, np.shape(value), scale, zero_point)
        self.set_operand_value(index, value)
        return index

    def add_operation(self, type: Op | Extension, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Operations may come in any order. Counts and types are checked now, the other rules by `finish`."""
        self._require_open()
        require(isinstance(type, Extension) or type in list(Op), f"unknown operation {type!r}")
        added = _Added(type if isinstance(type, Extension) else Op(type), self._find(inputs), self._find(outputs))
        if added.type not in (Op.IF, Op.WHILE):  # their signatures are those of models that may not be set yet
            self._check_signature(added)
        self._added.append(added)

    def identify_inputs_and_outputs(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._require_open()
        indexes = [*inputs, *outputs]
        for index, operand in zip(indexes, self._find(indexes)):
            require(not _is_given(operand), f"operand {index} is constant or omitted, so not an input or output")
            require(indexes.count(index) == 1, f"operand {index} is listed twice among the inputs and outputs")
        self._inputs, self._outputs = self._find(inputs), self._find(outputs)

    def relax_float32_to_float16(self, allow: bool = True) -> None:
        self._require_open()
        require(self._level >= 28 or not allow, f"relaxed precision needs level 28; the target is {self._level}")
        self._relaxed = allow

    def finish(self) -> None:
        """Order and check the operations. A model that fails here stays invalid."""
        self._require_open()
        self._closed = True
        require(self._added, "the model has no operations")
        require(self._outputs, "the model has no outputs")
        made = {position: self._make(self._added[position]) for position in self._execution_order()}
        self._operations = [made[position] for position in range(len(made))]
        self._model = Model(tuple(made.values()), tuple(self._inputs), tuple(self._outputs))

    @property
    def model(self) -> Model:
        """The finished model, as backends see it."""
        if self._model is None:
            raise NnapiError(ResultCode.BAD_STATE, f"the model is {'invalid' if self._closed else 'not finished'}")
        return self._model

    def supported_operations(self, backend: object) -> list[bool]:
        """Whether a backend, given by name or as an instance, takes each operation, in the order added."""
        refusals = _core().find_refusals(self.model, backend)
        return [op not in refusals for op in self._operations]

    def compile(self, backend: object = "reference", *, num_threads: int = 1, loop_timeout: float = 2.0) -> Compilation:
        """Compile for a backend, given by name or as an instance. It must take every operation."""
        model = self.model
        require(loop_timeout > 0, f"the loop timeout must be above 0, not {loop_timeout}")
        executable = _core().compile_whole(
            model,
            backend,
            num_threads=num_threads,
            allow_fp16=self._relaxed,
            loop_timeout=min(loop_timeout, MAX_LOOP_TIMEOUT),
        )
        return Compilation(model, executable.evaluate)

    def _require_open(self) -> None:
        require(not self._closed, "the model cannot change after finish()", ResultCode.BAD_STATE)

    def _find(self, indexes: Sequence[int]) -> list[Operand]:
        for index in indexes:
            require(0 <= index < len(self._operands), f"there is no operand {index}")
        return [self._operands[index] for index in indexes]

    def _check_signature(self, added: _Added) -> None:
        inputs, outputs = (
            [replace(operand, shape=UNKNOWN_RANK) for operand in operands] for operands in (added.inputs, added.outputs)
        )
        try:
            make_operation(added.type, inputs, outputs, self._level)
        except InvalidOperation as error:
            if broken := [violation for violation in error.broken if violation.rule in (Rule.COUNT, Rule.TYPE)]:
                raise InvalidOperation(broken) from None

    def _make(self, added: _Added) -> Operation:
        return make_operation(added.type, drop_defaults(*added), added.outputs, self._level)

    def _execution_order(self) -> list[int]:
        numbers = {operand: index for index, operand in enumerate(self._operands)}
        sources = {*self._inputs, *filter(_is_given, self._operands)}
        writers: dict[Operand, int] = {}
        for position, added in enumerate(self._added):
            for operand in added.outputs:
                require(operand not in sources, f"operand {numbers[operand]} is an input or constant, but is written")
                require(operand not in writers, f"operand {numbers[operand]} is written twice")
                writers[operand] = position
        for operand in (*self._outputs, *(operand for added in self._added for operand in added.inputs)):
            require(operand in writers or operand in sources, f"nothing writes operand {numbers[operand]}")
        needs = {
            position: [writers[operand] for operand in added.inputs if operand in writers]
            for position, added in enumerate(self._added)
        }
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise NnapiError(ResultCode.BAD_DATA, f"operations {error.args[1]} form a cycle") from None


def _core() -> Any:
    """Backends are built on this package, so it reaches them by name, and only when asked to."""
    return pkgutil.resolve_name("nnpydelegate.backend.direct")


def _is_given(operand: Operand) -> bool:
    return operand.is_constant or operand.omitted or operand.model is not None


def _check_quantization(operand: Operand) -> None:
    name = operand.type.name
    per_channel = operand.type is OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
    require(per_channel or operand.channel_scales is None, f"{name} cannot have channel scales")
    if operand.type.is_quantized and (fault := quantization_fault(operand)):
        raise NnapiError(ResultCode.BAD_DATA, f"{name} {fault}")
    if per_channel or not operand.type.is_quantized:
        scale_fits = operand.scale >= 0 if operand.type is OperandType.TENSOR_INT32 else operand.scale == 0
        message = f"{name} cannot have scale {operand.scale:g} and zero point {operand.zero_point}"
        require(scale_fits and operand.zero_point == 0, message)

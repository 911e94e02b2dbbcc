"""A base class for backends that are just a table of kernels."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnpydelegate.backend.context import Context
from nnpydelegate.backend.interface import Backend, Unsupported, check_operation
from nnpydelegate.base.errors import UsageError
from nnpydelegate.nnapi import (
    Array,
    Extension,
    Model,
    NnapiError,
    Op,
    Operand,
    OperandType,
    Operation,
    ResultCode,
    specialize,
)
from nnpydelegate.nnapi.operand import merge_shapes

# Takes an array for each input that is not a setting (None where omitted), and leaves them unchanged.
# Returns the output, or a tuple or list of them; each is converted to its operand's dtype.
Kernel = Callable[..., Any]
Configure = Callable[[Operation], Kernel]
_Step = Callable[[Sequence[Any]], Sequence[Array]]


class _Entry(NamedTuple):
    configure: Configure
    types: Collection[OperandType] | None


class KernelBackend(Backend):
    """Subclass it, and decorate one function for each operation:

        @Mine.kernel(Op.SOFTMAX)
        def softmax(op):
            axis = op.params.axis  # configure here, once; raise Unsupported to decline
            return lambda x: ...   # then this runs

    IF and WHILE need no kernel. With `dynamic_shapes`, a kernel is configured again when its shapes or settings change.
    """

    types: ClassVar[Collection[OperandType]] = (OperandType.TENSOR_FLOAT32,)  # for kernels that name none
    _kernels: ClassVar[dict[Op | Extension, _Entry]] = {}

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls._kernels = dict(cls._kernels)

    @classmethod
    def kernel(
        cls, *ops: Op | Extension, types: Collection[OperandType] | None = None
    ) -> Callable[[Configure], Configure]:
        """An operation is declined unless `types` has the type of each of its tensors, settings apart."""
        if not ops or not all(isinstance(op, Op | Extension) for op in ops):
            raise UsageError(f"kernel takes operations, as in @{cls.__name__}.kernel(Op.ADD), not {ops!r}")
        if not all(isinstance(type_, OperandType) for type_ in types or ()):
            raise UsageError(f"types takes operand types, as in [OperandType.TENSOR_INT32], not {types!r}")

        def register(configure: Configure) -> Configure:
            cls._kernels.update(dict.fromkeys(ops, _Entry(configure, types)))
            return configure

        return register

    def check(self, op: Operation) -> None:
        if op.type in (Op.IF, Op.WHILE):
            for model in _submodels(op):
                for inner in model.operations:
                    check_operation(self, inner)
            return
        if op.type not in self._kernels:
            raise Unsupported(f"no kernel for {op.type.name}")
        configure, types = self._kernels[op.type]
        for operand in (*_without_settings(op, op.inputs), *op.outputs):
            if operand.type.is_tensor and not operand.omitted and operand.type not in (types or self.types):
                raise Unsupported(f"no {op.type.name} kernel for {operand.type.name}")
        if op.is_static:
            configure(op)

    def compile(self, model: Model, context: Context) -> "KernelList":
        return KernelList(model, [self._step(op, context) for op in model.operations])

    def _step(self, op: Operation, context: Context) -> _Step:
        if op.type in (Op.IF, Op.WHILE):
            first, second = (self.compile(model, context) for model in _submodels(op))
            if op.type is Op.IF:
                return lambda values: (first if values[0].item() else second).evaluate(values[3:])
            return lambda values: _loop(first, second, values[2:], context.loop_timeout)[: len(op.outputs)]
        configure = self._kernels[op.type].configure
        return _static_step(op, configure) if op.is_static else _dynamic_step(op, configure)


class KernelList:
    """A model as a list of configured kernels."""

    def __init__(self, model: Model, steps: Sequence[_Step]) -> None:
        self._model = model
        self._steps = steps
        last_uses = {operand: op for op in model.operations for operand in (*op.inputs, *op.outputs)}
        self._expiring: dict[Operation, list[Operand]] = {op: [] for op in model.operations}
        for operand in last_uses.keys() - set(model.outputs):
            self._expiring[last_uses[operand]].append(operand)

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        for position, (result, output) in enumerate(zip(self.evaluate(inputs), outputs, strict=True)):
            if result.shape != output.shape:
                message = f"output {position} has shape {list(result.shape)}, but its buffer has {list(output.shape)}"
                raise NnapiError(ResultCode.OP_FAILED, message)
            output[...] = result

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        """Run into new arrays, for when their shapes cannot be known beforehand."""
        values = dict(zip(self._model.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):  # infinity and NaN are results like any other
            for op, step in zip(self._model.operations, self._steps):
                values.update(zip(op.outputs, step([values.get(operand, operand.value) for operand in op.inputs])))
                for operand in self._expiring[op]:
                    values.pop(operand, None)
        # Copies, because a result may be a view of an input whose buffer is also an output's.
        return [values[output].copy() for output in self._model.outputs]


def _submodels(op: Operation) -> list[Model]:
    return [operand.model for operand in op.inputs if operand.model is not None]


def _without_settings(op: Operation, items: Sequence[Any]) -> list[Any]:
    return [item for position, item in enumerate(items) if position not in op.settings]


def _static_step(op: Operation, configure: Configure) -> _Step:
    kernel = configure(op)

    def step(values: Sequence[Any]) -> list[Array]:
        results = kernel(*_without_settings(op, values))
        if not isinstance(results, tuple | list):
            results = [results]
        return [_as_output(op, result, output) for result, output in zip(results, op.outputs, strict=True)]

    return step


def _as_output(op: Operation, result: Any, output: Operand) -> Array:
    array = np.asarray(result).astype(output.dtype, copy=False)
    if array.ndim == 0 and output.shape == (1,):  # Android has no rank 0
        return array.reshape(1)
    if merge_shapes(array.shape, output.shape) is None:
        message = f"{op.type.name} gave shape {list(array.shape)}, not {list(output.shape)}"
        raise NnapiError(ResultCode.OP_FAILED, message)
    return array


def _dynamic_step(op: Operation, configure: Configure) -> _Step:
    configured: dict[object, _Step] = {}  # holds only the latest, since a loop may never repeat a shape

    def step(values: Sequence[Any]) -> Sequence[Array]:
        key = tuple(
            (value.shape, value.tobytes() if position in op.settings else None)
            for position, value in enumerate(values)
            if value is not None
        )
        static = configured.get(key)
        if static is None:
            configured.clear()
            static = configured[key] = _static_step(specialize(op, values), configure)
        return static(values)

    return step


def _loop(condition: KernelList, body: KernelList, values: Sequence[Array], timeout: float) -> Sequence[Array]:
    deadline = time.monotonic() + timeout
    while condition.evaluate(values)[0].item():
        if time.monotonic() > deadline:
            raise NnapiError(ResultCode.MISSED_DEADLINE_TRANSIENT, f"WHILE did not end within {timeout:g} s")
        updated = body.evaluate(values)
        values = [*updated, *values[len(updated) :]]
    return values

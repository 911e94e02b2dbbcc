"""IF and WHILE. Their operands may keep unknown shapes: the models that they run see to those."""

from collections.abc import Sequence

from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.model import Model, Operand
from nnpydelegate.nnapi.operand import UNKNOWN_RANK, merge_shapes
from nnpydelegate.nnapi.specs.call import OpCall, spec
from nnpydelegate.nnapi.specs.slots import B8


def _model(call: OpCall, position: int) -> Model:
    model = call.inputs[position].model
    if model is None:
        call.refuse(Rule.TYPE, "takes a model as input {}, not {}", position, call.inputs[position].type.name)
    return model


def _check_values(call: OpCall) -> None:
    call.insist(len(call.inputs) >= 3, Rule.COUNT, "takes 3 inputs or more, not {}", len(call.inputs))
    call.insist(call.outputs, Rule.COUNT, "needs an output")
    call.insist(not any(operand.omitted for operand in call.inputs), Rule.COUNT, "needs a value for every input")


def _check_condition(call: OpCall, condition: Operand) -> None:
    call.require(condition.type is B8, Rule.TYPE, "takes TENSOR_BOOL8 as its condition, not {}", condition.type.name)
    single = merge_shapes(condition.shape, (1,)) is not None or (call.extended and condition.shape == ())
    call.require(single, Rule.SHAPE, "needs a condition of shape [1], not {}", list(condition.shape))


def _check_match(call: OpCall, name: str, inner: Sequence[Operand], outer: Sequence[Operand]) -> None:
    call.insist(len(inner) == len(outer), Rule.COUNT, "needs {} {}, not {}", len(outer), name, len(inner))
    for position, (actual, wanted) in enumerate(zip(inner, outer)):
        message = "needs {} at position {} of the {}, not {}"
        call.require(actual.type is wanted.type, Rule.TYPE, message, wanted.type.name, position, name, actual.type.name)
        fits = merge_shapes(actual.shape, wanted.shape) is not None
        call.require(fits, Rule.SHAPE, message, list(wanted.shape), position, name, list(actual.shape))
        expected, found = (wanted.scale, wanted.zero_point), (actual.scale, actual.zero_point)
        call.require(expected == found, Rule.QUANTIZATION, message, expected, position, name, found)


@spec(30, Op.IF)
def if_(call: OpCall) -> None:
    _check_values(call)
    _check_condition(call, call.inputs[0])
    branches = _model(call, 1), _model(call, 2)
    for branch in branches:
        _check_match(call, "branch inputs", branch.inputs, call.inputs[3:])
        _check_match(call, "branch outputs", branch.outputs, call.outputs)
    pairs = zip(branches[0].outputs, branches[1].outputs)
    call.gives(*(first.shape if first.shape == second.shape else UNKNOWN_RANK for first, second in pairs))


@spec(30, Op.WHILE)
def while_(call: OpCall) -> None:
    _check_values(call)
    condition, body, values = _model(call, 0), _model(call, 1), call.inputs[2:]
    _check_match(call, "condition inputs", condition.inputs, values)
    _check_match(call, "body inputs", body.inputs, values)
    _check_match(call, "body outputs", body.outputs, body.inputs[: max(len(body.outputs), len(call.outputs))])
    _check_match(call, "carried values", body.outputs[: len(call.outputs)], call.outputs)
    call.insist(len(condition.outputs) == 1, Rule.COUNT, "needs 1 condition output, not {}", len(condition.outputs))
    _check_condition(call, condition.outputs[0])
    call.gives(*(carried.shape for carried in body.inputs))

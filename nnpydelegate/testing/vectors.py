"""Running Android's NNAPI test vectors on a backend, under the pass criteria of its CTS."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnpydelegate.backend import Backend
from nnpydelegate.backend.direct import find_refusals
from nnpydelegate.nnapi import Array, Model, ModelBuilder, NnapiError, Op, OperandType
from nnpydelegate.nnapi.errors import require
from nnpydelegate.nnapi.levels import ANDROID_LEVELS
from nnpydelegate.testing.vector_file import Case, CaseGraph, load_cases

__all__ = ["Case", "CaseResult", "build_model", "load_cases", "run_case"]

# Android lets every int32 be off by one. These outputs are indexes, where that would hide a wrong answer.
INDEX_OUTPUTS = {
    Op.ARGMAX: (0,),
    Op.ARGMIN: (0,),
    Op.BOX_WITH_NMS_LIMIT: (2, 3),
    Op.DETECTION_POSTPROCESSING: (2, 3),
    Op.GENERATE_PROPOSALS: (2,),
    Op.LSH_PROJECTION: (0,),
    Op.TOPK_V2: (1,),
}
FLOAT32_TOLERANCE = (1e-5, 5 * 2**-23)  # absolute, relative
FLOAT16_TOLERANCE = (5 * 2**-10, 5 * 2**-10)
LOOP_TIMEOUT = 2.0
ENDLESS_LOOP_TIMEOUT = 0.2  # for the cases that only a timeout can end


class CaseResult(NamedTuple):
    name: str
    status: Literal["passed", "failed", "declined"]
    detail: str = ""


def run_case(backend: Backend, case: Case, *, constant_weights: bool = False) -> CaseResult:
    """A case that must be rejected passes when building, compiling or running it fails. Declining is never a pass.

    Many cases feed their weights as inputs. `constant_weights` makes constants of all inputs but the first, so that
    those cases reach a backend that packs its weights.
    """
    feeds = {index: values for index, values in zip(case.graph.inputs, case.input_values) if values.size}
    try:
        bound = {index: feeds.pop(index) for index in list(feeds)[1:]} if constant_weights else {}
        builder = build_model(case, constants=bound)
        if not backend.dynamic_shapes and (settings := _fed_settings(builder.model, list(feeds))):
            builder = build_model(case, constants=bound | {index: feeds.pop(index) for index in settings})
    except NnapiError as error:
        return CaseResult(case.name, "passed" if case.expect_failure else "failed", f"the model is invalid: {error}")
    try:
        refusals = find_refusals(builder.model, backend)
    except Exception as error:
        return CaseResult(case.name, "failed", f"check raised {error!r}")
    if refusals:
        return CaseResult(case.name, "declined", next(iter(refusals.values())))
    try:
        compilation = builder.compile(
            backend, loop_timeout=ENDLESS_LOOP_TIMEOUT if case.expect_failure else LOOP_TIMEOUT
        )
        results = compilation.execute([_shaped(case.graph, index, values) for index, values in feeds.items()])
    except NnapiError as error:
        return CaseResult(case.name, "passed" if case.expect_failure else "failed", str(error))
    fault = "the case must be rejected, but it ran" if case.expect_failure else _find_fault(case, results)
    return CaseResult(case.name, "failed", fault) if fault else CaseResult(case.name, "passed")


def build_model(
    case: Case, feature_level: int = ANDROID_LEVELS[-1], constants: Mapping[int, Array] | None = None
) -> ModelBuilder:
    """The finished model of a case, with the inputs in `constants` (by operand index) bound to those values."""
    omitted = {index: None for index, values in zip(case.graph.inputs, case.input_values) if not values.size}
    return _build(case, case.graph, feature_level, {**omitted, **(constants or {})}, enclosing=())


def _build(
    case: Case, graph: CaseGraph, level: int, bound: Mapping[int, Array | None], enclosing: Sequence[int]
) -> ModelBuilder:
    builder = ModelBuilder(level)
    for index, operand in enumerate(graph.operands):
        builder.add_operand(
            operand.type,
            operand.dimensions,
            operand.scale,
            operand.zero_point,
            channel_scales=operand.channel_scales,
            channel_dim=operand.channel_dim,
        )
        if operand.subgraph is not None:
            require(operand.subgraph not in enclosing, f"subgraph {operand.subgraph} runs itself")
            inner = _build(case, case.subgraphs[operand.subgraph], level, {}, [*enclosing, operand.subgraph])
            builder.set_operand_value(index, inner)
        elif index in bound or operand.omitted or operand.value is not None:
            builder.set_operand_value(index, bound.get(index, operand.value))
    for operation in graph.operations:
        builder.add_operation(*operation)
    builder.identify_inputs_and_outputs([index for index in graph.inputs if index not in bound], graph.outputs)
    builder.relax_float32_to_float16(case.relaxed)
    builder.finish()
    return builder


def _fed_settings(model: Model, input_indexes: Sequence[int]) -> list[int]:
    settings = {op.inputs[position] for op in model.operations for position in op.settings}
    return [index for index, operand in zip(input_indexes, model.inputs) if operand in settings]


def _shaped(graph: CaseGraph, index: int, values: Array) -> Array:
    dimensions = graph.operands[index].dimensions
    require(values.size == np.prod(dimensions), f"operand {index} has {values.size} values for {list(dimensions)}")
    return values.reshape(dimensions)


def _find_fault(case: Case, results: Sequence[Array]) -> str | None:
    for position, (index, actual, expected) in enumerate(zip(case.graph.outputs, results, case.expected_outputs)):
        operand = case.graph.operands[index]
        if position in case.ignored_outputs:
            continue
        if actual.shape != operand.dimensions:
            return f"output {position} has shape {list(actual.shape)}, not {list(operand.dimensions)}"
        if case.multinomial_tolerance > 0:
            fault = _compare_distribution(case, actual)
        else:
            wanted = expected.astype(operand.type.dtype) if actual.dtype.kind == "f" else expected
            fault = _compare(actual, wanted, *_tolerance(case, index))
        if fault:
            return f"output {position} {fault}"
    return None


def _tolerance(case: Case, index: int) -> tuple[float, float]:
    dtype = case.graph.operands[index].type.dtype
    if dtype.kind == "f":
        operands = (operand for graph in (case.graph, *case.subgraphs) for operand in graph.operands)
        reduced = case.relaxed or any(operand.type is OperandType.TENSOR_FLOAT16 for operand in operands)
        return FLOAT16_TOLERANCE if reduced or dtype == np.float16 else FLOAT32_TOLERANCE
    is_index = any(
        output == index and position in INDEX_OUTPUTS.get(operation.type, ())
        for operation in case.graph.operations
        for position, output in enumerate(operation.outputs)
    )
    return (0 if is_index or dtype.kind == "b" else 1), 0


def _compare(actual: Array, expected: Array, absolute: float, relative: float) -> str | None:
    if actual.size != expected.size:
        return f"has {actual.size} values, but the case lists {expected.size}"
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64)
    wrong = np.flatnonzero(~np.isclose(actual, expected, rtol=relative, atol=absolute, equal_nan=True))
    if not wrong.size:
        return None
    at = wrong[0]
    return f"is wrong in {wrong.size} of {actual.size} values: element {at} is {actual[at]:.8g}, not {expected[at]:.8g}"


def _compare_distribution(case: Case, samples: Array) -> str | None:
    """Each class's share of a batch's samples must be near the softmax of its logits."""
    logits = case.input_values[0].reshape(len(samples), -1)
    classes = logits.shape[1]
    if samples.min() < 0 or samples.max() >= classes:
        return f"has samples outside the {classes} classes"
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares = np.array([np.bincount(row, minlength=classes) / row.size for row in samples])
    return _compare(shares, (weights / weights.sum(axis=1, keepdims=True)).ravel(), case.multinomial_tolerance, 0)

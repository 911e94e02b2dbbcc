"""The conformance kit: puts a backend through generated cases, with the `reference` backend as the judge."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from nnpydelegate.backend import Backend, Bindable, Context, Run, compile_model
from nnpydelegate.backend.direct import find_refusals
from nnpydelegate.backend.marker import Marker
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.nnapi import Array, Model, Op, Operand
from nnpydelegate.nnapi.levels import level_name
from nnpydelegate.testing.cases import GeneratedCase, generate
from nnpydelegate.testing.vectors import FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, Outcome

CASES_PER_TYPE = 8
SHARE_TOLERANCE = 0.04  # for each class among random samples: five standard deviations
UNWRITTEN = Marker(0x5A)


class BackendConformance:
    """Subclass this in a pytest module, under a name that starts with `Test`, and set `backend`."""

    backend: ClassVar[str | Backend | Callable[[], Backend]]
    cases_per_type: ClassVar[int] = CASES_PER_TYPE

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "operation" in metafunc.fixturenames:
            metafunc.parametrize("operation", list(Op), ids=[op.name for op in Op])

    def create_backend(self) -> Backend:
        """Override this if the backend needs more than the attribute can say, such as skipping without its device."""
        backend = type(self).backend
        if isinstance(backend, str):
            return create_backend(backend)
        return backend if isinstance(backend, Backend) else backend()

    def test_operation(self, operation: Op, record_property: Callable[[str, object], None]) -> None:
        import pytest

        outcomes = list(run_generated(self.create_backend(), operation, self.cases_per_type))
        counts = Counter(outcome.status for outcome in outcomes)
        for status, count in counts.items():
            record_property(status, count)
        if failures := [f"{name}: {detail}" for name, status, detail in outcomes if status == "failed"]:
            pytest.fail("\n\n".join([f"{len(failures)} of {len(outcomes)} cases failed", *failures]), pytrace=False)
        if not counts["passed"]:
            pytest.skip("the backend declines every case of this operation")

    def test_the_backend_claims_something(self) -> None:
        backend = self.create_backend()
        cases = (case for op in Op for case in generate(op, self.cases_per_type, backend.feature_level))
        if not any(case.model and not find_refusals(case.model, backend) for case in cases):
            raise AssertionError("the backend declines every case, so nothing has been tested")


def run_generated(backend: Backend, op: Op, cases_per_type: int = CASES_PER_TYPE) -> Iterator[Outcome]:
    judge = create_backend("reference")
    for case in generate(op, cases_per_type, backend.feature_level):
        yield run_generated_case(backend, judge, case)


def run_generated_case(backend: Backend, judge: Backend, case: GeneratedCase) -> Outcome:
    if case.model is None:
        return Outcome(case.name, "declined", f"needs a level above {level_name(backend.feature_level)}")
    try:
        if refusals := find_refusals(case.model, backend):
            return Outcome(case.name, "declined", next(iter(refusals.values())))
    except Exception as error:
        return Outcome(case.name, "failed", f"check raised {error!r}\n{_describe(case.model)}")
    # Through `evaluate`, since how many boxes a detector keeps is known only once it has run.
    expected = compile_model(judge, case.model, Context()).evaluate(case.inputs)
    try:
        executable = compile_model(backend, case.model, Context())
        fault = _find_fault(executable.run, case.model, case.inputs, expected)
    except Exception as error:
        fault = f"raised {error!r}"
    if fault:
        return Outcome(case.name, "failed", f"{fault}\n{_describe(case.model, case.inputs)}")
    return Outcome(case.name, "passed")


def _describe(model: Model, inputs: Sequence[Array] = ()) -> str:
    values, lines = dict(zip(model.inputs, inputs)), []
    for op in model.operations:
        lines.append(f"  {op.type.name} {op.params or ''}".rstrip())
        for kind, operands in (("input", op.inputs), ("output", op.outputs)):
            for position, operand in enumerate(operands):
                if not operand.omitted and (kind == "output" or position not in op.settings):
                    lines.append(f"    {kind} {position}: {_describe_operand(operand, values.get(operand))}")
    return "\n".join(lines)


def _describe_operand(operand: Operand, given: Array | None) -> str:
    text = f"{operand.type.name} {list(operand.shape)}"
    if operand.scale:
        text += f", scale {operand.scale:.6g}, zero point {operand.zero_point}"
    value = given if operand.value is None else operand.value
    if value is None:
        return text
    shown = np.array2string(value.ravel(), max_line_width=200, precision=4, threshold=12, edgeitems=5)
    return f"{text}{'' if operand.value is None else ', constant'} = {shown}"


def _find_fault(run: Run, model: Model, inputs: Sequence[Array], expected: Sequence[Array]) -> str | None:
    for bound in (False, True) if isinstance(run, Bindable) else (False,):
        # The inputs get their values only after binding, as they do in an interpreter.
        buffers, outputs = (
            [np.zeros_like(array, order="C") for array in inputs],
            [_unwritten(array) for array in expected],
        )
        call = run.bind(buffers, outputs) if bound and isinstance(run, Bindable) else partial(run, buffers, outputs)
        for buffer, array in zip(buffers, inputs):
            buffer[...] = array
        call()
        if not all(map(np.array_equal, buffers, inputs)):
            return "the run changed an input"
        for position, (operand, actual, wanted) in enumerate(zip(model.outputs, outputs, expected)):
            is_random = model.operations[-1].type is Op.RANDOM_MULTINOMIAL
            if fault := _compare_shares(actual, wanted) if is_random else _compare(operand, actual, wanted):
                if UNWRITTEN.fills(actual):
                    fault = "was left unwritten; `run` must fill it in place"
                return f"output {position} {fault}{' (through bind)' if bound else ''}"
    return None


def _unwritten(like: Array) -> Array:
    if like.dtype == np.bool_:
        return np.asarray(~like, order="C")
    return UNWRITTEN.output(like.shape, like.dtype)


def _compare(operand: Operand, actual: Array, expected: Array) -> str | None:
    if operand.dtype.kind == "f":
        absolute, relative = FLOAT16_TOLERANCE if operand.dtype == np.float16 else FLOAT32_TOLERANCE
        right = np.isclose(actual.astype(np.float64), expected.astype(np.float64), relative, absolute, equal_nan=True)
    else:
        right = np.abs(actual.astype(np.int64) - expected.astype(np.int64)) <= operand.type.is_quantized
    if right.all():
        return None
    at = tuple(map(int, np.unravel_index(np.argmin(right), actual.shape)))
    return f"is wrong in {np.sum(~right)} of {right.size} values: at {list(at)} it is {actual[at]}, not {expected[at]}"


def _compare_shares(actual: Array, expected: Array) -> str | None:
    for label in np.union1d(actual, expected):
        share, wanted = np.mean(actual == label), np.mean(expected == label)
        if abs(share - wanted) > SHARE_TOLERANCE:
            return f"draws class {label} in {share:.0%} of its samples, not {wanted:.0%}"
    return None

"""`onnxruntime` and `openvino` on Android's vectors and the kit's cases.

Starting either runtime costs more than a small case does, so many cases are compiled side by side in one model.
"""

from dataclasses import replace

import numpy as np
import pytest

from nnpydelegate import nnapi
from nnpydelegate.backend import Backend, Context
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.nnapi import Model, Op, OperandType
from nnpydelegate.testing.cases import GeneratedCase, generate
from nnpydelegate.testing.conformance import run_generated_case
from nnpydelegate.testing.vectors import load_cases, run_case
from support.data import data_path
from support.extras import EXTRAS, extra_backend

BATCH = 40
JUDGE = create_backend("reference")


class Batching(Backend):
    """Notes what it is asked to run. After `run_all`, it answers the same requests again with the real results."""

    name = "batching"

    def __init__(self, backend):
        self.backend, self.requests, self.results = backend, [], None

    def check(self, op):
        self.backend.check(op)

    def compile(self, model, context):
        def run(inputs, outputs):
            if self.results is None:
                arrays = [x.copy() for x in inputs], [np.zeros_like(y) for y in outputs]
                self.requests.append((context.allow_fp16, model, *arrays))
            else:
                for output, result in zip(outputs, next(self.results), strict=True):
                    output[...] = result

        return run

    def run_all(self):
        for relaxed in (False, True):
            alike = [request for allow_fp16, *request in self.requests if allow_fp16 == relaxed]
            for start in range(0, len(alike), BATCH):
                models, inputs, outputs = zip(*alike[start : start + BATCH])
                parts = (joined(getattr(each, part) for each in models) for part in ("operations", "inputs", "outputs"))
                self.backend.compile(Model(*parts), Context(allow_fp16=relaxed))(joined(inputs), joined(outputs))
        self.results = (outputs for *_, outputs in self.requests)


def joined(sequences):
    return tuple(item for sequence in sequences for item in sequence)


def assert_all_pass(backend, cases, run, at_least):
    batching = Batching(backend)
    claimed = []
    for case in cases:
        before = len(batching.requests)
        outcome = run(batching, case)
        if len(batching.requests) > before:
            claimed.append(case)
        else:
            assert outcome.status != "failed", outcome
    batching.run_all()
    outcomes = [run(batching, case) for case in claimed]
    assert [f"{name}: {detail}" for name, status, detail in outcomes if status != "passed"] == []
    assert len(claimed) >= at_least


@pytest.mark.parametrize("extra", EXTRAS)
def test_every_claimed_vector_passes(extra):
    assert_all_pass(extra_backend(extra), load_cases(data_path("cts/cases.jsonl.gz")), run_case, at_least=1900)


def behind_a_transpose(case):
    """The same case, with its first input reaching the operation in another axis order."""
    model, x = case.model, case.model.inputs[0]
    order = np.roll(np.arange(len(x.shape)), 1)
    source = replace(x, shape=tuple(x.shape[axis] for axis in order))
    transpose = nnapi.make_operation(
        Op.TRANSPOSE, [source, nnapi.constant(OperandType.TENSOR_INT32, np.argsort(order))], [x]
    )
    model = Model((transpose, *model.operations), (source, *model.inputs[1:]), model.outputs)
    return GeneratedCase(f"{case.name} transposed", model, [case.inputs[0].transpose(order).copy(), *case.inputs[1:]])


def run_against_reference(backend, case):
    return run_generated_case(backend, JUDGE, case)


def test_openvino_passes_the_kit():
    cases = [case for op in Op for case in generate(op, 2)]
    assert_all_pass(extra_backend("openvino"), cases, run_against_reference, at_least=750)


def test_operations_work_in_any_axis_order():
    cases = [case for op in Op for case in generate(op, 4) if "/FLOAT32/" in case.name and case.inputs]
    cases = [behind_a_transpose(case) for case in cases if case.inputs[0].ndim > 1]
    assert_all_pass(extra_backend("onnxruntime"), cases, run_against_reference, at_least=250)

"""The kit covers every operation, catches each kind of fault, and passes the built-in backends."""

import gzip
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.cli import main
from nnpydelegate.nnapi import Op
from nnpydelegate.nnapi.specs import SPECS
from nnpydelegate.testing.cases import generate
from nnpydelegate.testing.conformance import run_generated
from support.data import data_path
from support.extras import extra_backend


class TestReference(nd.testing.BackendConformance):
    backend = "reference"
    cases_per_type = 1


class TestJit(nd.testing.BackendConformance):
    backend = "jit"
    cases_per_type = 1


class TestOnnxRuntime(nd.testing.BackendConformance):
    cases_per_type = 2

    def create_backend(self):
        return extra_backend("onnxruntime")


def test_every_case_is_valid_and_every_operation_has_one_at_its_own_level():
    for op in Op:
        assert all(case.model for case in generate(op, 4)), op.name
        assert any(case.model for case in generate(op, 8, SPECS[op].level)), op.name


def test_convolutions_vary_in_every_setting():
    operations = [case.model.operations[0] for case in generate(Op.CONV_2D, 8)]
    for setting in ("padding", "strides", "dilations", "activation", "nchw"):
        assert len({getattr(op.params, setting) for op in operations}) > 1, setting
    assert {op.inputs[1].channel_scales is None for op in operations} == {True, False}
    assert {op.inputs[1].value is None for op in operations} == {True, False}


class Faulty(nd.Backend):
    """The reference backend, with a fault applied after each run."""

    name = "faulty"

    def __init__(self, fault):
        self.fault, self.right = fault, create_backend("reference")

    def check(self, op):
        self.right.check(op)

    def compile(self, model, context):
        right = self.right.compile(model, context)
        return lambda inputs, outputs: self.fault(right, inputs, outputs)


def writes_nothing(right, inputs, outputs):
    pass


def changes_its_input(right, inputs, outputs):
    right(inputs, outputs)
    inputs[0].view(np.uint8)[...] ^= 1


def raises(right, inputs, outputs):
    raise RuntimeError("device lost")


def gives_nan(right, inputs, outputs):
    right(inputs, outputs)
    outputs[0].flat[0] = np.nan if outputs[0].dtype.kind == "f" else outputs[0].flat[0] ^ 2


@pytest.mark.parametrize("fault", [writes_nothing, changes_its_input, raises, gives_nan])
def test_a_fault_fails_every_case(fault):
    assert {outcome.status for outcome in run_generated(Faulty(fault), Op.MAXIMUM, 2)} == {"failed"}


def test_a_result_that_is_returned_or_a_run_that_is_not_is_explained():
    backend = Faulty(lambda right, inputs, outputs: right.evaluate(inputs))
    assert next(run_generated(backend, Op.EXP)).detail.startswith("output 0 was left unwritten")
    backend.compile = lambda model, context: None
    assert "compile returned NoneType, not a function" in next(run_generated(backend, Op.EXP)).detail


def test_an_index_that_is_off_by_one_fails():
    def off_by_one(right, inputs, outputs):
        right(inputs, outputs)
        outputs[0][...] += 1

    assert {outcome.status for outcome in run_generated(Faulty(off_by_one), Op.ARGMAX, 2)} == {"failed"}


def test_a_bind_that_reads_its_inputs_too_early_fails():
    class Early(Faulty):
        def compile(self, model, context):
            run = self.right.compile(model, context)
            run.bind = lambda inputs, outputs: run(inputs, outputs) or (lambda: None)
            return run

    outcomes = list(run_generated(Early(None), Op.EXP, 2))
    assert all("through bind" in outcome.detail for outcome in outcomes)


def test_cases_above_a_backends_level_are_declined():
    backend = create_backend("reference")
    backend.feature_level = 27
    counts = Counter((outcome.name.split("/")[1], outcome.status) for outcome in run_generated(backend, Op.ADD))
    assert counts["FLOAT32", "passed"] >= 4
    assert counts["FLOAT16", "declined"] == 8


SUBCLASSES = """
import numpy as np
import nnpydelegate as nd
from nnpydelegate.backend import KernelBackend

class Idle(KernelBackend):
    name = "idle"

class Swapped(KernelBackend):
    name = "swapped"

Swapped.kernel(nd.nnapi.Op.MINIMUM, nd.nnapi.Op.MAXIMUM)(lambda op: np.maximum)

class TestSwapped(nd.testing.BackendConformance):
    backend = Swapped

class TestIdle(nd.testing.BackendConformance):
    backend, cases_per_type = Idle(), 1
"""


def test_the_pytest_class_shows_the_wrong_case_and_does_not_pass_an_idle_backend(tmp_path):
    (tmp_path / "test_mine.py").write_text(SUBCLASSES)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "IMUM or something"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 2 passed, 2 skipped" in shown
    assert "MINIMUM/FLOAT32/0: output 0 is wrong" in shown and "input 1: TENSOR_FLOAT32" in shown
    assert "declines every case, so nothing has been tested" in shown


def test_the_kit_is_imported_without_pytest():
    script = "import sys; sys.modules['pytest'] = None; import nnpydelegate as nd; nd.testing.BackendConformance"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_command_counts_the_vectors_of_a_file(tmp_path, capsys):
    with gzip.open(data_path("cts/cases.jsonl.gz"), "rt") as file:
        right, wrong = (json.loads(next(file)) for _ in range(2))
    wrong["expected_outputs"][0][0] += 50
    (tmp_path / "cases.jsonl").write_text(f"{json.dumps(right)}\n{json.dumps(wrong)}\n")
    assert main(["conformance", "--backend", "reference", "--cases", str(tmp_path / "cases.jsonl"), "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["passed"], result["failed"], result["declined"]) == (1, 1, 0)
    assert result["failures"][0]["case"] == wrong["name"]


@pytest.mark.parametrize("words", [[], ["--backend", "nothing"], ["--backend", "reference", "--cases", "missing.gz"]])
def test_bad_usage_exits_with_2(words, capsys):
    assert main(["conformance", *words]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1

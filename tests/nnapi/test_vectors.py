import gzip
import json

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend import KernelBackend
from nnpydelegate.nnapi import Op
from nnpydelegate.testing.vector_file import parse_case
from nnpydelegate.testing.vectors import load_cases, run_case
from nnpydelegate_backends.reference import ReferenceBackend


def operand(type, dimensions, lifetime, **more):
    return {"type": type, "dimensions": dimensions, "lifetime": lifetime, **more}


def record(op="NEG", type="TENSOR_FLOAT32", given=(1, 2), expected=(-1, -2), **more):
    return {
        "name": "example",
        "operands": [operand(type, [len(given)], "input"), operand(type, [len(expected)], "output")],
        "operations": [{"type": op, "inputs": [0], "outputs": [1]}],
        "inputs": [0],
        "outputs": [1],
        "input_values": [list(given)],
        "expected_outputs": [list(expected)],
        **more,
    }


def argmax(expected):
    """Its axis is an input of the model."""
    case = record(operations=[{"type": "ARGMAX", "inputs": [0, 2], "outputs": [1]}], inputs=[0, 2], expected=[expected])
    case["operands"][1:] = [operand("TENSOR_INT32", [1], "output"), operand("INT32", [], "input")]
    case["input_values"].append([0])
    return case


class Static(KernelBackend):
    name = "static"
    types = ReferenceBackend.types


Static.kernel(Op.ARGMAX)(lambda op: np.argmax)


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (record(), "passed"),
        (record(expected=(-1, -2.001)), "failed"),
        (record(expected=(-1, -2.001), relaxed=True), "passed"),
        (record(expected=(-1, -2.02), relaxed=True), "failed"),
        (record(expected=(0, 0), ignored_outputs=[0]), "passed"),
        (record(given=("nan", "inf"), expected=("nan", "-inf")), "passed"),
        (record(given=("nan", 2)), "failed"),
        (record(type="TENSOR_INT32", expected=(-1, -3)), "passed"),
        (record(type="TENSOR_INT32", expected=(-1, -4)), "failed"),
        (record("LOGICAL_NOT", "TENSOR_BOOL8", (True, False), (False, False)), "failed"),
        (argmax(1), "passed"),
        (argmax(0), "failed"),
        (record(expected=(-1,)), "failed"),
        (record(expected=(-1,), expect_failure=True), "passed"),
        (record(expect_failure=True), "failed"),
    ],
)
def test_the_pass_criteria(case, status):
    assert run_case(ReferenceBackend(), parse_case(case)).status == status


def test_a_failure_shows_the_value():
    outcome = run_case(ReferenceBackend(), parse_case(record(expected=(-1, 5))))
    assert outcome == ("example", "failed", "output 0 is wrong in 1 of 2 values: element 1 is -2, not 5")


@pytest.mark.parametrize("expect_failure", [False, True])
def test_declining_is_never_a_pass(expect_failure):
    outcome = run_case(Static(), parse_case(record(expect_failure=expect_failure)))
    assert outcome == ("example", "declined", "no kernel for NEG")


def test_settings_become_constants_for_a_static_backend():
    assert run_case(Static(), parse_case(argmax(1))).status == "passed"


def test_a_backend_that_crashes_fails_the_case():
    class Crashing(Static):
        pass

    Crashing.kernel(Op.NEG)(lambda op: lambda x: 1 // 0)
    Crashing.kernel(Op.ABS)(lambda op: 1 // 0)
    for op in ("NEG", "ABS"):
        outcome = run_case(Crashing(), parse_case(record(op)))
        assert outcome.status == "failed"
        assert "by zero" in outcome.detail


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_plain_and_gzipped_files_load_under_any_name(tmp_path, pack):
    (tmp_path / "cases").write_bytes(pack(f"{json.dumps(record())}\n\n{json.dumps(argmax(1))}".encode()))
    assert [case.graph.operations[0].type for case in load_cases(tmp_path / "cases")] == [Op.NEG, Op.ARGMAX]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*No such file"),
        (b"", "holds no cases"),
        (b"\n{", "line 2: not a test case"),
        (b"\xff\xfe\xfd", "line 1: not a test case"),
        (b"[]", "expected an object"),
        (b"{}", "lacks 'operands'"),
        (gzip.compress(b"{}")[:-9], "cannot read"),
        (json.dumps(record("TELEPORT")).encode(), "unknown operation 'TELEPORT'"),
        (json.dumps(record()).replace('"output"', '"Output"').encode(), "unknown lifetime 'Output'"),
        (json.dumps(record(outputs=[7])).encode(), "no operand 7"),
        (json.dumps(record(input_values=[])).encode(), "input_values has 0 entries, not 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_error(tmp_path, content, message):
    if content is not None:
        (tmp_path / "cases").write_bytes(content)
    with pytest.raises(nd.UsageError, match=message):
        load_cases(tmp_path / "cases")

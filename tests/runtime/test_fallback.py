import sys
import traceback
import warnings

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder
from support.delegation import (
    ROW,
    Spy,
    assert_ran_on_spy,
    assert_same,
    chain,
    chain_model,
    codes,
    kernel_count,
    loop_model,
    lstm_model,
    owners,
    pair,
    resize,
)
from support.runtime import allocated, run

STAGES = [("check", "COMPILE_FAILED"), ("compile", "COMPILE_FAILED"), (1, "EXECUTION_FAILED"), (3, "EXECUTION_FAILED")]


@pytest.mark.parametrize("model", [chain_model, lstm_model, loop_model])
@pytest.mark.parametrize(("stage", "code"), STAGES)
def test_a_fault_at_each_stage_leaves_the_outputs_right(model, stage, code):
    with pytest.warns(RuntimeWarning, match="'spy'.*100% brok") as caught:
        wrapped, stock = pair(model(), backends=[Spy(fail=stage)])
        for _ in range(5):
            assert_same(wrapped, stock)
    assert len(caught) == 1
    assert "nnpydelegate" not in caught[0].filename.split("/")[-3:-1]
    assert set(owners(wrapped)) == {None}
    assert codes(wrapped) - {"UNSUPPORTED_OPERATOR", "FOLLOWER"} == {code}
    assert not nd.get_report(wrapped).partitions


@pytest.mark.parametrize("stage", ["check", "compile"])
def test_the_next_backend_gets_the_nodes(stage):
    with pytest.warns(RuntimeWarning, match="'first'"):
        wrapped, stock = pair(chain_model(), backends=[Spy(None, "first", stage), Spy(None, "second")])
    assert_same(wrapped, stock)
    assert owners(wrapped) == ["second"] * 3


def test_instances_that_share_a_name_each_get_a_turn():
    backends = [Spy(fail="compile"), Spy(fail="compile"), Spy()]
    with pytest.warns(RuntimeWarning):
        wrapped, stock = pair(chain_model(), backends=backends)
    assert_same(wrapped, stock)
    assert [spy.runs for spy in backends] == [0, 0, 1]


def test_only_the_partition_that_failed_falls_back_and_for_good():
    faulty, sound = Spy({"MUL"}, "faulty", fail=2), Spy(None, "sound")
    wrapped, stock = pair(chain_model(), backends=[faulty, sound])
    with pytest.warns(RuntimeWarning) as caught:
        for rows in (1, 1, 1, 4, 1):
            resize(wrapped, [rows, 3])
            resize(stock, [rows, 3])
            assert_same(wrapped, stock)
    assert (len(caught), faulty.runs, sound.runs, owners(wrapped)) == (1, 2, 10, ["sound", None, "sound"])


class OneRow(Spy):
    def check(self, op):
        if op.outputs[0].shape[0] != 1:
            raise nd.Unsupported("one row at a time")


def test_only_a_declined_shape_runs_on_the_cpu():
    backend = OneRow()
    interpreter = nd.wrap(allocated(chain_model()), backends=[backend])
    with pytest.warns(RuntimeWarning, match=r"\[2, 3\].*one row at a time"):
        resize(interpreter, [2, 3])
    x = np.repeat(ROW, 2, axis=0)
    np.testing.assert_array_equal(run(interpreter, [x])[0], chain(x))
    assert (set(owners(interpreter)), codes(interpreter)) == ({None}, {"COMPILE_FAILED"})
    resize(interpreter, [1, 3])
    np.testing.assert_array_equal(run(interpreter, [ROW])[0], chain(ROW))
    assert (owners(interpreter), backend.runs) == (["spy"] * 3, 1)


@pytest.mark.parametrize("strict", [False, True])
def test_an_empty_tensor_costs_only_its_own_call(strict):
    spy = Spy()
    interpreter = nd.wrap(allocated(chain_model()), backends=[spy], strict=strict)
    resize(interpreter, [0, 3])
    interpreter.invoke()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [0, 3]
    runs = spy.runs
    resize(interpreter, [2, 3])
    x = np.repeat(ROW, 2, axis=0)
    np.testing.assert_array_equal(run(interpreter, [x])[0], chain(x))
    assert (owners(interpreter), spy.runs) == (["spy"] * 3, runs + 1)


def test_strict_raises_for_a_declined_shape_and_recovers_on_a_good_one():
    backend = OneRow({"ADD"})
    interpreter = nd.wrap(allocated(chain_model()), backends=[backend], exclude=["MUL"], strict=True)
    with pytest.raises(nd.DelegateError, match="one row at a time"):
        resize(interpreter, [2, 3])
    with pytest.raises(nd.DelegateError, match="one row at a time"):
        run(interpreter, [np.repeat(ROW, 2, axis=0)])
    resize(interpreter, [1, 3])
    np.testing.assert_array_equal(run(interpreter, [ROW])[0], chain(ROW))
    assert backend.runs == 2


@pytest.mark.parametrize("allocate", [False, True])
def test_a_backend_that_strictly_declines_a_shape_can_be_replaced(allocate):
    interpreter, x = nd.wrap(allocated(chain_model()), backends=[OneRow()], strict=True), np.repeat(ROW, 2, axis=0)
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], x.shape)
    if allocate:
        with pytest.raises(nd.DelegateError):
            interpreter.allocate_tensors()
    nd.wrap(interpreter, backends=[Spy({"MUL"})])
    np.testing.assert_array_equal(run(interpreter, [x])[0], chain(x))
    assert (owners(interpreter), kernel_count(interpreter)) == ([None, "spy", None], 3)


@pytest.mark.parametrize("stage", ["check", "compile", 1, 2])
@pytest.mark.parametrize("in_constructor", [False, True])
def test_strict_gives_the_backends_own_message(stage, in_constructor):
    spy = Spy(fail=stage)
    with pytest.raises(nd.DelegateError, match=str(spy.error)) as caught:
        if in_constructor:
            interpreter = allocated(chain_model(), experimental_delegates=[nd.Delegate(backends=[spy], strict=True)])
        else:
            interpreter = nd.wrap(allocated(chain_model()), backends=[spy], strict=True)
        for _ in range(2):
            run(interpreter, [ROW])
    assert caught.value.__cause__ is spy.error


def test_a_strict_failure_keeps_the_state_and_can_be_retried():
    spy = Spy(fail=2)
    wrapped, stock = pair(lstm_model(), backends=[spy], strict=True)
    assert_same(wrapped, stock)
    with pytest.raises(nd.DelegateError) as caught:
        wrapped.invoke()
    traceback.clear_frames(caught.tb)  # as unittest does
    spy.fail = None
    assert_same(wrapped, stock)
    assert spy.runs == 3


def test_a_strict_failure_leaves_a_profiler_running():
    def profiler(frame, event, argument):
        pass

    interpreter = nd.wrap(allocated(chain_model()), backends=[Spy(fail=1)], strict=True)
    sys.setprofile(profiler)
    try:
        with pytest.raises(RuntimeError, match="100% brok"):
            run(interpreter, [ROW])
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)


def test_a_warning_turned_into_an_error_reaches_the_caller():
    interpreter = nd.wrap(allocated(chain_model()), backends=[Spy(fail=1)])
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        run(interpreter, [ROW])
    np.testing.assert_array_equal(run(interpreter, [ROW])[0], chain(ROW))


@pytest.mark.parametrize(
    "error", [StopIteration(), MemoryError(), nd.Unsupported("no"), nd.DelegateError("mine")], ids=repr
)
def test_any_exception_falls_back(error):
    with pytest.warns(RuntimeWarning):
        assert_same(*pair(chain_model(), backends=[Spy(fail=1, error=error)]))


def test_a_compile_that_returns_no_function_falls_back():
    class Forgetful(Spy):
        def compile(self, model, context):
            pass

    with pytest.warns(RuntimeWarning, match="returned NoneType"):
        assert_same(*pair(chain_model(), backends=[Forgetful()]))


def test_a_backend_cannot_write_to_its_inputs():
    class Careless(Spy):
        def compile(self, model, context):
            return lambda inputs, outputs: inputs[0].fill(0)

    with pytest.warns(RuntimeWarning, match="read-only"):
        assert_same(*pair(chain_model(), backends=[Careless()]))


def test_an_input_that_the_cpu_rejects_too_is_not_held_against_the_backend():
    b, spy = ModelBuilder(seed=0), Spy(fail=1)
    model = b.build(b.op("GATHER", [[1.0, 2.0], b.input([1], "int32")], [1]))
    interpreter = nd.wrap(allocated(model), backends=[spy])
    with pytest.raises(RuntimeError, match="GATHER"):
        run(interpreter, [np.array([5], np.int32)])
    spy.fail = None
    assert run(interpreter, [np.array([1], np.int32)])[0].tolist() == [2]
    assert owners(interpreter) == ["spy"]


@pytest.mark.parametrize("fail", [None, "compile", 1])
@pytest.mark.parametrize("exclude", [[], ["DEQUANTIZE"], ["MUL"], ["ADD"]], ids=str)
@pytest.mark.filterwarnings("ignore:backend 'spy'")
def test_a_float16_constant_shared_with_the_cpu(fail, exclude):
    b = ModelBuilder(seed=0)
    weights = b.op("DEQUANTIZE", [np.array([0.5, 2], np.float16)], [2], "float32", version=3)
    product = b.op("MUL", [b.input([1, 2]), weights], [1, 2])
    model = b.build(b.op("ADD", [b.op("FLOOR_MOD", [product, weights], [1, 2], version=1), weights], [1, 2]))
    interpreter = nd.wrap(allocated(model), backends=[Spy(fail=fail)], exclude=["FLOOR_MOD", *exclude])
    for _ in range(2):
        assert run(interpreter, [np.array([[1.5, 2.5]], np.float32)])[0].tolist() == [[0.75, 3]]
    assert_ran_on_spy(interpreter, fail)

"""Whatever works on a stock interpreter works on a wrapped one."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.execution.runner import MOST_SHAPES
from nnpydelegate.testing import ModelBuilder
from support.delegation import (
    LSTM_STEPS,
    RESIZES_LOOPS,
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
    step,
)
from support.runtime import Interpreter, OpResolverType, allocated, run


@pytest.mark.parametrize("when", ["before", "pending", "after"])
def test_resizing(when):
    b = ModelBuilder(seed=0)
    model = b.build(b.op("CONV_2D", [b.input([1, 3, 1, 1]), np.ones((1, 3, 3, 1), np.float32), [0.0]], [1, 3, 1, 1]))
    interpreter, spy = allocated(model), Spy()
    if when == "after":
        nd.wrap(interpreter, backends=[spy])
    assert run(interpreter, [ROW.reshape(1, 3, 1, 1)])[0].ravel().tolist() == [3, 6, 5]
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [1, 1, 4, 1])
    if when != "pending":
        interpreter.allocate_tensors()
    if when != "after":
        nd.wrap(interpreter, backends=[spy])
    assert run(interpreter, [np.arange(1, 5, dtype=np.float32).reshape(1, 1, 4, 1)])[0].tolist() == [
        [[[3], [6], [9], [7]]]
    ]
    assert len(spy.models) == spy.runs == (2 if when == "after" else 1)


def test_the_most_recent_shapes_stay_compiled():
    spy = Spy({"MUL"})
    interpreter = nd.wrap(allocated(chain_model()), backends=[spy])

    def compilations(sizes):
        before = len(spy.models)
        for rows in sizes:
            resize(interpreter, [rows, 3])
            x = np.repeat(ROW, rows, axis=0)
            np.testing.assert_array_equal(run(interpreter, [x])[0], chain(x))
        return len(spy.models) - before

    assert compilations([2, 1, 2, 1]) == 1
    assert compilations(range(3, 3 + MOST_SHAPES)) == MOST_SHAPES
    assert compilations([3, 1]) == 1


def test_a_shape_that_the_model_rejects_is_not_held_against_the_backend():
    interpreter = nd.wrap(allocated(chain_model()), backends=[Spy()])
    with pytest.raises(RuntimeError):
        resize(interpreter, [1, 4])
    with pytest.raises(nd.DelegateError, match="allocating fails"):
        nd.unwrap(interpreter)
    resize(interpreter, [1, 3])
    np.testing.assert_array_equal(run(interpreter, [ROW])[0], chain(ROW))
    assert owners(interpreter) == ["spy"] * 3


@pytest.mark.parametrize("exclude", [[], ["FLOOR"], ["SHAPE"], ["RESHAPE"], ["FLOOR", "RESHAPE"], ["PACK"]], ids=str)
@pytest.mark.parametrize("fail", [None, 2])
@pytest.mark.filterwarnings("ignore:backend 'spy'")
def test_shapes_computed_by_the_model_follow_a_resize(exclude, fail):
    b = ModelBuilder(seed=0)
    inner = b.op("ABS", [b.input([-1, 6])], [1, 6])
    rows = b.op("STRIDED_SLICE", [b.op("SHAPE", [inner], [2], "int32"), [0], [1], [1]], [], shrink_axis_mask=1)
    shape = b.op("PACK", [b.op("MUL", [rows, 2], []), 3], [2])
    floored = b.op("FLOOR", [b.op("EXP", [inner], [1, 6])], [1, 6])
    spy = Spy(fail=fail)
    wrapped, stock = pair(
        b.build(b.op("NEG", [b.op("RESHAPE", [floored, shape], [2, 3])], [2, 3])), backends=[spy], exclude=exclude
    )
    for rows in (1, 4, 2):
        resize(wrapped, [rows, 6])
        resize(stock, [rows, 6])
        assert_same(wrapped, stock)
    assert spy.runs
    assert_ran_on_spy(wrapped, fail)


def test_signatures_have_their_own_partitions_and_runners_survive():
    doubling, squaring = ModelBuilder(seed=0), ModelBuilder(seed=1)
    x, other = doubling.input([-1, 3], name="x"), squaring.input([-1], name="x")
    square = squaring.graph(squaring.op("MUL", [other, other], [1], name="y"))
    model = doubling.build(doubling.op("ADD", [x, x], [1, 3], name="y"), [square], {"double": 0, "square": 1})
    interpreter, spy = Interpreter(model_content=model), Spy()
    double, square = interpreter.get_signature_runner("double"), interpreter.get_signature_runner("square")
    for change in (lambda: None, lambda: nd.wrap(interpreter, backends=[spy]), lambda: nd.unwrap(interpreter)):
        change()
        for rows in (1, 3):
            value = np.repeat(ROW, rows, axis=0)
            np.testing.assert_array_equal(double(x=value)["y"], 2 * value)
            np.testing.assert_array_equal(square(x=value.ravel())["y"], value.ravel() ** 2)
    assert spy.runs == 4


def test_several_signatures_get_xnnpack_only_when_a_stock_interpreter_does():
    """That of tflite-runtime writes to freed memory once another signature has grown."""
    first, second = ModelBuilder(), ModelBuilder()
    x, other = first.input([-1, 3], name="x"), second.input([-1], name="x")
    y = first.op("MUL", [first.op("ADD", [x, x], [1, 3]), x], [1, 3], name="y")
    model = first.build(y, [second.graph(second.op("MUL", [other, other], [1]))], {"first": 0, "second": 1})
    interpreter = nd.wrap(Interpreter(model_content=model), backends=[Spy({"ADD"})])
    stock = Interpreter(model_content=model)
    for action in (lambda each: each.get_signature_runner("first")(x=ROW), Interpreter.allocate_tensors):
        action(interpreter), action(stock)
        assert kernel_count(interpreter) == 1 + kernel_count(stock)
        np.testing.assert_array_equal(run(interpreter, [ROW])[0], 2 * ROW * ROW)
    assert (owners(interpreter), kernel_count(interpreter)) == (["spy", None, None], 2)


@pytest.mark.parametrize("ops", [set(), {"MUL"}])
def test_a_signature_runner_can_resize_a_loop(ops):
    condition, body, b = ModelBuilder(), ModelBuilder(), ModelBuilder()
    count, _ = condition.input([1], "int32"), condition.input([-1, 3])
    goes_on = condition.graph(condition.op("LESS", [count, [3]], [1], "bool"))
    count, value = body.input([1], "int32"), body.input([-1, 3])
    doubles = body.graph([body.op("ADD", [count, [1]], [1]), body.op("ADD", [value, value], [-1, 3])])
    x, results = b.input([-1, 3], name="x"), [b.tensor([1], "int32"), b.tensor([-1, 3], name="y")]
    b.node("WHILE", [[0], b.op("MUL", [x, x], [-1, 3])], results, cond_subgraph_index=1, body_subgraph_index=2)
    model = b.build(results, [goes_on, doubles], {"main": 0})
    spy = Spy(ops)
    runner = nd.wrap(Interpreter(model_content=model), backends=[spy]).get_signature_runner()
    for rows in (1, 3, 2):
        value = np.repeat(ROW, rows, axis=0)
        np.testing.assert_array_equal(runner(x=value)["y"], 8 * value * value)
    assert spy.runs == (3 if ops else 0)


def test_tensor_accessors_survive_but_a_held_view_is_refused():
    interpreter, spy = allocated(chain_model()), Spy()
    x, y = (
        interpreter.tensor(side[0]["index"])
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    runner, view = interpreter.get_signature_runner(), x()
    with pytest.raises(nd.DelegateError, match="view"):
        nd.wrap(interpreter, backends=[spy])
    view[...] = ROW
    del view, runner
    nd.wrap(interpreter, backends=[spy]).invoke()
    view = y()
    with pytest.raises(nd.DelegateError, match="view"):
        nd.unwrap(interpreter)
    np.testing.assert_array_equal(view, chain(ROW))
    assert spy.runs == 1


def test_variables_advance_and_reset():
    interpreter = nd.wrap(allocated(lstm_model()), backends=[Spy()], require_full=True)
    assert [step(interpreter), step(interpreter)] == pytest.approx(LSTM_STEPS, abs=1e-4)
    interpreter.reset_all_variables()
    assert step(interpreter) == pytest.approx(LSTM_STEPS[0], abs=1e-4)


def test_a_stateful_partition_stays_on_its_backend_after_a_resize():
    spy = Spy()
    wrapped, stock = pair(lstm_model(), backends=[spy], strict=True, require_full=True)
    for steps in (3, 1):
        resize(wrapped, [1, steps, 1])
        resize(stock, [1, steps, 1])
        assert_same(wrapped, stock)
        assert_same(wrapped, stock)
    assert spy.runs == 4


def test_resource_variables_keep_their_order_and_values():
    setup, b = ModelBuilder(), ModelBuilder(seed=0)
    setup.node("ASSIGN_VARIABLE", [setup.op("VAR_HANDLE", [], [], "resource", shared_name="total"), 0 * ROW], [])
    b.node("CALL_ONCE", [], [], init_subgraph_index=1)
    x, handle = b.input([1, 3]), b.op("VAR_HANDLE", [], [], "resource", shared_name="total")
    b.node(
        "ASSIGN_VARIABLE", [handle, b.op("ADD", [b.op("READ_VARIABLE", [handle], [1, 3], "float32"), x], [1, 3])], []
    )
    model = b.build(b.op("MUL", [b.op("READ_VARIABLE", [handle], [1, 3], "float32"), [2.0]], [1, 3]), [setup.graph([])])
    interpreter, spy = allocated(model), Spy()
    changes = [lambda: None, lambda: nd.wrap(interpreter, backends=[spy]), lambda: None, lambda: nd.unwrap(interpreter)]
    for calls, change in enumerate(changes, start=1):
        change()
        np.testing.assert_array_equal(run(interpreter, [ROW])[0], 2 * calls * ROW)
    assert spy.runs == 4


@pytest.mark.parametrize("ops", [None, {"MUL"}, {"ADD", "LESS"}], ids=["all", "body", "body and condition"])
def test_while_bodies(ops):
    spy = Spy(ops)
    interpreter, stock = allocated(loop_model(), RESIZES_LOOPS), allocated(loop_model(), RESIZES_LOOPS)
    assert_same(interpreter, stock)
    nd.wrap(interpreter, backends=[spy], exclude=["WHILE"])
    for rows in (1, 1, 5, 2):
        resize(interpreter, [rows, 3])
        resize(stock, [rows, 3])
        assert_same(interpreter, stock)
    assert spy.runs >= 4 * 4
    assert_same(nd.unwrap(interpreter), stock)


def test_if_branches():
    branches = []
    for op in ("NEG", "EXP"):
        branch = ModelBuilder()
        branches.append(branch.graph(branch.op(op, [branch.input([1, 3])], [1, 3])))
    b, spy = ModelBuilder(seed=0), Spy()
    chosen = b.op(
        "IF", [b.input([1], "bool"), b.input([1, 3])], [1, 3], "float32", then_subgraph_index=1, else_subgraph_index=2
    )
    wrapped, stock = pair(b.build(chosen, branches), backends=[spy], exclude=["IF"])
    for condition in (True, False, True):
        assert_same(wrapped, stock, [np.array([condition]), ROW])
    assert (spy.runs, owners(wrapped)) == (3, [None, "spy", "spy"])


def test_the_parts_around_an_op_whose_shape_depends_on_the_data():
    b, spy = ModelBuilder(seed=0), Spy()
    distinct = b.tensor([1])
    b.node("UNIQUE", [b.op("ABS", [b.input([6])], [6])], [distinct, b.tensor([6], "int32")])
    wrapped, stock = pair(b.build(b.op("MUL", [distinct, distinct], [1])), backends=[spy])
    for values in ([1, -1, 2, 2, 1, 1], [1, 2, 3, 4, 5, 6], [3] * 6, [1, 2, 3, 4, 5, 6]):
        assert_same(wrapped, stock, [np.array(values, np.float32)])
    assert (spy.runs, owners(wrapped)) == (8, ["spy", None, "spy"])


def test_a_value_that_the_interpreter_computes_while_allocating_stays_current():
    b = ModelBuilder(seed=0)
    x = b.input([-1, 6])
    shape = b.op("MUL", [b.op("FLOOR_MOD", [b.op("SHAPE", [x], [2], "int32"), [100]], [2]), [1]], [2])
    model = b.build(b.op("ADD", [b.op("FILL", [shape, 2.0], [1, 6], "float32"), x], [1, 6]))
    wrapped, stock = pair(model, backends=[Spy()], exclude=["FLOOR_MOD"])
    for rows in (1, 4, 2):
        resize(wrapped, [rows, 6])
        resize(stock, [rows, 6])
        assert_same(wrapped, stock)
    assert "spy" in owners(wrapped)


@pytest.mark.parametrize("option", ["experimental_preserve_all_tensors", "experimental_disable_delegate_clustering"])
def test_the_report_follows_a_runtime_that_cuts_partitions_up(option):
    b, spy = ModelBuilder(seed=0), Spy({"ADD", "MUL"})
    x = b.input([1, 3])
    doubled, negated, squared = b.op("ADD", [x, x], [1, 3]), b.op("NEG", [x], [1, 3]), b.op("MUL", [x, x], [1, 3])
    model = b.build([b.op("ADD", [doubled, squared], [1, 3]), negated])
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = nd.wrap(allocated(model, resolver, **{option: True}), backends=[spy])
    assert_same(interpreter, allocated(model))
    assert (owners(interpreter), codes(interpreter)) == (["spy", None, "spy", "spy"], {"BACKEND"})
    assert (spy.operations_run, spy.runs) == (3, len(nd.get_report(interpreter).partitions))


def test_string_inputs_are_kept():
    b = ModelBuilder(seed=0)
    words = b.input([3], "string")
    indexes = b.op("ADD", [b.input([2], "int32"), [1]], [2])
    interpreter = allocated(b.build(b.op("GATHER", [words, indexes], [2])))
    run(interpreter, [np.array([b"a", b"b", b"c"]), np.array([1, 0], np.int32)])
    nd.wrap(interpreter, backends=[Spy()]).invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [b"c", b"b"]
    assert owners(interpreter) == ["spy", None]

"""The automatic choice, with made-up times."""

import itertools
import logging
import time

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.execution import choice, racing, sampling, timing, verdicts
from nnpydelegate.execution.cpu import Cpu
from nnpydelegate.planning import options
from nnpydelegate.testing import ModelBuilder
from support.background import settle
from support.delegation import ROW, Spy, assert_same, chain_model, codes, kernel_count, loop_model, owners, pair, resize
from support.native import Native
from support.runtime import allocated

MICROSECOND = 1e-6


class Stopwatch:
    """Runs what it is given, and says that it took `cpu`, or the next of `backend`, in microseconds."""

    def __init__(self, spy):
        self.spy, self.cpu, self.backend, self.races = spy, 1000, itertools.repeat(500), 0

    spread = 1.1  # of the other bursts
    alone = iter(())  # times of what runs by itself, before any race

    def __call__(self, functions, seconds, **_):
        for function in functions.values():
            function()
        self.races += "backend" in functions
        times = {name: next(self.backend) if name == "backend" else self.cpu for name in functions}
        if "alone" in times:
            times["alone"] = next(self.alone, self.cpu)
        return {name: [self.spread * value * MICROSECOND] * 2 + [value * MICROSECOND] for name, value in times.items()}


@pytest.fixture
def watch(monkeypatch, tmp_path):
    stopwatch = Stopwatch(Spy(name="jit"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(options, "create_backend", lambda name: stopwatch.spy)
    monkeypatch.setattr(timing, "time_interleaved", stopwatch)
    monkeypatch.setattr(racing, "callback_seconds", lambda: MICROSECOND)
    monkeypatch.setattr(racing, "_NOISY_SHARE", 0)
    return stopwatch


@pytest.mark.parametrize(("backend", "owner"), [(500, "jit"), (900, "jit"), (950, "jit"), (990, None), (2000, None)])
def test_a_partition_must_win_by_a_margin(watch, backend, owner):
    watch.backend = itertools.repeat(backend)
    wrapped, stock = pair(chain_model())
    assert_same(wrapped, stock)
    assert (owners(wrapped), kernel_count(wrapped)) == ([owner] * 3, 1)


def test_a_loser_is_reported_with_both_times(watch):
    watch.backend = iter([2000, 100])
    watch.spy.ops = {"ADD"}
    interpreter = nd.wrap(allocated(chain_model()))
    (reason,) = nd.get_report(interpreter).nodes[0]["reasons"]
    assert owners(interpreter) == [None, None, "jit"]
    assert (reason["code"], reason["backend"]) == ("SLOWER_THAN_CPU", "jit")
    assert "2,042.0 us with jit and 1,000.0 us on the CPU" in reason["message"]


@pytest.mark.parametrize(("backend", "races"), [(5000, 0), (8000, 1)])
def test_a_large_clear_winner_needs_no_race(watch, backend, races):
    watch.cpu, watch.backend = 10_000, itertools.repeat(backend)
    watch.alone = iter([10_000, backend])
    assert (owners(nd.wrap(allocated(chain_model()), strict=True)), min(watch.races, 1)) == (["jit"] * 3, races)


def test_a_close_result_gets_a_second_look(watch):
    watch.backend = iter([1100, 700])
    assert (owners(nd.wrap(allocated(chain_model()))), watch.races) == (["jit"] * 3, 2)


@pytest.mark.parametrize(("backend", "compilations"), [(500, 1), (2000, 0)])
def test_a_warm_wrap_times_nothing_and_compiles_no_loser(watch, backend, compilations):
    watch.backend = itertools.repeat(backend)
    cold = nd.get_report(nd.wrap(allocated(chain_model()))).nodes
    assert (watch.races, len(watch.spy.models)) == (1, 1)
    assert nd.get_report(nd.wrap(allocated(chain_model()))).nodes == cold
    assert (watch.races, len(watch.spy.models)) == (1, 1 + compilations)
    nd.wrap(allocated(chain_model(), num_threads=2))
    assert watch.races == 2


def test_a_partition_too_small_to_pay_for_its_call_is_not_even_compiled(watch):
    watch.cpu = 0.1
    assert codes(nd.wrap(allocated(chain_model()))) == {"SLOWER_THAN_CPU"}
    assert not watch.spy.models


@pytest.mark.parametrize(("backend", "owner"), [(55, "jit"), (63, None)])
def test_a_small_partition_pays_for_entering_python_with_cold_caches(watch, backend, owner):
    watch.cpu, watch.backend = 76, itertools.repeat(backend)
    assert owners(nd.wrap(allocated(chain_model()))) == [owner] * 3


def test_a_native_call_pays_almost_nothing_even_where_it_cuts_the_graph(watch):
    watch.spy, watch.cpu, watch.backend = Native(name="jit"), 10, itertools.repeat(7)
    assert owners(nd.wrap(allocated(chain_model()), exclude=[0])) == [None, "jit", "jit"]


def test_resource_variables_around_a_partition_cost_only_their_copies(watch):
    setup, b = ModelBuilder(), ModelBuilder()
    b.node("CALL_ONCE", [], [], init_subgraph_index=1)
    x = b.input([1, 3])
    for name in "abcd":
        first, variable = (each.op("VAR_HANDLE", [], [], "resource", shared_name=name) for each in (setup, b))
        setup.node("ASSIGN_VARIABLE", [first, ROW], [])
        x = b.op("ADD", [x, b.op("READ_VARIABLE", [variable], [1, 3], "float32")], [1, 3])
        b.node("ASSIGN_VARIABLE", [variable, x], [])
    watch.spy, watch.cpu, watch.backend = Native(name="jit"), 3, itertools.repeat(2)
    assert owners(nd.wrap(allocated(b.build(x, [setup.graph([])])))).count("jit") == 4


def test_partitions_that_are_alike_are_timed_once(watch):
    b = ModelBuilder(seed=0)
    x = b.input([1, 3])
    for layer in range(3):
        x = b.op("NEG", [b.op("ADD", [x, [1.0, 2.0, layer]], [1, 3])], [1, 3])
    assert (owners(nd.wrap(allocated(b.build(x)), exclude=["NEG"])), watch.races) == (["jit", None] * 3, 1)


def test_cutting_a_graph_and_entering_a_loop_cost_more(watch):
    watch.cpu, watch.backend = 30, itertools.repeat(10)
    assert owners(nd.wrap(allocated(chain_model()))) == ["jit"] * 3
    assert owners(nd.wrap(allocated(chain_model()), exclude=[0])) == [None] * 3
    watch.cpu = 100
    assert owners(nd.wrap(allocated(loop_model()), exclude=["WHILE"])) == [None, "jit"] + [None] * 5


@pytest.mark.parametrize(("together", "owner"), [(500, "jit"), (2000, None)])
def test_with_threads_the_winners_must_also_win_taking_turns_with_the_cpu(watch, together, owner):
    watch.backend = iter([500, together])
    assert owners(nd.wrap(allocated(chain_model(), num_threads=2), exclude=[0])) == [None, owner, owner]


def test_named_and_pinned_backends_are_not_timed(watch):
    watch.backend = itertools.repeat(2000)
    assert owners(nd.wrap(allocated(chain_model()), backends="jit")) == ["jit"] * 3
    assert watch.races == 0
    assert owners(nd.wrap(allocated(chain_model()), pin={"MUL": Spy()})) == [None, "spy", None]


def test_require_full_counts_a_loser(watch):
    watch.backend = itertools.repeat(2000)
    with pytest.raises(nd.DelegateError, match="SLOWER_THAN_CPU"):
        nd.wrap(allocated(chain_model()), require_full=True)


@pytest.mark.parametrize(("stage", "code"), [("compile", "COMPILE_FAILED"), (1, "EXECUTION_FAILED")])
def test_a_failure_on_trial_is_a_failure(watch, stage, code):
    watch.spy.fail = stage
    with pytest.warns(RuntimeWarning, match="100% brok"):
        assert codes(nd.wrap(allocated(chain_model()))) == {code}
    with pytest.raises(nd.DelegateError, match=r"^backend 'jit': \w+ failed: ValueError: 100% brok"):
        nd.wrap(allocated(chain_model()), strict=True)


@pytest.mark.parametrize("op", ["GATHER", "DIV"])
def test_timing_inputs_are_valid_indexes_and_divisors(watch, op):
    b = ModelBuilder(seed=0)
    model = b.build(b.op(op, [[7], b.input([100], "int32")], [100]))
    assert owners(nd.wrap(allocated(model), strict=True)) == ["jit"]


def test_shapes_that_depend_on_the_data_are_left_to_the_cpu(watch):
    b = ModelBuilder(seed=0)
    distinct = b.tensor([1])
    b.node("UNIQUE", [b.op("ABS", [b.input([3])], [3])], [distinct, b.tensor([3], "int32")])
    wrapped, stock = pair(b.build(b.op("NEG", [distinct], [1])))
    assert_same(wrapped, stock, [ROW.ravel()])
    assert owners(wrapped) == ["jit", None, None]


def test_a_loss_on_a_busy_machine_is_timed_again_by_the_next_wrap(watch):
    watch.backend, watch.spread = itertools.repeat(3000), 2
    assert codes(nd.wrap(allocated(chain_model()))) == {"SLOWER_THAN_CPU"}
    watch.backend, watch.spread = itertools.repeat(500), 1.1
    for _ in range(2):
        assert (owners(nd.wrap(allocated(chain_model()))), watch.races) == (["jit"] * 3, 2)


def test_a_machine_that_is_always_busy_is_not_timed_at_every_wrap(watch):
    watch.backend, watch.spread = itertools.repeat(3000), 2
    for _ in range(5):
        nd.wrap(allocated(chain_model()))
    assert watch.races == 3


def test_a_loss_under_noise_that_left_no_trace_expires(watch, monkeypatch):
    watch.backend = itertools.repeat(3000)
    nd.wrap(allocated(chain_model()))
    watch.backend, later = itertools.repeat(500), time.time() + 2 * 3600
    monkeypatch.setattr(verdicts.time, "time", lambda: later)
    assert owners(nd.wrap(allocated(chain_model()))) == ["jit"] * 3


def test_times_taken_together_are_not_reused_for_other_partitions(watch):
    def model(activation):
        b = ModelBuilder(seed=0)
        x = b.op("NEG", [b.op("ABS", [b.input([1, 3])], [1, 3])], [1, 3])
        return b.build(b.op("ADD", [x, x], [1, 3], activation=activation))

    watch.backend = iter([500, 500, 2000, 500, 500])
    assert owners(nd.wrap(allocated(model(0), num_threads=2), exclude=["NEG"])) == [None] * 3
    assert owners(nd.wrap(allocated(model(1), num_threads=2), exclude=["NEG"])) == ["jit", None, "jit"]


def test_each_shape_has_a_choice_of_its_own(watch, caplog):
    caplog.set_level(logging.INFO, "nnpydelegate")
    watch.backend = iter([500, 2000, 500])
    wrapped, stock = pair(chain_model())
    for rows, owner in ((2, None), (3, "jit"), (2, None), (1, "jit")):
        resize(wrapped, [rows, 3]), resize(stock, [rows, 3])
        settle(wrapped)
        runs = watch.spy.runs
        assert_same(wrapped, stock)
        assert (owners(wrapped), watch.spy.runs - runs) == ([owner] * 3, owner is not None)
        assert codes(wrapped) == (set() if owner else {"SLOWER_THAN_CPU"})
    assert all(text in caplog.text for text in ("[2, 3]: chose the CPU", "[3, 3]: chose jit", "compiled for jit in"))


def test_a_known_loser_is_not_handed_over_in_the_background(watch):
    watch.backend = itertools.repeat(2000)
    first = nd.wrap(allocated(chain_model()), background=True)
    settle(first)
    second = nd.wrap(allocated(chain_model()), background=True)
    assert codes(first) == codes(second) == {"SLOWER_THAN_CPU"}


@pytest.mark.parametrize(("times", "owner"), [((500, 300), "second"), ((300, 500), "first"), ((2000, 3000), None)])
def test_fastest_keeps_the_best_backend_that_takes_the_partition(watch, monkeypatch, times, owner):
    spies = [Spy(name="first"), Spy({"ADD"}, "partial"), Spy(name="broken", fail="compile"), Spy(name="second")]
    monkeypatch.setattr(options, "_usable_backends", lambda: spies)
    watch.backend = iter(times)
    wrapped, stock = pair(chain_model(), backends="fastest")
    runs = [spy.runs for spy in spies]
    assert_same(wrapped, stock)
    assert owners(wrapped) == [owner] * 3
    assert [spy.name for spy, before in zip(spies, runs) if spy.runs > before] == ([owner] if owner else [])


@pytest.mark.parametrize(("backend", "owner"), [(500, "jit"), (2000, None)])
def test_a_large_partition_is_timed_on_a_sample(watch, monkeypatch, backend, owner):
    b, load, loaded = ModelBuilder(seed=0), Cpu.load, []
    x = b.op("GATHER", [np.ones((1000, 16), np.float32), b.input([1], "int32")], [1, 16], "float32")
    for _ in range(9):
        x = b.op("FULLY_CONNECTED", [x, np.eye(16, dtype=np.float32), None], [1, 16])
    monkeypatch.setattr(choice, "MOST_TIMED_BYTES", 5000)
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 2500)
    monkeypatch.setattr(Cpu, "load", lambda cpu, graph, shapes: loaded.append(graph) or load(cpu, graph, shapes))
    watch.backend = itertools.repeat(backend)
    wrapped, stock = pair(b.build(x))
    assert_same(wrapped, stock)
    assert owners(wrapped) == [owner] * 10
    assert {tuple(node.index for node in graph.nodes) for graph in loaded} == {(3, 4)}


def test_a_counted_loop_is_timed(watch):
    watch.backend = itertools.repeat(2000)
    assert owners(nd.wrap(allocated(loop_model())))[0] is None


def test_a_loop_that_the_data_ends_is_never_run_on_made_up_data(watch):
    condition, body, b = ModelBuilder(), ModelBuilder(), ModelBuilder()
    goes_on = condition.graph(condition.op("LESS", [condition.input([1]), [100.0]], [1], "bool"))
    x, result = body.input([1]), b.tensor([1])
    b.node("WHILE", [b.input([1])], [result], cond_subgraph_index=1, body_subgraph_index=2)
    model = b.build(result, [goes_on, body.graph(body.op("MUL", [x, x], [1]))])  # endless from anything up to 1
    for background in (False, True):
        wrapped, stock = pair(model, background=background)
        assert_same(wrapped, stock, [np.array([2], np.float32)])
        settle(wrapped)
        assert (owners(wrapped)[0], watch.races) == ("jit", 0)


def test_a_made_up_attention_mask_hides_half_of_the_keys(watch):
    b, seen = ModelBuilder(), []
    queries, keys, mask = b.input([1, 4, 8]), b.input([1, 8, 6]), b.input([6])
    scores = b.op("BATCH_MATMUL", [queries, keys], [1, 4, 6])
    masked = b.op("ADD", [scores, b.op("RESHAPE", [mask, np.int32([1, 1, 6])], [1, 1, 6])], [1, 4, 6])
    compile = watch.spy.compile

    def recording(model, context):
        run = compile(model, context)
        return lambda inputs, outputs: (seen.append({each.size: each.copy() for each in inputs}), run(inputs, outputs))

    watch.spy.compile = recording
    wrapped = nd.wrap(allocated(b.build(b.op("SOFTMAX", [masked], [1, 4, 6], beta=1.0))))
    assert set(owners(wrapped)) == {"jit"}
    assert list(seen[0][6] < -1e9) == [False] * 3 + [True] * 3
    assert seen[0][32].min() > 0 < seen[0][48].min()


def test_functions_take_turns_and_each_burst_gives_the_time_of_a_call():
    now, turns = [0.0], []

    def taking(seconds):
        def function():
            now[0] += seconds
            turns.append(seconds)

        return function

    samples = timing.time_interleaved({"quick": taking(1e-5), "slow": taking(0.01)}, 0.1, clock=lambda: now[0])
    np.testing.assert_allclose(samples["quick"], 1e-5)
    np.testing.assert_allclose(samples["slow"], 0.01)
    assert len(list(itertools.groupby(turns))) == 2 * (1 + len(samples["slow"])) >= 8
    assert now[0] < 0.15

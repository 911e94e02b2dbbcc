"""Each way in which changing the delegates of a used interpreter can crash it or spoil its answers."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.runtime import abi, host
from nnpydelegate.runtime.callbacks import Callback
from nnpydelegate.runtime.subgraph import Subgraph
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
    kernel_count,
    loop_model,
    lstm_model,
    owners,
    resize,
    run_script,
    step,
)
from support.runtime import Interpreter, OpResolverType, allocated, run

NO_XNNPACK = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
TRANSPOSE_CONV = "Convolution2DTransposeBias"  # a custom op that only XNNPACK and the backends have


def test_a_new_partition_may_share_an_output_with_an_old_one():
    interpreter = allocated(chain_model())
    for ops in (None, {"MUL"}, {"ADD"}, None):
        spy = Spy(ops)
        np.testing.assert_array_equal(run(nd.wrap(interpreter, backends=[spy]), [ROW])[0], chain(ROW))
        assert spy.runs


def test_inputs_and_variables_are_kept():
    interpreter, stock = allocated(lstm_model()), allocated(lstm_model())
    assert step(interpreter) == step(stock) == pytest.approx(LSTM_STEPS[0], abs=1e-4)
    output = interpreter.get_output_details()[0]["index"]
    for backends in ([Spy()], [Spy({"RELU"})], [], [Spy()], None):
        nd.unwrap(interpreter) if backends is None else nd.wrap(interpreter, backends=backends)
        interpreter.allocate_tensors()
        interpreter.invoke()
        assert interpreter.get_tensor(output).item() == pytest.approx(step(stock), abs=1e-5)
        if backends:
            assert_ran_on_spy(interpreter)


@pytest.mark.parametrize("dynamic", [False, True])
def test_cpu_kernels_that_cached_their_weights_notice_the_move(dynamic):
    b, random = ModelBuilder(seed=0), np.random.default_rng(0)
    x = b.input([1, 64])
    if dynamic:
        x = b.op("RESHAPE", [x, b.input([2], "int32")], [1, 64])
    for op in ("ADD", "MUL", "SUB"):
        weights = b.op("DEQUANTIZE", [random.uniform(1, 2, 64).astype(np.float16)], [64], "float32", version=3)
        x = b.op(op, [x, weights], [1, 64])
    model = b.build(x)
    inputs = [random.random((1, 64), np.float32), np.array([1, 64], np.int32)][: 1 + dynamic]
    interpreter, stock = allocated(model, NO_XNNPACK), allocated(model, NO_XNNPACK)
    for ops in ({"ADD"}, {"MUL"}, {"ADD", "MUL"}, set(), {"SUB"}):
        assert_same(interpreter, stock, inputs)
        nd.wrap(interpreter, backends=[Spy(ops)])
        assert ("spy" in owners(interpreter)) == bool(ops)
    assert_same(interpreter, stock, inputs)


def test_kernels_with_temporaries_can_return_to_the_cpu():
    run_script("""
        b, random = ModelBuilder(seed=0), np.random.default_rng(0)
        x = b.input([1, 8, 8, 8])
        for _ in range(2):
            weights = b.constant(random.integers(-127, 127, (8, 3, 3, 8), np.int8), scale=[0.01] * 8)
            x = b.op("CONV_2D", [x, weights, np.zeros(8, np.float32)], [1, 8, 8, 8], version=5)
        weights = b.constant(random.integers(-127, 127, (4, 512), np.int8), scale=0.01)
        model = b.build(b.op("FULLY_CONNECTED", [x, weights, None], [1, 4], version=9, asymmetric_quantize_inputs=True))
        interpreter, stock = (allocated(model, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES) for _ in range(2))
        for exclude in ([], [1], [0, 2]):
            assert_same(interpreter, stock)
            run(nd.wrap(interpreter, backends="reference", exclude=exclude), seeded_inputs(stock))
            assert "reference" in owners(interpreter)
            nd.unwrap(interpreter)
        assert_same(interpreter, stock)
    """)


def test_sparse_float16_weights_survive_any_split():
    run_script("""
        import warnings
        warnings.simplefilter("ignore")
        b, random = ModelBuilder(seed=0), np.random.default_rng(0)
        x = b.input([1, 4, 4, 8])
        for _ in range(2):
            dense = (random.random((8, 1, 1, 8)) * (random.random((8, 1, 1, 8)) < 0.3)).astype(np.float16)
            weights = b.op("DENSIFY", [b.sparse_constant(dense)], dense.shape)
            weights = b.op("DEQUANTIZE", [weights], dense.shape, "float32", version=3)
            x = b.op("TANH", [b.op("CONV_2D", [x, weights, np.zeros(8, np.float32)], x.shape)], x.shape)
        model = b.build(x)
        interpreter, stock = allocated(model), allocated(model)
        for fail in (None, "compile", 1):
            for exclude in ([], ["DENSIFY"], ["DEQUANTIZE"], ["CONV_2D"], ["TANH"], [2], [6], [4]):
                assert_same(nd.wrap(interpreter, backends=[Spy(fail=fail)], exclude=exclude), stock)
                assert_ran_on_spy(interpreter, fail)
        assert_same(nd.unwrap(interpreter), stock)
    """)


def test_a_subgraph_that_is_not_ready_gets_a_new_plan_of_memory():
    interpreter, stock = allocated(loop_model(), RESIZES_LOOPS), allocated(loop_model(), RESIZES_LOOPS)
    assert_same(interpreter, stock)
    for rows, ops in ((1, {"MUL", "TANH"}), (7, None), (3, {"ADD"})):
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [rows, 3])
        nd.wrap(interpreter, backends=[Spy(ops)])
        resize(stock, [rows, 3])
        assert_same(interpreter, stock)
        assert_ran_on_spy(interpreter)


def test_a_custom_op_that_only_a_backend_has():
    b, second = ModelBuilder(seed=0), ModelBuilder()
    y = b.tensor([1, 2, 2, 1])
    options = np.array([2, 2, 2], np.int32).tobytes()  # VALID padding, and the strides
    b.custom(TRANSPOSE_CONV, [b.input([1, 1, 1, 1]), np.ones((1, 2, 2, 1), np.float32), [1.0]], [y], options)
    negating = second.graph(second.op("NEG", [second.input([1, 3], name="x")], [1, 3], name="y"))
    interpreter = Interpreter(
        model_content=b.build(y, [negating], {"negate": 1}), experimental_op_resolver_type=NO_XNNPACK
    )
    for _ in range(2):
        spy = Spy()
        nd.wrap(interpreter, backends=[Spy()])
        nd.wrap(interpreter, backends=[spy], require_full=True)
        assert run(interpreter, [np.full((1, 1, 1, 1), 2, np.float32)])[0].ravel().tolist() == [3] * 4
        np.testing.assert_array_equal(interpreter.get_signature_runner()(x=ROW)["y"], -ROW)
        assert spy.runs == 2
        with pytest.raises(RuntimeError, match="unresolved custom op"):
            nd.unwrap(interpreter).allocate_tensors()


def test_a_graph_that_cannot_be_allocated_without_us_gets_a_new_plan_of_memory():
    b = ModelBuilder(seed=0)
    x, copy = b.input([1, 1, 3, 1]), b.tensor([1, 1, 3, 1])
    b.custom(TRANSPOSE_CONV, [x, np.ones((1, 1, 1, 1), np.float32), [0.0]], [copy], np.int32([2, 1, 1]).tobytes())
    values = [x, copy]
    for _ in range(8):
        values.append(b.op("ADD", values[-2:], x.shape))  # the Fibonacci numbers times x
    interpreter = Interpreter(model_content=b.build(values[-1]), experimental_op_resolver_type=NO_XNNPACK)
    for exclude in ([], [5, 6, 7, 8], [1, 2, 6], [3, 4, 5]):
        nd.wrap(interpreter, backends=[Spy()], exclude=exclude)
        assert run(interpreter, [ROW.reshape(x.shape)])[0].ravel().tolist() == [55, 110, 165]
        assert owners(interpreter) == [None if index in exclude else "spy" for index in range(9)]


class Squaring:
    """Someone else's delegate, which takes the MUL of `chain_model`."""

    def __init__(self):
        self.runs = 0
        self.prepare, self.invoke = Callback(self.size, lambda error: 1), Callback(self.square, lambda error: 1)
        self.claim = abi.ctypes.CFUNCTYPE(abi.c_int, abi.c_void_p)(self.take)
        self.struct = abi.TfLiteDelegate(prepare=abi.address_of_function(self.claim), flags=1)

    def _get_native_delegate_pointer(self):
        return abi.ctypes.addressof(self.struct)

    def take(self, context):
        self.subgraph = Subgraph(context)
        node, _ = self.subgraph.node(1)
        self.x, self.y = abi.read_ints(node.inputs)[0], abi.read_ints(node.outputs)[0]
        if 1 in self.subgraph.execution_plan():
            registration = abi.TfLiteRegistration(
                prepare=self.prepare.address, invoke=self.invoke.address, custom_name=b"delegate"
            )
            self.subgraph.replace([1], registration, self.struct)
        return 0

    def size(self):
        self.subgraph.resize(self.y, self.subgraph.shape(self.x))

    def square(self):
        x, y = (self.subgraph.view(i, np.dtype(np.float32), self.subgraph.shape(i)) for i in (self.x, self.y))
        y[...] = x * x
        self.runs += 1


@pytest.mark.parametrize("way", ["wrap", "ours last", "ours first"])
def test_another_delegate_keeps_its_nodes(way):
    other, spy = Squaring(), Spy({"ADD"} if way == "ours first" else None)
    ours = nd.Delegate(backends=[spy], exclude=[2])
    delegates = {"wrap": [other], "ours last": [other, ours], "ours first": [ours, other]}[way]
    interpreter = allocated(chain_model(), experimental_delegates=delegates)
    if way == "wrap":
        nd.wrap(interpreter, backends=[spy], exclude=[2])
    np.testing.assert_array_equal(run(interpreter, [ROW])[0], chain(ROW))
    assert (other.runs, spy.runs, owners(interpreter), kernel_count(interpreter)) == (1, 1, ["spy", None, None], 3)
    resize(interpreter, [2, 3])
    x = np.repeat(ROW, 2, axis=0)
    np.testing.assert_array_equal(run(nd.unwrap(interpreter), [x])[0], chain(x))
    assert (other.runs, spy.runs, kernel_count(interpreter)) == (2, 1, 3)


def test_another_delegate_that_gains_nodes_is_reported():
    other, spy = Squaring(), Spy()
    interpreter = allocated(chain_model(), experimental_delegates=[nd.Delegate(backends="reference"), other])
    np.testing.assert_array_equal(run(nd.wrap(interpreter, backends=[spy]), [ROW])[0], chain(ROW))
    assert (other.runs, spy.runs, owners(interpreter)) == (1, 2, ["spy", None, "spy"])


def test_a_failure_while_switching_brings_the_earlier_delegates_back(monkeypatch):
    spy, apply = Spy({"ADD"}), host.apply
    interpreter = nd.wrap(allocated(chain_model()), backends=[spy])
    run(interpreter, [ROW])

    def fail_once(*arguments):
        apply(*arguments)
        if kernel_count(interpreter) == 1:
            monkeypatch.undo()
            raise MemoryError

    monkeypatch.setattr(host, "apply", fail_once)
    with pytest.raises(MemoryError):
        nd.wrap(interpreter, backends="reference")
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), chain(ROW))
    assert (spy.runs, owners(interpreter), kernel_count(interpreter)) == (4, ["spy", None, "spy"], 3)

"""Small models that other delegates got wrong. A backend may decline one, but not `reference`."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder
from support.extras import extra_backend
from support.runtime import OpResolverType, allocated, run


def floats(values):
    return np.array(values, np.float32)


@pytest.fixture(params=["reference", "jit", "onnxruntime", "openvino"])
def backend(request):
    if request.param in ("onnxruntime", "openvino"):
        extra_backend(request.param)
    return request.param


@pytest.fixture
def b():
    return ModelBuilder(seed=7)


@pytest.fixture
def wrapped(b, backend):
    def wrap(outputs, **options):
        interpreter = allocated(b.build(outputs), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
        nd.wrap(interpreter, backends=[backend], strict=True, **options).allocate_tensors()
        reasons = {reason["code"] for node in nd.get_report(interpreter).nodes for reason in node["reasons"]}
        if backend != "reference" and "BACKEND" in reasons:
            pytest.skip(f"{backend} declines it")
        assert reasons <= {"EXCLUDED", "FOLLOWER"}
        return interpreter

    return wrap


def check(interpreter, inputs, *expected, atol=1e-6):
    for actual, wanted in zip(run(interpreter, inputs), expected, strict=True):
        assert actual.shape == np.shape(wanted)
        np.testing.assert_allclose(actual, wanted, atol=atol)


def test_broadcast_across_ranks(b, wrapped):
    y = b.op("ADD", [b.input([2, 2, 2]), b.input([1, 1, 2, 2])], [1, 2, 2, 2])
    inputs = [floats(range(1, 9)).reshape(2, 2, 2), floats([[[[10, 20], [30, 40]]]])]
    check(wrapped(y), inputs, np.reshape([11, 22, 33, 44, 15, 26, 37, 48], (1, 2, 2, 2)))


def test_operand_order_under_broadcast(b, wrapped):
    x = b.input([1, 3])
    outputs = [b.op("SUB", [x, [1.0]], [1, 3]), b.op("SUB", [[1.0], x], [1, 3])]
    check(wrapped(outputs), [floats([[2, 4, 6]])], [[1, 3, 5]], [[-1, -3, -5]])


def test_graph_output_that_is_also_read(b, wrapped):
    a = b.op("ADD", [b.input([1, 3]), b.input([1, 3])], [1, 3])
    outputs = [b.op("SUM", [a, [0, 1]], []), a]
    check(wrapped(outputs), [floats([[1, 2, 3]]), floats([[10, 20, 30]])], 66, [[11, 22, 33]])


def test_one_tensor_used_twice(b, wrapped):
    x = b.input([1, 2])
    outputs = [b.op("CONCATENATION", [x, x], [1, 4], axis=1), b.op("MUL", [x, x], [1, 2])]
    check(wrapped(outputs), [floats([[1, 2]])], [[1, 2, 1, 2]], [[1, 4]])


def test_absent_input(b, wrapped):
    y = b.op("FULLY_CONNECTED", [b.input([1, 2, 3]), floats([[1, 1, 1]]), None], [1, 2, 1], keep_num_dims=True)
    check(wrapped(y), [floats([[[1, 2, 3], [4, 5, 6]]])], [[[6], [15]]])


def test_per_channel_fully_connected(b, wrapped):
    weights = b.constant(np.ones((2, 2), np.int8), [0.5, 2])
    y = b.op("FULLY_CONNECTED", [b.input([1, 2], "int8", 1.0), weights, None], [1, 2])
    check(wrapped(y), [np.array([[10, 20]], np.int8)], [[15, 60]])


def test_activation_added_in_a_later_version(b, wrapped):
    inputs = [[1, 1, 2, 1], floats([[[[1]]]]), b.input([1, 1, 2, 1]), [1.0]]
    y = b.op("TRANSPOSE_CONV", inputs, [1, 1, 2, 1], "float32", version=4, activation=1)
    check(wrapped(y), [floats([[[[-3], [4]]]])], [[[[0], [5]]]])


@pytest.mark.parametrize(
    ("op", "options", "row"),
    [
        ("RESIZE_BILINEAR", {}, [0, 3, 6, 6]),
        ("RESIZE_BILINEAR", {"align_corners": True}, [0, 2, 4, 6]),
        ("RESIZE_BILINEAR", {"half_pixel_centers": True}, [0, 1.5, 4.5, 6]),
        ("RESIZE_NEAREST_NEIGHBOR", {}, [0, 0, 6]),
        ("RESIZE_NEAREST_NEIGHBOR", {"half_pixel_centers": True}, [0, 6, 6]),
    ],
)
def test_resize_conventions(b, wrapped, op, options, row):
    y = b.op(op, [b.input([1, 1, 2, 1]), [1, len(row)]], [1, 1, len(row), 1], **options)
    check(wrapped(y), [floats([[[[0], [6]]]])], np.reshape(row, (1, 1, -1, 1)))


def test_resizing_before_and_after_delegation(b, backend):
    x = b.input([1, 2, 2, 1])
    interpreter = allocated(b.build(b.op("CONV_2D", [x, np.ones((1, 3, 3, 1), np.float32), [0.0]], x.shape)))
    interpreter.resize_tensor_input(x.index, [1, 3, 1, 1])
    nd.wrap(interpreter, backends=[backend], strict=True, require_full=True).allocate_tensors()
    check(interpreter, [floats([1, 2, 3]).reshape(1, 3, 1, 1)], np.reshape([3, 6, 5], (1, 3, 1, 1)))
    interpreter.resize_tensor_input(x.index, [1, 1, 4, 1])
    interpreter.allocate_tensors()
    check(interpreter, [floats([1, 2, 3, 4]).reshape(1, 1, 4, 1)], np.reshape([3, 6, 9, 7], (1, 1, 4, 1)))
    assert nd.get_report(interpreter).nodes[0]["backend"] == backend


def shared_float16_constant(b):
    w = b.op("DEQUANTIZE", [np.array([0.5, 2], np.float16)], [2], "float32", version=3)
    y = b.input([1, 2])
    for op in ("MUL", "FLOOR_MOD", "ADD"):
        y = b.op(op, [y, w], [1, 2])
    return y


@pytest.mark.parametrize("also_excluded", [[], ["MUL"], ["ADD"], ["DEQUANTIZE"], ["MUL", "ADD"]], ids=str)
def test_float16_constant_shared_with_a_cpu_node(b, wrapped, also_excluded):
    interpreter = wrapped(shared_float16_constant(b), exclude=["FLOOR_MOD", *also_excluded])
    check(interpreter, [floats([[1.5, 2.5]])], [[0.75, 3]])


def test_float16_constant_after_a_failed_compile(b):
    class Broken(nd.Backend):
        name = "broken"

        def check(self, op):
            pass

        def compile(self, model, context):
            raise RuntimeError("out of order")

    interpreter = allocated(b.build(shared_float16_constant(b)))
    with pytest.warns(RuntimeWarning, match="out of order"):
        nd.wrap(interpreter, backends=[Broken()], exclude=["FLOOR_MOD"])
    check(interpreter, [floats([[1.5, 2.5]])], [[0.75, 3]])
    assert nd.get_report(interpreter).nodes[1]["reasons"][0]["code"] == "COMPILE_FAILED"


@pytest.mark.parametrize("level", [29, 30, nd.EXTENDED])
def test_state_across_calls(b, wrapped, level):
    cell = [*[[[0.5]]] * 8, None, None, None, *[[0.0]] * 4, None, None]
    states = [b.tensor([1, 1], variable=True) for _ in range(2)]
    y = b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [b.input([1, 1, 1]), *cell, *states], [1, 1, 1], activation=4)
    interpreter, inputs = wrapped(y, feature_level=level), [floats([[[1]]])]
    check(interpreter, inputs, [[[0.1743]]], atol=1e-4)
    check(interpreter, inputs, [[[0.3091]]], atol=1e-4)
    interpreter.reset_all_variables()
    check(interpreter, inputs, [[[0.1743]]], atol=1e-4)


def test_empty_squeeze_list(b, wrapped):
    values = floats(range(6))
    check(wrapped(b.op("SQUEEZE", [b.input([1, 2, 1, 3])], [2, 3])), [values.reshape(1, 2, 1, 3)], values.reshape(2, 3))


@pytest.mark.parametrize("stored", [(), (1,), (1, 1, 1)])
def test_select_among_single_elements_keeps_the_stored_shape(b, wrapped, stored):
    y = b.op("SELECT_V2", [b.input([1, 1], "bool"), b.input([1]), b.input([])], stored, "float32")
    check(wrapped(y), [np.array([[False]]), floats([1]), floats(2)], np.full(stored, 2))

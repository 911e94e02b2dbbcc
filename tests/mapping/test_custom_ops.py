"""Mappings that users register, and the one for MediaPipe's transposed convolution."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnpydelegate as nd
from nnpydelegate.nnapi import Activation, Extension, Op
from nnpydelegate.testing import ModelBuilder
from support.cases import assert_close
from support.data import model_path
from support.lowering import codes, lower
from support.runtime import Interpreter, distance, run, run_reference_kernels, seeded_inputs

X = np.array([[-1, 0.5, 2]], np.float32)


def custom_model(name, **options):
    b = ModelBuilder(seed=8)
    y = b.tensor(X.shape)
    b.custom(name, [b.input(X.shape)], [y], bytes(flexbuffers.Dumps(options)))
    return b.build(y)


def delegated(model, backend="reference"):
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    interpreter = nd.wrap(Interpreter(**source), backends=[backend], strict=True, require_full=True)
    interpreter.allocate_tensors()
    return interpreter


def scale(b: nd.Builder, node):
    factor = b.flex_options()["factor"]
    b.require(factor > 0, nd.Reason.OPERAND_VALUE, f"the factor must be positive, not {factor}")
    constant = nd.nnapi.constant(b.input(0).type, [factor])
    b.emit(Op.MUL, [b.input(0), constant, Activation.NONE], [b.output(0)])


def test_a_custom_op_with_flexbuffers_options():
    model = custom_model("Scale", factor=2.5)
    with nd.maps("Scale")(scale):
        assert_close(*run(delegated(model), [X]), X * 2.5)
        assert lower(custom_model("Scale", factor=-1.0)).refusals[0].message == "the factor must be positive, not -1.0"
    assert codes(model) == ["UNSUPPORTED_OPERATOR"]


def test_an_exception_in_a_mapping_is_a_refusal():
    with nd.maps("Scale")(scale):
        [refusal] = lower(custom_model("Scale")).refusals
    assert "KeyError: 'factor'" in refusal.message


def test_a_mapping_must_compute_its_outputs():
    with nd.maps("Idle")(lambda b, node: None):
        assert lower(custom_model("Idle")).refusals[0].message == "nothing computes the output"


def test_a_custom_op_does_not_get_the_mapping_of_a_builtin_with_its_name():
    model = custom_model("RELU", factor=2.0)
    assert codes(model) == ["UNSUPPORTED_OPERATOR"]
    with nd.maps("RELU", custom=True)(scale):
        assert [operation.type for operation in lower(model).operations] == [Op.MUL]


def test_replacing_a_builtin_mapping_and_undoing_that():
    b = ModelBuilder()
    model = b.build(b.op("RELU", [b.input(X.shape)], X.shape))

    @nd.maps("RELU")
    def relu_as_maximum(b, node):
        b.emit(Op.MAXIMUM, [b.input(0), nd.nnapi.constant(b.input(0).type, [0])], [b.output(0)])

    try:
        assert [operation.type for operation in lower(model).operations] == [Op.MAXIMUM]
        assert codes(model, 28) == ["FEATURE_LEVEL"]
        assert_close(*run(delegated(model), [X]), X.clip(0))
    finally:
        relu_as_maximum.undo()
    assert [operation.type for operation in lower(model).operations] == [Op.RELU]


POWER = Extension("example.POWER", output_shapes=lambda inputs: [inputs[0].shape])


class PowerBackend(nd.Backend):
    name = "power"

    def check(self, op):
        if op.type != POWER:
            raise nd.Unsupported("only powers")

    def compile(self, model, context):
        [op] = model.operations
        return lambda inputs, outputs: np.power(inputs[0], op.params["exponent"], out=outputs[0])


def test_an_extension_operation():
    def power(b, node):
        b.emit(POWER, [b.input(0)], [b.output(0)], params=b.flex_options())

    model = custom_model("Power", exponent=3)
    with nd.maps("Power")(power):
        interpreter = delegated(model, PowerBackend())
        assert_close(*run(interpreter, [X]), X**3)
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [3, 1])
        interpreter.allocate_tensors()
        assert_close(*run(interpreter, [X.T.copy()]), X.T**3)
        [node] = nd.analyze(model, backends=["reference"]).nodes
    assert [reason["code"] for reason in node["reasons"]] == ["BACKEND"]


@pytest.mark.parametrize(
    ("padding", "window", "size"), [(1, (2, 2), (8, 12)), (2, (3, 2), (9, 12)), (1, (3, 2), (8, 12))]
)
def test_mediapipe_transposed_convolution_equals_the_builtin(padding, window, size):
    random = np.random.default_rng(0)
    x, weights, bias = (random.normal(size=shape).astype(np.float32) for shape in ((1, 4, 6, 2), (3, *window, 2), 3))
    shape, custom, builtin = [1, *size, 3], ModelBuilder(), ModelBuilder()
    y = custom.tensor(shape)
    custom.custom(
        "Convolution2DTransposeBias", [custom.input(x.shape), weights, bias], [y], struct.pack("3i", padding, 2, 2)
    )
    inputs = [shape, weights, builtin.input(x.shape), bias]
    expected = builtin.op("TRANSPOSE_CONV", inputs, shape, "float32", padding=padding - 1, stride_w=2, stride_h=2)
    assert_close(*run(delegated(custom.build(y)), [x]), *run_reference_kernels(builtin.build(expected), [x]))


def test_selfie_segmentation_gives_the_mask_of_stock_litert():
    """On tflite-runtime 2.14 too, which cannot run this model alone."""
    from ai_edge_litert.interpreter import Interpreter as LiteRt

    path = model_path("selfie_segmentation_fp16")
    stock = LiteRt(model_path=str(path))
    stock.allocate_tensors()
    inputs = seeded_inputs(stock)
    [mask], [expected] = run(delegated(path), inputs), run(stock, inputs)
    assert distance(mask, expected) < 1e-4

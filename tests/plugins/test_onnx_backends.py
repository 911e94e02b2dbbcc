"""What `onnxruntime` and `openvino` promise beside right results: devices, precision, buffers and silence."""

import os
import subprocess
import sys
import weakref
from unittest.mock import Mock

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate import nnapi
from nnpydelegate.backend import Context, Unsupported
from nnpydelegate.base.errors import UsageError
from nnpydelegate.nnapi import UNKNOWN_RANK, Op, Operand, OperandType
from support.extras import EXTRAS, compiled, extra_backend
from support.runtime import allocated, run

F32, I32 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32


@pytest.fixture(params=EXTRAS)
def backend(request):
    return extra_backend(request.param)


def integers(*values):
    return [nnapi.constant(OperandType.INT32, value) for value in values]


def single(op, inputs, output_type=F32):
    operation = nnapi.make_operation(op, inputs, [Operand(output_type, UNKNOWN_RANK)])
    return nnapi.Model((operation,), tuple(x for x in inputs if x.value is None), operation.outputs)


def negation():
    return single(Op.NEG, [Operand(F32, (3,))])


def test_bound_buffers_are_read_and_written_in_place(backend):
    x, y = np.zeros(3, np.float32), np.zeros(3, np.float32)
    call = backend.compile(negation(), Context()).bind([x], [y])
    for value in (1, 2):
        x[:] = value
        call()
        assert y.tolist() == [-value] * 3


def test_inputs_may_be_read_only(backend):
    x, y = np.frombuffer(np.float32([1, 2, 3]).tobytes(), np.float32), np.zeros(3, np.float32)
    backend.compile(negation(), Context())([x], [y])
    assert y.tolist() == [-1, -2, -3]


def test_an_integer_division_that_could_end_the_process_is_declined(backend):
    with pytest.raises(Unsupported):
        backend.check(single(Op.FLOOR_DIV, [Operand(I32, (2,)), Operand(I32, (2,))], I32).operations[0])


def test_the_callers_floating_point_mode_is_kept(backend):
    backend.compile(negation(), Context())([np.ones(3, np.float32)], [np.zeros(3, np.float32)])
    assert np.float32(1e-38) / np.float32(16) > 0


def test_a_convolutional_network_changes_layout_only_at_its_edges():
    extra_backend("onnxruntime")
    import onnx

    from nnpydelegate_backends import onnx_graph

    operations = []

    def add(op, *inputs):
        operations.append(nnapi.make_operation(op, inputs, [Operand(F32, UNKNOWN_RANK)]))
        return operations[-1].outputs[0]

    def convolve(x):
        weights, bias = (nnapi.constant(F32, np.ones(shape, np.float32)) for shape in ((4, 3, 3, x.shape[3]), 4))
        return add(Op.CONV_2D, x, weights, bias, *integers(1, 1, 1, 0))

    image = Operand(F32, (1, 8, 8, 3))
    x = convolve(image)
    x = add(Op.MUL, x, add(Op.MEAN, x, nnapi.constant(I32, [1, 2]), *integers(1)), *integers(0))
    x = add(Op.PAD, add(Op.CONCATENATION, x, add(Op.LOGISTIC, x), *integers(3)), nnapi.constant(I32, [[0, 1]] * 4))
    x = add(Op.ADD, x, nnapi.constant(F32, np.ones(9, np.float32)), *integers(0))
    x = convolve(add(Op.RESIZE_BILINEAR, x, *integers(5, 5)))
    model = nnapi.Model(tuple(operations), (image,), (x,))
    graph = onnx.load_from_string(
        onnx_graph.translate(model, onnx_graph.GraphWriter(), assume_moderate_inputs=True).onnx
    )
    onnx.checker.check_model(graph, full_check=True)
    assert [node.op_type for node in graph.graph.node].count("Transpose") == 2


@pytest.mark.parametrize("providers", ["QNN", ["QNNExecutionProvider", "CPU"], "CPU+DirectML", [], 3])
def test_a_missing_provider_is_an_error(providers):
    with pytest.raises(UsageError, match="execution provider"):
        extra_backend("onnxruntime", providers=providers)


@pytest.fixture
def sessions(monkeypatch):
    """Stands in for a GPU build of ONNX Runtime in which CUDA starts and TensorRT does not."""
    extra_backend("onnxruntime")
    import onnxruntime

    opened = []

    def open_session(graph, options, providers, enable_fallback):
        started = [name for name, _ in providers if not name.startswith("Tensorrt")]
        opened.append(Mock(options=options, providers=providers, get_providers=lambda: started))
        assert not enable_fallback
        return opened[-1]

    names = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    monkeypatch.setattr(onnxruntime, "InferenceSession", open_session)
    return opened


def test_providers_get_their_options_and_float32(sessions):
    backend = extra_backend("onnxruntime", providers=[("cuda", {"device_id": 1})])
    backend.compile(negation(), Context(num_threads=3))
    assert sessions[-1].providers == [("CUDAExecutionProvider", {"use_tf32": "0", "device_id": "1"})]
    options = sessions[-1].options
    assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
    assert (options.intra_op_num_threads, options.get_session_config_entry("session.intra_op.allow_spinning")) == (
        3,
        "0",
    )
    backend.compile(negation(), Context(allow_fp16=True))
    assert sessions[-1].providers == [("CUDAExecutionProvider", {"device_id": "1"})]


def test_a_provider_that_does_not_start_is_an_error(sessions):
    with pytest.raises(UsageError, match="could not start TensorrtExecutionProvider"):
        extra_backend("onnxruntime", providers="TensorRT+CPU")


@pytest.mark.parametrize("device", ["TPU", "GPU.7", "AUTO", "HETERO:GPU,CPU"])
def test_a_missing_device_is_an_error(device):
    with pytest.raises(UsageError, match="finds no device"):
        extra_backend("openvino", device=device)


def test_the_npu_needs_permission_for_float16(monkeypatch):
    monkeypatch.setattr(type(extra_backend("openvino")), "devices", lambda self: ["CPU", "NPU"])
    with pytest.raises(ValueError, match="allow_fp16"):
        extra_backend("openvino", device="npu").compile(negation(), Context())


class Cache(dict):
    put = dict.__setitem__


def test_openvino_holds_float32_and_its_threads_also_from_the_cache(monkeypatch):
    backend, cache = extra_backend("openvino"), Cache()
    backend.compile(negation(), Context(cache))
    monkeypatch.setattr("nnpydelegate_backends.openvino.backend._compile", None)
    run, y = backend.compile(negation(), Context(cache)), np.zeros(3, np.float32)
    run([np.ones(3, np.float32)], [y])
    assert y.tolist() == [-1] * 3
    assert compiled(run).get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert compiled(run).get_property("INFERENCE_NUM_THREADS") == 1


def test_openvino_uses_bf16_only_when_asked_to():
    def precision(allow_fp16, **options):
        run = extra_backend("openvino", **options).compile(negation(), Context(allow_fp16=allow_fp16))
        return compiled(run).get_property("INFERENCE_PRECISION_HINT").get_type_name()

    assert precision(allow_fp16=True) != "bf16"
    assert precision(allow_fp16=False, bf16=True) == "f32"
    default = sys.modules["openvino"].Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    assert precision(allow_fp16=True, bf16=True) == default
    with pytest.raises(UsageError, match="true or false"):
        precision(allow_fp16=True, bf16="no")


def test_openvino_compiles_again_when_it_refuses_a_cache_entry():
    backend, cache = extra_backend("openvino"), Cache()
    backend.compile(negation(), Context(cache))
    (key,) = cache
    cache[key] = b"from another driver"
    backend.compile(negation(), Context(cache))
    assert len(cache[key]) > 100


def test_closing_releases_the_runtime_under_a_bound_call(backend):
    run = backend.compile(negation(), Context())
    call = run.bind([np.ones(3, np.float32)], [np.zeros(3, np.float32)])
    call()
    loaded = weakref.ref(run.version(for_moderate=True).loaded)
    run.close()
    assert loaded() is None


def test_a_depth_multiplier_does_not_saturate(backend):
    b = nd.testing.ModelBuilder()
    x = b.input((1, 5, 5, 3), "int8", scale=1.0, zero_point=-128)
    weights = b.constant(np.full((1, 3, 3, 6), 127, np.int8), scale=1.0)
    bias = b.constant(np.zeros(6, np.int32), scale=1.0)
    y = b.op(
        "DEPTHWISE_CONV_2D", [x, weights, bias], (1, 3, 3, 6), scale=9 * 255 * 127 / 200, padding=1, depth_multiplier=2
    )
    interpreter = nd.wrap(allocated(b.build([y])), backends=[backend], strict=True, require_full=True)
    (result,) = run(interpreter, [np.full((1, 5, 5, 3), 127, np.int8)])
    assert (result == 200 - 128).all()


SATURATING_CONVOLUTION = """
import sys
from nnpydelegate.backend import Context
from nnpydelegate.backend.registry import create_backend
backend = create_backend(sys.argv[1])
import numpy as np
from nnpydelegate.nnapi import Model, Op, Operand, OperandType as T, constant, make_operation
x, y = (Operand(T.TENSOR_QUANT8_ASYMM_SIGNED, (1, 3, 3, 64), scale, -128) for scale in (1.0, 64 * 255 * 127 / 200))
weights = constant(T.TENSOR_QUANT8_ASYMM_SIGNED, np.full((64, 1, 1, 64), 127), 1.0)
settings = [constant(T.INT32, value) for value in (1, 1, 1, 0)]
op = make_operation(Op.CONV_2D, [x, weights, constant(T.TENSOR_INT32, [0] * 64, 1.0), *settings], [y])
result = np.zeros(y.shape, np.int8)
backend.compile(Model((op,), (x,), (y,)), Context())([np.full(x.shape, 127, np.int8)], [result])
assert (result == 200 - 128).all(), result
assert "openvino_telemetry" not in sys.modules
"""


def search_path(first):
    return os.pathsep.join(filter(None, [str(first), os.environ.get("PYTHONPATH")]))


def test_a_fresh_process_is_exact_without_vnni_and_leaves_no_trace(backend, tmp_path):
    home, packages = tmp_path / "home", tmp_path / "packages"
    home.mkdir()
    packages.mkdir()
    (packages / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    # oneDNN obeys this limit. ONNX Runtime has none, so there the CPU under the test decides.
    environment = {"HOME": str(home), "PYTHONPATH": search_path(packages), "ONEDNN_MAX_CPU_ISA": "AVX2"}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    command = [sys.executable, "-B", "-c", SATURATING_CONVOLUTION, backend.name]
    done = subprocess.run(command, env={"PATH": os.defpath, **environment}, cwd=home, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(home.iterdir())


def test_onnxruntime_is_told_to_send_nothing_before_it_is_imported(tmp_path):
    extra_backend("onnxruntime")
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.getenv('ORT_DISABLE_TELEMETRY')); os._exit(0)")
    command = [sys.executable, "-u", "-c", "import nnpydelegate_backends.onnxruntime"]
    assert (
        subprocess.run(command, env={"PYTHONPATH": search_path(tmp_path)}, capture_output=True, text=True).stdout
        == "1\n"
    )

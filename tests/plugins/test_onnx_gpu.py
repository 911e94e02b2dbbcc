"""What `gpu` promises beside right results: a real device, and nothing run elsewhere unseen."""

import sys

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend import Context, Unsupported
from nnpydelegate.nnapi import Model, Op, Operand, OperandType, make_operation
from support.data import model_path
from support.extras import extra_backend
from support.runtime import allocated, assert_accurate, run

ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


@pytest.fixture
def gpu():
    return extra_backend("gpu")


@pytest.mark.parametrize("name", ["kws_dscnn_int8", "dtln_stage2_hybrid"])
def test_a_real_model_runs_whole_and_right(gpu, name):
    assert_accurate(name, nd.wrap(allocated(model_path(name)), backends=[gpu], strict=True, require_full=True))


def test_an_operator_without_a_device_kernel_is_declined_and_never_run_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr("nnpydelegate_backends.gpu.writer.WebGpuWriter._substitute", lambda *_, **__: None)
    x, y = (Operand(OperandType.TENSOR_INT32, (3,)) for _ in range(2))
    op = make_operation(Op.NEG, [x], [y])  # WebGPU negates only floats
    with pytest.raises(Unsupported, match="no kernel"):
        gpu.check(op)
    with pytest.raises(Exception, match="fallback to CPU"):
        gpu.compile(Model((op,), (x,), (y,)), Context())


@pytest.mark.parametrize(
    ("groups", "per_group", "is_taken"), [(2, 5, False), (2, 6, False), (4, 3, True), (3, 6, True)]
)
def test_groups_are_kept_apart_or_declined(gpu, groups, per_group, is_taken):
    b, channels = nd.testing.ModelBuilder(), groups * per_group
    layer = [b.input((1, 2, 2, groups)), np.ones((1, 2, 2, channels), np.float32), np.zeros(channels, np.float32)]
    model = b.build(b.op("DEPTHWISE_CONV_2D", layer, (1, 1, 1, channels), padding=1))
    interpreter = nd.wrap(allocated(model), backends=[gpu], strict=True)
    (result,) = run(interpreter, [np.tile(np.arange(groups, dtype=np.float32), (1, 2, 2, 1))])
    assert result.ravel().tolist() == np.repeat(4 * np.arange(groups), per_group).tolist()
    assert bool(nd.get_report(interpreter).partitions) == is_taken


def test_a_call_uploads_its_inputs_and_no_weights(gpu, monkeypatch):
    import onnxruntime

    b = nd.testing.ModelBuilder()
    y = b.op("FULLY_CONNECTED", [b.input((1, 64)), np.ones((32, 64), np.float32), None], (1, 32))
    interpreter = nd.wrap(allocated(b.build([y])), backends=[gpu], strict=True, require_full=True)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones((1, 64), np.float32))
    interpreter.invoke()
    shapes, bind_input = [], onnxruntime.IOBinding.bind_input
    monkeypatch.setattr(onnxruntime, "InferenceSession", None)
    monkeypatch.setattr(
        onnxruntime.IOBinding, "bind_input", lambda *given: shapes.append(given[5]) or bind_input(*given)
    )
    interpreter.invoke()
    assert shapes == [(1, 64)]
    assert (interpreter.get_tensor(y.index) == 64).all()


def test_a_software_device_is_refused_unless_it_is_allowed(gpu, monkeypatch):
    """Also where the provider offers a device, as it does for a graphics card that has no driver."""
    from nnpydelegate_backends.gpu import device

    if not all(name.endswith("(software)") for name in gpu.devices()):
        pytest.skip("this machine has a real GPU")
    monkeypatch.delenv(ALLOW_SOFTWARE)
    with pytest.raises(ValueError, match=f"no GPU: .* is a software device.*{ALLOW_SOFTWARE}=1"):
        device.Gpu()


def test_without_a_device_it_says_so(gpu, monkeypatch, tmp_path):
    from nnpydelegate_backends.gpu import device

    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    monkeypatch.setattr(device, "_offered_devices", list)
    with pytest.raises(ValueError, match="no GPU: Vulkan finds no device" if sys.platform == "linux" else "no GPU"):
        device.Gpu()

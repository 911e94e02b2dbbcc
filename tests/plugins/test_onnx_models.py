"""`onnxruntime` and `openvino` on the real models."""

import collections

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend import Context
from support.data import MODEL_NAMES, model_path
from support.extras import EXTRAS, compiled, extra_backend
from support.runtime import RUNTIME, Interpreter, assert_accurate

# OpenVINO compiles slowly, and other models have the same layers in the same types as these.
REPEATS = ("deeplabv3_mnv2_uint8", "face_detection_full_range_sparse_fp16")


def claimed_share(report):
    return np.mean([node["backend"] is not None for node in report.nodes])


@pytest.mark.parametrize("extra", EXTRAS)
def test_most_nodes_are_claimed_and_every_model_is_accurate(extra):
    backend, shares = extra_backend(extra), {}
    for name in MODEL_NAMES:
        if name.startswith("selfie") and RUNTIME == "tflite_runtime":
            continue  # this runtime cannot run the model alone, so it cannot judge it
        if extra == "openvino" and name in REPEATS:
            continue
        interpreter = nd.wrap(Interpreter(str(model_path(name))), backends=[backend], strict=True)
        interpreter.allocate_tensors()
        assert_accurate(name, interpreter)
        shares[name] = claimed_share(nd.get_report(interpreter))
    assert min(shares.values()) > 0.4, shares
    assert np.mean(list(shares.values())) >= 0.85, shares


def layers(model):
    kinds = (layer.get_rt_info()["layerType"].astype(str) for layer in model.get_runtime_model().get_ops())
    return collections.Counter(kind for kind in kinds if kind not in ("Const", "Reshape"))


@pytest.mark.parametrize("name", ["mobilenet_v1_025_224_float32", "face_detection_short_range_fp16"])
def test_openvino_runs_no_more_layers_than_when_it_reads_the_file_itself(name, monkeypatch):
    backend, models = extra_backend("openvino"), []
    import openvino

    compile_model = backend.compile
    monkeypatch.setattr(
        backend, "compile", lambda model, _: models.append(compile_model(model, Context())) or models[-1]
    )
    nd.wrap(Interpreter(str(model_path(name))), backends=[backend], strict=True).allocate_tensors()
    direct = openvino.Core().compile_model(model_path(name), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert not layers(compiled(models[-1])) - layers(direct)

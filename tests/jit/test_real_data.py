"""Real models and Android's vectors."""

import statistics
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import nnpydelegate as nd
from nnpydelegate.testing.vector_file import load_cases
from nnpydelegate.testing.vectors import run_case
from nnpydelegate.tflite.reader import read_model
from nnpydelegate.tflite.writer import write_model
from nnpydelegate_backends.jit import JitBackend
from support.data import EXHAUSTIVE, MODEL_NAMES, data_path, model_path
from support.delegation import owners
from support.runtime import (
    Interpreter,
    OpResolverType,
    allocated,
    assert_accurate,
    distance,
    expected_and_limits,
    run,
    run_reference_kernels,
    seeded_inputs,
    skip_without_a_judge,
)


@pytest.mark.one_runtime
def test_android_vectors():
    """A relaxed vector repeats its float32 twin, with a wider tolerance."""
    backend, counts = JitBackend(), Counter()
    for case in (case for case in load_cases(data_path("cts/cases.jsonl.gz")) if EXHAUSTIVE or not case.relaxed):
        outcome = run_case(backend, case, constant_weights="conv" in case.name or "fully_connected" in case.name)
        assert outcome.status != "failed", outcome
        counts[outcome.status] += 1
    assert counts["passed"] > 1200


@pytest.mark.one_runtime
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_accuracy(name):
    skip_without_a_judge(name)
    interpreter = nd.wrap(allocated(model_path(name)), backends=["jit"], strict=True)
    assert_accurate(name, interpreter)
    assert "jit" in owners(interpreter)


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_REF], ids=["xnnpack", "reference"])
def test_a_uint8_model_keeps_its_bytes_whichever_kernels_the_interpreter_has(resolver):
    path = model_path("mobilenet_v2_uint8")
    interpreter = nd.wrap(allocated(path, resolver), backends=["jit"], strict=True, require_full=True)
    inputs = seeded_inputs(interpreter)
    np.testing.assert_array_equal(run(interpreter, inputs), run(allocated(path, resolver), inputs))


@pytest.mark.one_runtime
def test_nine_nodes_in_ten_are_claimed():
    reports = [nd.analyze(model_path(name), backends=["jit"]) for name in MODEL_NAMES]
    assert statistics.mean(np.mean([node["backend"] == "jit" for node in each.nodes]) for each in reports) >= 0.9


@pytest.mark.one_runtime
@pytest.mark.parametrize("name", ["ssd_mobilenet_v1_uint8", "movenet_lightning_int8"])
def test_the_last_convolutions_of_detectors(name):
    """Sorting and arg-max hide errors, so the heads themselves are made the outputs."""
    file = read_model(model_path(name))
    graph = file.subgraphs[0]
    convolutions = [node for node in graph.nodes if node.op.endswith("CONV_2D")]
    read = {
        tensor
        for node in graph.nodes
        if node in convolutions or node.op in ("ADD", "RESIZE_BILINEAR")
        for tensor in node.inputs
    }
    graph.outputs = tuple(node.outputs[0] for node in convolutions if node.outputs[0] not in read)
    graph.nodes, file.signatures = graph.nodes[: convolutions[-1].index + 1], []
    model = write_model(file)
    inputs = seeded_inputs(allocated(model))
    interpreter = nd.wrap(allocated(model), backends=["jit"], strict=True, require_full=True)
    assert len(graph.outputs) >= 4
    for actual, expected, limit in zip(run(interpreter, inputs), *expected_and_limits(model, inputs), strict=True):
        assert distance(actual, expected) <= limit


@pytest.mark.parametrize("way", ["constructor", "fresh", "used"])
def test_mobilenet_ranks_the_photograph_as_stock_does(way):
    path = str(model_path("mobilenet_v1_025_224_float32"))
    photograph = Image.open(data_path("models/grace_hopper.bmp")).resize((224, 224))
    inputs = [np.asarray(photograph, np.float32)[None] / 127.5 - 1]
    interpreter = Interpreter(path, experimental_delegates=[nd.Delegate(backends=["jit"])] * (way == "constructor"))
    if way == "used":
        interpreter.allocate_tensors()
        run(interpreter, inputs)
    if way != "constructor":
        nd.wrap(interpreter, backends=["jit"])
    interpreter.allocate_tensors()
    (scores,) = run(interpreter, inputs)
    assert owners(interpreter) == ["jit"] * 31
    assert np.argsort(-scores[0])[:5].tolist() == np.argsort(-run(allocated(path), inputs)[0][0])[:5].tolist()
    assert distance(scores, run_reference_kernels(path, inputs)[0]) < 1e-4

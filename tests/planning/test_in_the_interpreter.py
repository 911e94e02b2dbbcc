"""TFLite must make exactly the partitions that were planned."""

import gc
import random

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend.registry import create_backend
from support.data import model_path
from support.planning import SHAPE, Idle, float16_weights
from support.runtime import Interpreter, allocated, assert_accurate, run, run_reference_kernels, seeded_inputs


class Counting(nd.Backend):
    """The reference backend for some operations, which counts its calls."""

    def __init__(self, name, only):
        self.name, self.only, self.calls, self.reference = name, only, 0, create_backend("reference")

    def check(self, op):
        if op.type.name not in self.only:
            raise nd.Unsupported("not mine")

    def compile(self, model, context):
        inner = self.reference.compile(model, context)

        def counted(inputs, outputs):
            self.calls += 1
            inner(inputs, outputs)

        return counted


def random_model(rng):
    """Weights come first, as converters write them, and several nodes may share them."""
    b = nd.testing.ModelBuilder(rng.randrange(100))
    values = [b.input(SHAPE)]
    weights = [float16_weights(b, sparse=rng.random() < 0.3) for _ in range(rng.randint(0, 3))]
    unread = list(weights)
    while unread or len(values) < 12:
        other = unread.pop() if unread and rng.random() < 0.4 else rng.choice(values + weights)
        values.append(b.op(rng.choice(["ADD", "SUB", "MAXIMUM", "MINIMUM"]), [rng.choice(values), other], SHAPE))
    return b.build(values[1:])


def test_each_planned_partition_is_one_call_and_the_outputs_are_the_cpus():
    for seed in range(60):
        rng = random.Random(seed)
        model = random_model(rng)
        backends = [Counting("first", ["ADD"]), Counting("second", ["ADD", "SUB", "MAXIMUM"])]
        options = {"backends": backends, "exclude": rng.sample(range(11), 1), "max_partitions": rng.choice([None, 2])}
        interpreter = nd.wrap(allocated(model), strict=True, **options)
        inputs = seeded_inputs(interpreter)
        np.testing.assert_allclose(
            run(interpreter, inputs), run_reference_kernels(model, inputs), 1e-6, 0, err_msg=seed
        )

        partitions = nd.analyze(model, **options).partitions
        assert nd.get_report(interpreter).partitions == partitions, seed
        assert sum(backend.calls for backend in backends) == len(partitions), seed


def test_a_report_outlives_its_interpreter_and_model_file(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(random_model(random.Random(0)))
    expected = nd.analyze(path.read_bytes(), backends=Idle(), feature_level=27).to_dict()
    report = nd.get_report(nd.wrap(Interpreter(str(path)), backends=Idle(), feature_level=27))
    gc.collect()
    path.write_bytes(b"")
    assert (report.nodes, report.to_dict()["sweep"]) == (expected["nodes"], expected["sweep"])


@pytest.mark.parametrize("exclude", [11, 10, "DENSIFY", "DEPTHWISE_CONV_2D"])
def test_a_split_sparse_model_stays_right_beside_xnnpack(exclude):
    name = "face_detection_full_range_sparse_fp16"
    interpreter = nd.wrap(allocated(model_path(name)), backends="reference", exclude=exclude, strict=True)
    assert 0.5 < nd.get_report(interpreter).summary["coverage"] < 1
    assert_accurate(name, interpreter)

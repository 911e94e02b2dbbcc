"""A float LSTM over a long sequence, whose state passes between steps, strips, threads and calls."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder
from nnpydelegate_backends.jit.native.host import host_targets
from support.delegation import owners
from support.jit_harness import backend_for
from support.runtime import OpResolverType, allocated, distance, run, seeded_inputs

BATCHES, STEPS, DEPTH, UNITS = 5, 24, 70, 90


def sequence_model(time_major):
    b, random = ModelBuilder(), np.random.default_rng(0)
    leading = [STEPS, BATCHES] if time_major else [BATCHES, STEPS]
    matrices = [np.float32(random.normal(0, 0.1, (UNITS, size))) for size in (DEPTH, UNITS) for _ in range(4)]
    biases = list(np.float32(random.normal(0, 0.1, (4, UNITS))))
    state = [b.tensor([BATCHES, UNITS], variable=True) for _ in range(2)]
    inputs = [b.input([*leading, DEPTH]), *matrices, None, None, None, *biases, None, None, *state]
    y = b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [*leading, UNITS], activation=4, time_major=time_major)
    return b.build(b.op("TANH", [y], [*leading, UNITS]))


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_sequence_in_strips_keeps_its_state(threads, time_major):
    model = sequence_model(time_major)
    backend = backend_for(host_targets()[0].name, l2_bytes=48 * 1024, threads=threads)
    judge = allocated(model, OpResolverType.BUILTIN_REF)
    interpreter = nd.wrap(allocated(model), backends=[backend], strict=True)
    for seed in range(3):
        inputs = seeded_inputs(judge, seed)
        assert distance(run(interpreter, inputs), run(judge, inputs)) < 1e-5
    assert owners(interpreter) == ["jit", "jit"]

"""Large transposes, which are turned a square at a time."""

import numpy as np
import pytest

from nnpydelegate.testing import ModelBuilder
from support.jit_checks import UNLIKE_TARGETS, compared, labels
from support.jit_harness import backend_for

pytestmark = pytest.mark.one_runtime

CASES = [
    ("float32", [131, 257], [1, 0]),
    ("float32", [2, 19, 23, 37], [0, 3, 1, 2]),
    ("int8", [3, 64, 99], [0, 2, 1]),
    ("int16", [1, 130, 130], [0, 2, 1]),
    ("bool", [2, 17, 500], [0, 2, 1]),
]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("target", UNLIKE_TARGETS)
def test_each_type_at_sizes_that_leave_partial_squares(target, threads):
    b, backend, outputs = ModelBuilder(), backend_for(target, threads=threads), []
    for dtype, shape, order in CASES:
        x = b.input(shape, dtype, 0.1 if dtype.startswith("int") else None)
        outputs.append(b.op("TRANSPOSE", [x, order], [shape[axis] for axis in order]))
    for actual, expected in compared(b.build(outputs), backend):
        np.testing.assert_array_equal(actual, expected)
    assert labels(backend) == ["Transpose"] * len(CASES)

"""Infinities, NaNs and the ends of integer ranges, wherever LiteRT's own kernels and XNNPACK agree on them."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from nnpydelegate.backend import Context
from nnpydelegate.nnapi import EXTENDED, NnapiError
from nnpydelegate.testing import ModelBuilder
from nnpydelegate_backends.reference import ReferenceBackend
from support.extremes import EXTREMES, FLOATS
from support.lowering import lowering_of
from support.runtime import run

pytestmark = pytest.mark.one_runtime
RESOLVERS = (litert.OpResolverType.AUTO, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def on_stock(model, inputs, resolver):
    interpreter = litert.Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return run(interpreter, inputs)[0]


def on_reference(model, inputs):
    lowering = lowering_of(model)
    (output,) = lowering.graph.outputs
    result = np.empty(lowering.shape(output), output.type.dtype)
    linked = lowering.link(lowering.graph.nodes, EXTENDED, [output])
    linked.compile(ReferenceBackend(), Context()).bind(inputs, [result])()
    return result


@pytest.mark.parametrize("constant", [False, True], ids=["run", "folded"])
@pytest.mark.parametrize("name", EXTREMES)
def test_extreme_values_come_out_as_on_stock(name, constant):
    first, second = (on_stock(*EXTREMES[name](), resolver) for resolver in RESOLVERS)
    agreed = np.isclose(first, second, 1e-5, 1e-6, equal_nan=True)
    assert agreed.mean() > 0.3
    np.testing.assert_allclose(on_reference(*EXTREMES[name](constant))[agreed], first[agreed], 1e-5, 1e-6)


@pytest.mark.parametrize("op", ["MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_nan_passes_a_constant_bound_as_under_xnnpack(op, order):
    b = ModelBuilder()
    model = b.build(b.op(op, [b.input(FLOATS.shape), 0.5][::order], FLOATS.shape))
    np.testing.assert_array_equal(on_reference(model, [FLOATS]), on_stock(model, [FLOATS], RESOLVERS[0]))


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("FLOOR_DIV", [np.float32([1, 2]), np.float32([1, 0])]),
        ("FLOOR_DIV", [np.int32([1, 2]), np.int32([1, 0])]),
        ("FLOOR_MOD", [np.int32([1, 2]), np.int32([1, 0])]),
        ("DIV", [np.int32([1, 2]), np.int32([1, 0])]),
        *[("GATHER", [np.float32([1, 2]), np.int32([0, index])]) for index in (2, -1)],
        *[("GATHER_ND", [np.float32([1, 2]), np.int32([[0], [index]])]) for index in (2, -1)],
        *[("EMBEDDING_LOOKUP", [np.int32([0, index]), np.float32([[1], [2]])]) for index in (2, -1)],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_stock_refuses_is_an_error(op, inputs):
    b = ModelBuilder()
    dtype = "float32" if op == "EMBEDDING_LOOKUP" else None
    model = b.build(b.op(op, [b.input(array.shape, array.dtype) for array in inputs], [2], dtype))
    with pytest.raises(RuntimeError):
        on_stock(model, inputs, RESOLVERS[0])
    with pytest.raises(NnapiError, match=r"by 0|outside"):
        on_reference(model, inputs)

"""Faults that stay within a step, need special values or a later pass, and checks that would check nothing."""

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.cli import main
from nnpydelegate.nnapi import Op, OperandType
from support import sample_models
from support.runtime import allocated
from support.spoilers import Rewritten, Spoiler, of_type

LARGEST = np.finfo(np.float32).max


def adder(rounding):
    class Adder(nd.KernelBackend):
        name = "adder"

    @Adder.kernel(Op.ADD, types=[OperandType.TENSOR_QUANT8_ASYMM_SIGNED])
    def add(op):
        def run(*arrays):
            real = sum((x.astype(float) - operand.zero_point) * operand.scale for x, operand in zip(arrays, op.inputs))
            return np.clip(rounding(real / op.outputs[0].scale) + op.outputs[0].zero_point, -128, 127)

        return run

    return Adder()


@pytest.mark.parametrize("size", [8, 2048])
@pytest.mark.parametrize("scales", [(0.05, 0.031, 0.077), (0.125, 0.125, 0.25)], ids=["any", "only halves"])
def test_an_int8_add_must_round_to_nearest(scales, size):
    b = nd.testing.ModelBuilder()
    first, second = (b.input([1, size], "int8", scale, 3) for scale in scales[:2])
    model = b.build(b.op("ADD", [first, second], [1, size], scale=scales[2], zero_point=-2))
    assert "does not round to nearest" in str(nd.verify(model, backends=[adder(np.floor)]))
    for nearest in (np.rint, lambda x: np.floor(x + 0.5), lambda x: np.trunc(x + np.copysign(0.5, x))):
        assert nd.verify(model, backends=[adder(nearest)]).ok


def test_a_fusion_that_leans_one_way_is_a_fault():
    def is_fused_add(op, model):
        return op.type is Op.ADD and len(model.operations) > 1

    result = nd.verify(sample_models.int8_network(), backends=[Spoiler(is_fused_add, lambda x: x - (x > -128))])
    assert result.exclude == [3, 4] and "too low" in str(result)


def one_node(op, *constants, **options):
    b = nd.testing.ModelBuilder()
    return b.build(b.op(op, [b.input([1, 5]), *constants], [1, 5], **options))


SPECIAL = [np.float32([[np.inf, -np.inf, np.nan, -LARGEST, 2]])]


@pytest.mark.parametrize(
    "backend",
    [Rewritten(before=np.nan_to_num), Rewritten(after=lambda x: np.clip(x, -LARGEST, LARGEST))],
    ids=["cleans its inputs", "clamps its results"],
)
def test_non_finite_inputs_are_used_as_given(backend):
    model = one_node("ADD", [1.0])
    assert nd.verify(model, backends=[backend]).ok
    (fault,) = nd.verify(model, SPECIAL, backends=[backend]).faults
    np.testing.assert_array_equal(fault.inputs, SPECIAL)


def test_an_infinity_reaches_the_nodes_after_one_that_the_reference_kernels_clamp():
    b = nd.testing.ModelBuilder()
    model = b.build(b.op("NEG", [b.op("ADD", [b.input([2]), [1.0]], [2])], [2]))
    spoiler = Spoiler(of_type("NEG"), lambda x: np.where(np.isinf(x), 0, x))
    assert nd.verify(model, [np.float32([np.inf, 1])], backends=[spoiler]).exclude == [1]


@pytest.mark.parametrize("model", [one_node("MAXIMUM", [0.5]), one_node("RELU"), one_node("ADD", [1.0], activation=1)])
def test_a_clamp_may_keep_a_nan_or_drop_it_but_must_get_the_rest_right(model):
    assert nd.verify(model, SPECIAL, backends=["reference"]).ok
    assert nd.verify(model, SPECIAL, backends=[Rewritten(after=lambda x: np.where(np.isnan(x), 0, x))]).ok
    assert not nd.verify(model, SPECIAL, backends=[Rewritten(after=lambda x: np.where(np.isinf(x), 0, x))]).ok


def counting_loop(passes):
    condition, body, b = (nd.testing.ModelBuilder() for _ in range(3))
    again = condition.op("LESS", [condition.input([1]), [float(passes)]], [1], "bool")
    step = body.op("ADD", [body.input([1]), [1.0]], [1])
    loop = b.node("WHILE", [b.input([1])], [b.tensor([1])], cond_subgraph_index=1, body_subgraph_index=2)
    return b.build(loop.outputs, [condition.graph(again), body.graph(step)])


@pytest.mark.parametrize("wrong_pass", [2, 11, 40])
def test_a_fault_on_a_later_pass_is_found_and_reproduced(wrong_pass):
    backends = [Spoiler(of_type("ADD"), lambda x: np.where(x == wrong_pass, x + 0.5, x))]
    result = nd.verify(counting_loop(40), [np.float32([0])], backends=backends)
    assert result.exclude == [(2, 0)]
    assert result.faults[0].inputs == ([wrong_pass - 1],)


def test_a_loop_that_is_wrong_only_when_run_whole_is_named():
    assert nd.verify(counting_loop(3), backends=[Spoiler(of_type("WHILE"), lambda x: x * 2)]).exclude == [0]


def test_weights_in_blocks_of_4_bits_are_judged():
    b, random = nd.testing.ModelBuilder(), np.random.default_rng(0)
    weights = b.int4_constant(random.integers(-8, 8, (16, 64)), random.uniform(0.01, 0.02, (16, 2)))
    model = b.build(b.op("FULLY_CONNECTED", [b.input([2, 64]), weights, None], [2, 16], version=13))
    assert nd.verify(model, backends=["reference"]).ok and nd.verify(model, backends=["jit"]).ok
    assert nd.verify(model, backends=[Rewritten(after=lambda x: x * 1.1)]).exclude == [0]


def test_checking_nothing_is_no_pass(tmp_path):
    result = nd.verify(sample_models.lstm(), backends=[])
    assert not result and not result.faults and "nothing was checked" in str(result)
    (tmp_path / "model.tflite").write_bytes(one_node("TANH"))
    assert main(["verify", str(tmp_path / "model.tflite"), "--exclude", "TANH"]) == 1


def test_an_empty_batch_is_no_pass_though_another_signature_has_nodes():
    result = nd.verify(sample_models.two_signatures(), [np.zeros((0, 3), np.float32)] * 2, backends=["reference"])
    assert not result.ok and "the batch is empty" in str(result)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_what_wrap_compiles_with_is_checked(dtype):
    b, wrapped, verified = nd.testing.ModelBuilder(), Rewritten(), Rewritten()
    x = b.input([4], dtype, 0.5 if dtype == "uint8" else None)
    model, options = b.build(b.op("ADD", [x, x], [4])), {"num_threads": 2, "allow_fp16": True}
    nd.wrap(allocated(model), backends=[wrapped], **options)
    assert nd.verify(model, backends=[verified], **options).ok
    roundings = {context.fixed_point_uint8 for context in verified.contexts}
    assert roundings == ({False, True} if dtype == "uint8" else {False})
    for name in ("num_threads", "allow_fp16", "loop_timeout"):
        assert {getattr(context, name) for context in verified.contexts} == {getattr(wrapped.contexts[0], name)}

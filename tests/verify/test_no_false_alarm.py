"""What differs from the reference kernels without being wrong."""

import numpy as np
import pytest

import nnpydelegate as nd
from support import sample_models
from support.data import EXHAUSTIVE, MODEL_NAMES, model_path
from support.extremes import EXTREMES
from support.spoilers import Spoiler, of_type

# Compiling every node of every model alone takes minutes, so by default one small model stands for each kind.
SMALL = ("dtln", "kws", "lstm_mnist", "nnse", "precise_gru", "resnet8", "any_model")


def assert_clean(model, checked, inputs=None, **options):
    result = nd.verify(model, inputs, **options)
    assert result.ok and result.culprits == [], str(result)
    assert result.checked >= checked
    return result


@pytest.mark.parametrize("backends", [["reference"], None], ids=["reference", "default"])
@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if EXHAUSTIVE or name.startswith(SMALL)])
def test_real_models_on_the_built_in_backends(name, backends):
    assert_clean(model_path(name), 1, backends=backends)


@pytest.mark.parametrize("level", [27, 30, None])
@pytest.mark.parametrize("sample", sample_models.SAMPLES)
def test_samples_on_the_reference_backend(sample, level):
    result = nd.verify(sample(), backends=["reference"], feature_level=level)
    assert not result.faults and result.checked >= (0 if level == 27 else 2), str(result)


def test_the_default_backend_is_checked_even_where_it_would_lose_to_the_cpu():
    assert_clean(sample_models.float_network(), 9)


def one_step_either_way(result):
    return np.clip(result + np.random.default_rng(0).integers(-1, 2, result.shape), -128, 127)


@pytest.mark.parametrize("chosen", [lambda op, model: True, lambda op, model: len(model.operations) > 1])
def test_rounding_is_no_fault_however_it_adds_up(chosen):
    """The second backend rounds otherwise only when it fuses."""
    assert_clean(sample_models.int8_network(layers=12), 13, backends=[Spoiler(chosen, one_step_either_way)])


def test_an_index_that_rounding_changes_is_no_fault():
    b = nd.testing.ModelBuilder()
    x = b.op("ADD", [b.input([1, 64], "int8", 1.0), b.constant(np.zeros(1, np.int8), 1.0)], [1, 64])
    model = b.build(b.op("GATHER", [np.arange(64.0, dtype=np.float32), b.op("ARG_MAX", [x, 1], [1], "int32")], [1]))
    last_up = Spoiler(
        lambda op, model: op.type.name == "ADD" and len(model.operations) > 1, lambda x: x + (np.arange(64) == 63)
    )
    assert_clean(model, 3, [np.zeros((1, 64), np.int8)], backends=[last_up])


def test_either_index_of_a_tie_is_right():
    b = nd.testing.ModelBuilder()
    model = b.build(b.op("ARG_MAX", [b.input([1, 3]), -1], [1], "int32"))
    backends = [Spoiler(of_type("ARGMAX"), lambda result: result + 2)]
    assert_clean(model, 1, [[[5, 1, 5]]], backends=backends)
    assert not nd.verify(model, [[[5, 1, 4]]], backends=backends).ok
    assert not nd.verify(model, [[[1, 5, 5]]], backends=backends).ok


@pytest.mark.parametrize("backend", ["reference", "jit"])
def test_nan_and_infinity_that_the_reference_kernels_give_too(backend):
    b = nd.testing.ModelBuilder()
    ratio = b.op("DIV", [b.input([4]), [0.0, 0.0, 0.0, 1.0]], [4])
    model = b.build([b.op("RELU6", [b.op("MAXIMUM", [ratio, [0.5]], [4])], [4]), ratio])
    assert_clean(model, 3, [[0, 1, -1, 2]], backends=[backend])


def test_half_precision_is_a_fault_only_when_it_was_not_allowed():
    model = sample_models.float_network()
    backends = [Spoiler(lambda op, model: True, lambda result: result.astype(np.float16))]
    assert_clean(model, 9, backends=backends, allow_fp16=True)
    assert not nd.verify(model, backends=backends).ok


def test_nodes_after_an_op_that_the_reference_kernels_lack_are_still_checked():
    b = nd.testing.ModelBuilder()
    node = b.custom("Mystery", [b.op("ABS", [b.input([4])], [4])], [b.tensor([4])])
    model = b.build(b.op("TANH", node.outputs, [4]))
    assert "cannot run node 1 (Mystery)" in str(assert_clean(model, 2, backends=["reference"]))
    assert nd.verify(model, backends=[Spoiler(of_type("TANH"))]).exclude == [2]


@pytest.mark.parametrize(("answer", "ok"), [(0, True), (32767, True), (9999, False)])
def test_an_overflow_in_the_reference_kernels_is_not_the_backends_fault(answer, ok):
    """They give 32767 for this large negative input, where the true answer is 0."""
    b = nd.testing.ModelBuilder()
    model = b.build(b.op("LOGISTIC", [b.input([1], "int16", 16.9)], [1], scale=2**-15))
    backend = Spoiler(lambda op, model: op is model.operations[-1], lambda result: answer)
    result = nd.verify(model, [[-12619]], backends=[backend])
    assert (result.ok, result.checked) == (ok, 1)


def test_an_empty_tensor():
    b = nd.testing.ModelBuilder()
    x = b.input([3])
    model = b.build(b.op("CONCATENATION", [b.op("SLICE", [x, [0], [0]], [0]), b.op("NEG", [x], [3])], [3]))
    assert_clean(model, 1, backends=["reference"])


def test_a_custom_op_that_only_xnnpack_has_is_judged_by_it():
    path = model_path("selfie_segmentation_fp16")
    options = {"exclude": list(range(244))}
    assert_clean(path, 2, backends=["reference"], **options)
    assert nd.verify(path, backends=[Spoiler(of_type("TRANSPOSE_CONV_2D"))], **options).exclude == [244]


@pytest.mark.one_runtime
@pytest.mark.parametrize("name", EXTREMES)
def test_the_extremes_of_each_op_on_the_reference_backend(name):
    assert not nd.verify(*EXTREMES[name](), backends=["reference"]).faults


def test_a_search_among_nans_may_end_anywhere():
    assert_clean(EXTREMES["ARG_MAX"]()[0], 1, EXTREMES["ARG_MAX"]()[1], backends=["jit"])

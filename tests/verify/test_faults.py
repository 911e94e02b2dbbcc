"""`verify` names the nodes that are wrong, and no others."""

from collections import UserDict

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.base.errors import ModelError, UsageError
from nnpydelegate.tflite.reader import read_model
from support import sample_models
from support.data import model_path
from support.runtime import allocated, distance, run, run_reference_kernels
from support.spoilers import Spoiler, of_type, together, with_weights_of

FLOAT = sample_models.float_network()


def named(result):
    return [(culprit.subgraph, culprit.index, culprit.op) for culprit in result.culprits]


def nodes_of(model):
    return read_model(model).subgraphs[0].nodes


@pytest.mark.parametrize(("name", "index"), [("kws_dscnn_int8", 4), ("mobilenet_v1_025_224_float32", 14)])
def test_one_spoiled_node_in_a_real_model(name, index):
    path = model_path(name)
    node = nodes_of(path)[index]
    result = nd.verify(path, backends=[Spoiler(with_weights_of(node))])
    assert not result.ok
    assert named(result) == [(0, index, node.op)]
    assert result.checked == len(nodes_of(path))


@pytest.mark.parametrize(
    ("sample", "chosen", "culprit"),
    [
        (sample_models.float_network, of_type("ADD"), (0, 3, "ADD")),
        (sample_models.int8_network, with_weights_of(nodes_of(sample_models.int8_network())[1]), (0, 1, "CONV_2D")),
        (sample_models.lstm, of_type("UNIDIRECTIONAL_SEQUENCE_LSTM"), (0, 0, "UNIDIRECTIONAL_SEQUENCE_LSTM")),
        (sample_models.loop, of_type("TANH"), (2, 1, "TANH")),
        (sample_models.two_signatures, of_type("NEG"), (1, 1, "NEG")),
        (sample_models.assorted, of_type("RESHAPE"), (0, 4, "RESHAPE")),
    ],
)
def test_a_spoiled_node_is_named_reproduced_and_excluded(sample, chosen, culprit):
    backends = [Spoiler(chosen)]
    result = nd.verify(sample(), backends=backends)
    assert named(result) == [culprit]
    assert f"exclude={[culprit[:2] if culprit[0] else culprit[1]]}" in str(result)
    without = nd.verify(sample(), backends=backends, exclude=result.exclude)
    assert without.ok and without.checked == result.checked - 1

    (fault,) = result.faults
    assert named(nd.verify(fault.reproducer, fault.inputs, backends=backends)) == [(0, 0, culprit[2])]
    wrong = run(nd.wrap(allocated(fault.reproducer), backends=backends), fault.inputs)
    assert distance(wrong[0], run_reference_kernels(fault.reproducer, fault.inputs)[0]) > 1e-3


def test_several_faults_are_all_named():
    result = nd.verify(FLOAT, backends=[Spoiler(of_type("CONV_2D"))])
    assert named(result) == [(0, 0, "CONV_2D"), (0, 2, "CONV_2D")]


def test_nodes_with_compressed_weights_are_named_and_not_their_weights():
    spoiler = Spoiler(of_type("FULLY_CONNECTED"), lambda result: result * 1.1)
    result = nd.verify(sample_models.compressed_weights(), backends=[spoiler])
    assert [culprit.index for culprit in result.culprits] == [1, 3, 4]
    assert all(len(nodes_of(fault.reproducer)) == len(fault.inputs) == 1 for fault in result.faults)


@pytest.mark.parametrize(
    ("chosen", "other", "run_of_nodes"),
    [("TANH", "ADD", [3, 4]), ("ADD", "MAX_POOL_2D", [3, 4, 5]), ("SOFTMAX", "DEPTHWISE_CONV_2D", list(range(1, 9)))],
)
def test_a_fused_fault_is_narrowed_to_the_smallest_run(chosen, other, run_of_nodes):
    backends = [Spoiler(together(of_type(chosen), of_type(other)))]
    result = nd.verify(FLOAT, backends=backends)
    (fault,) = result.faults
    assert [culprit.index for culprit in result.culprits] == run_of_nodes
    assert "together" in str(fault)
    assert not nd.verify(fault.reproducer, fault.inputs, backends=backends).ok
    without = nd.verify(FLOAT, backends=backends, exclude=result.exclude)
    assert without.ok and without.checked


def test_a_fused_fault_is_found_amid_quantized_drift():
    model = sample_models.int8_network(layers=20)
    first, second = map(with_weights_of, nodes_of(model)[9:11])
    result = nd.verify(model, backends=[Spoiler(together(second, first), lambda result: result // 8 * 8)])
    assert [culprit.index for culprit in result.culprits] == [9, 10]


def test_a_fused_fault_is_found_beside_a_plain_one():
    def chosen(op, model):
        return op.type.name == "DEPTHWISE_CONV_2D" or together(of_type("TANH"), of_type("ADD"))(op, model)

    faults = nd.verify(FLOAT, backends=[Spoiler(chosen)]).faults
    assert [[culprit.index for culprit in fault.culprits] for fault in faults] == [[1], [3, 4]]


def one_element(value):
    def change(result):
        result.flat[5] = value
        return result

    return change


@pytest.mark.parametrize("value", [np.nan, np.inf, 7.0])
def test_one_wrong_element_is_enough(value):
    result = nd.verify(FLOAT, backends=[Spoiler(of_type("TANH"), one_element(value))])
    assert named(result) == [(0, 4, "TANH")]
    assert f"1 of 512 values are wrong; the worst, at [0, 0, 0, 5], is {value} instead of" in str(result)


def test_state_that_is_not_carried_over_is_a_fault():
    forgetful = Spoiler(of_type("UNIDIRECTIONAL_SEQUENCE_LSTM"), lambda result: result * (result.ndim == 3))
    assert [culprit.index for culprit in nd.verify(sample_models.lstm(), backends=[forgetful]).culprits] == [0]


class Careless(nd.Backend):
    name = "careless"

    def __init__(self, run):
        self.run = run

    def check(self, op):
        if op.type.name != "TANH":
            raise nd.Unsupported("only TANH")

    def compile(self, model, context):
        return self.run or {}["no kernel"]


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (None, "failed to compile: KeyError: 'no kernel'"),
        (lambda inputs, outputs: 1 / 0, "failed to run: ZeroDivisionError"),
        (lambda inputs, outputs: np.tanh(inputs[0]), "left its output unwritten"),
        ("run", "failed to compile: TypeError: compile returned str, not a function"),
        (lambda inputs, outputs: np.copyto(outputs[0], np.tanh(inputs[0], out=inputs[0])), "wrote to its input"),
    ],
)
def test_a_backend_that_breaks_its_contract(call, problem):
    result = nd.verify(FLOAT, backends=[Careless(call)])
    assert named(result) == [(0, 4, "TANH")]
    assert problem in str(result)


class Hasty(Careless):
    def check(self, op):
        super().check(op)
        op.inputs[1]


@pytest.mark.parametrize(("others", "checked"), [([], 1), (["reference"], 9), ([Spoiler(of_type("TANH"))], 9)])
def test_a_check_that_raises_is_a_fault(others, checked):
    backends = [Hasty(None), *others]
    result = nd.verify(FLOAT, backends=backends)
    assert (named(result), result.checked) == ([(0, 4, "TANH")], checked)
    assert "node 4 (TANH) on careless: check failed on TANH: IndexError" in str(result)
    assert named(nd.verify(result.faults[0].reproducer, result.faults[0].inputs, backends=backends)) == [(0, 0, "TANH")]
    assert not nd.verify(FLOAT, backends=backends, exclude=result.exclude).faults


@pytest.mark.parametrize("sample", [sample_models.lstm, sample_models.loop, sample_models.compressed_weights])
def test_a_check_that_always_raises_is_blamed_for_every_node_that_it_is_asked_about(sample):
    backend = Careless(None)
    backend.check = lambda op: 1 / 0
    assert len(nd.verify(sample(), backends=[backend]).faults) == nd.verify(sample(), backends=["reference"]).checked


def test_given_inputs_are_used_at_their_own_shape():
    spoiler = Spoiler(of_type("SUB"), lambda result: np.minimum(result, 10))
    model, large = sample_models.two_signatures(), np.full((5, 3), 50, np.float32)
    seeded = nd.verify(model, backends=[spoiler])
    assert seeded.ok and seeded.checked
    (fault,) = nd.verify(model, [large, -large], backends=[spoiler]).faults
    assert not nd.verify(fault.reproducer, fault.inputs, backends=[spoiler]).ok


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"expected 1 input\(s\) but got 0; the model takes 'image' float32\[1, 8, 8, 3\]"),
        ([np.zeros((1, 8, 8, 3))], r"expected float32\[1, 8, 8, 3\] but got float64\[1, 8, 8, 3\]"),
        ([np.zeros((8, 8, 3), np.float32)], r"but got float32\[8, 8, 3\]"),
        (np.zeros((1, 8, 8, 3), np.float32), "must be a list of arrays"),
        (UserDict(image=np.zeros((1, 8, 8, 3), np.float32)), "must be a list of arrays"),  # like an open .npz
        (iter([]), "must be a list of arrays"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        nd.verify(FLOAT, inputs, backends=["reference"])


def test_a_model_that_the_reference_kernels_refuse_is_an_error():
    b = nd.testing.ModelBuilder()
    model = b.build(b.op("ADD", [b.input([2]), b.input([3])], [3]))
    with pytest.raises(ModelError, match="reference kernels"):
        nd.verify(model, backends=["reference"])

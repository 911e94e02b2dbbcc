"""A backend's limits on a whole partition, and the chains that it takes only as one."""

import itertools

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.backend.registry import create_backend
from nnpydelegate.nnapi import Op
from nnpydelegate.planning import plan_model
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.reader import read_model
from support import sample_models
from support.planning import SHAPE, backends_of, chain, codes_of, float16_weights, groups_of
from support.runtime import allocated, run, run_reference_kernels, seeded_inputs


class Limited(nd.Backend):
    """The reference backend, for the partitions that `fits` holds for."""

    name = "limited"

    def __init__(self, fits=lambda model: len(model.operations) <= 4):
        self.fits, self.inner, self.compiled, self.checked = fits, create_backend("reference"), [], 0

    def check(self, op):
        self.inner.check(op)

    def check_partition(self, model):
        self.checked += len(model.operations)
        if not self.fits(model):
            raise nd.Unsupported(f"{len(model.operations)} operations do not fit")

    def compile(self, model, context):
        assert self.fits(model)
        self.compiled.append(["+".join(op.type.name for op in ops) for ops in self.group_operations(model)])
        return self.inner.compile(model, context)


class Fusing(Limited):
    """Takes ADD and RELU only after a TANH."""

    claimed_patterns = ((Op.TANH, Op.ADD), (Op.TANH, Op.ADD, Op.RELU))

    def check(self, op):
        if op.type not in (Op.TANH, Op.NEG):
            raise nd.Unsupported(f"no {op.type.name} alone")

    def check_pattern(self, ops):
        pass


def report_of_a_right_run(model, **options):
    interpreter = nd.wrap(allocated(model), strict=True, **options)
    inputs = seeded_inputs(interpreter)
    for ours, theirs in zip(run(interpreter, inputs), run_reference_kernels(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    return nd.get_report(interpreter)


def plans_of(model, **options):
    return plan_model(read_model(model).subgraphs, Options.create(**options))


def test_a_chain_of_14_becomes_4_partitions_of_at_most_4():
    model, backend = chain(*["TANH", "NEG"] * 7), Limited()
    assert list(map(len, groups_of(report_of_a_right_run(model, backends=[backend])))) == [4, 4, 4, 2]
    assert sorted(map(len, backend.compiled)) == [2, 4, 4, 4]
    cuts = [part.cut for part in plans_of(model, backends=[backend])[0].partitions]
    assert cuts == ["5 operations do not fit"] * 3 + [None]


def test_the_fewest_pieces_are_found_where_the_longest_first_piece_is_a_trap():
    backend = Limited(lambda model: len(model.operations) in (1, 3, 4))
    assert list(map(len, groups_of(nd.analyze(chain(*["TANH"] * 6), backends=[backend])))) == [3, 3]


def test_a_long_chain_costs_about_linear_work():
    backend = Limited(lambda model: len(model.operations) <= 7)
    (plan,) = plans_of(chain(*["TANH"] * 300), backends=[backend])
    assert [len(part.nodes) for part in plan.partitions] == [7] * 42 + [6]
    assert backend.checked < 12 * 300


@pytest.mark.parametrize("padding", [1, 40])
@pytest.mark.parametrize(("others", "owner"), [([], None), (["reference"], "reference")])
def test_a_node_that_fits_in_no_partition_goes_to_the_next_backend(others, owner, padding):
    backend = Limited(lambda model: all(op.type is not Op.ABS for op in model.operations))
    report = report_of_a_right_run(chain("TANH", "ABS", *["NEG"] * padding), backends=[backend, *others])
    assert backends_of(report) == ["limited", owner, *["limited"] * padding]
    assert codes_of(report)[1] == ["BACKEND"]


def test_pieces_share_a_folded_constant():
    b = nd.testing.ModelBuilder()
    weights, x = float16_weights(b), b.input(SHAPE)
    for _ in range(6):
        x = b.op("ADD", [x, weights], SHAPE)
    assert groups_of(report_of_a_right_run(b.build(x), backends=[Limited()])) == [[0, 1, 2, 3, 4], [5, 6]]


def test_a_check_partition_that_raises_is_reported():
    model, backends = chain("TANH", "NEG"), [Limited(lambda model: 1 / 0)]
    assert codes_of(nd.analyze(model, backends=backends)) == [["COMPILE_FAILED"]] * 2
    with pytest.raises(nd.DelegateError, match="check_partition failed: ZeroDivisionError"):
        nd.analyze(model, backends=backends, strict=True)


def residual(side="NEG", first=("NEG",), blocks=1, expose=False):
    """Each block is RELU(TANH(x) + side(x)), with the side node between the TANH and the ADD."""
    b = nd.testing.ModelBuilder()
    x, exposed = b.input(SHAPE), []
    for op in first:
        x = b.op(op, [x], SHAPE)
    for _ in range(blocks):
        exposed.append(b.op("TANH", [x], SHAPE))
        x = b.op("RELU", [b.op("ADD", [exposed[-1], b.op(side, [x], SHAPE)], SHAPE)], SHAPE)
    return b.build([x, *exposed] if expose else x)


def test_a_pattern_waits_whole_for_a_node_on_the_cpu():
    backend = Fusing()
    assert groups_of(report_of_a_right_run(residual("ABS"), backends=[backend])) == [[0], [1, 3, 4]]
    assert ["TANH+ADD+RELU"] in backend.compiled


@pytest.mark.parametrize("limit", [3, 4, 5])
def test_a_pattern_is_never_cut_apart(limit):
    backend = Fusing(lambda model: len(model.operations) <= limit)
    assert set(backends_of(report_of_a_right_run(residual(blocks=3), backends=[backend]))) == {"limited"}
    assert set(itertools.chain(*backend.compiled)) == {"NEG", "TANH+ADD+RELU"}


@pytest.mark.parametrize(
    ("model", "options", "delegated"),
    [
        (residual(expose=True), {}, [0, 1, 2]),
        (residual(), {"exclude": ["RELU"]}, [0, 1, 2, 3]),
        (residual(), {"exclude": ["TANH"]}, [0, 2]),
        (residual("ABS", first=()), {}, []),  # TFLite would run node 0 by itself
        (residual(first=()), {}, [0, 1, 2, 3]),
    ],
)
def test_what_cannot_be_a_pattern_is_asked_about_alone(model, options, delegated):
    report = report_of_a_right_run(model, backends=[Fusing()], **options)
    assert [index for index, name in enumerate(backends_of(report)) if name] == delegated


def test_a_pattern_that_is_too_large_leaves_whole():
    report = report_of_a_right_run(residual(), backends=[Fusing(lambda model: len(model.operations) < 3)])
    assert backends_of(report) == ["limited", None, "limited", None, None]


def test_patterns_that_are_not_chains_of_operations_are_refused():
    backend = Fusing()
    backend.claimed_patterns = (Op.TANH, Op.ADD)
    with pytest.raises(nd.DelegateError, match="claimed_patterns takes chains"):
        nd.analyze(residual(), backends=[backend], strict=True)


def test_a_subgraph_that_runs_inside_a_partition_has_none_of_its_own():
    main, *callees = plans_of(sample_models.loop(), backends=["reference"], require_full=True)
    assert [(plan.caller, plan.partitions, plan.cpu_nodes()) for plan in callees] == [(*main.partitions, (), [])] * 2


@pytest.mark.parametrize("option", [{"exclude": [(2, 1)]}, {"pin": {"TANH": Limited()}}])
def test_an_option_about_a_node_in_a_loop_keeps_the_loop_in_the_interpreter(option):
    main, _, body = plans_of(sample_models.loop(), backends=["reference"], **option)
    assert "WHILE" in [node.op for node in main.cpu_nodes()]
    owners = {node.index: part.backend.name for part in body.partitions for node in part.nodes}
    assert owners[0] == "reference" and owners.get(1) == ("limited" if "pin" in option else None)


@pytest.mark.filterwarnings("ignore:.*declined the shapes .5, 4.")
def test_patterns_and_limits_hold_at_new_shapes():
    b = nd.testing.ModelBuilder()
    x = b.input([-1, 4])
    model = b.build(b.op("ADD", [b.op("TANH", [x], [-1, 4]), x], [-1, 4]))
    backend = Fusing(lambda model: model.inputs[0].shape[0] <= 3)
    interpreter = nd.wrap(allocated(model), backends=[backend])
    for rows in (3, 5, 2):
        interpreter.resize_tensor_input(x.index, [rows, 4])
        interpreter.allocate_tensors()
        (values,) = seeded_inputs(interpreter)
        np.testing.assert_allclose(run(interpreter, [values])[0], np.tanh(values) + values, atol=1e-5)
    assert backend.compiled == [["TANH+ADD"]] * 3  # for 1, 3 and 2 rows

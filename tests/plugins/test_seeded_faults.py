"""The kit fails backends with the faults that real ones have, and passes every honest way to round."""

import numpy as np
import pytest

from nnpydelegate.nnapi import Op
from nnpydelegate.testing.conformance import run_generated
from support.npu import Chip, npu_with
from support.spoilers import Rewritten

pytestmark = pytest.mark.one_runtime
LARGEST = np.finfo(np.float32).max


def first_failure(backend, op):
    return next((result for result in run_generated(backend, op) if result.status == "failed"), None)


def with_sums(change):
    return npu_with(accumulate=lambda chip, command, image: change(Chip.accumulate(chip, command, image)))


def with_commands(change):
    return npu_with(load=lambda chip, commands: Chip.load(chip, list(map(change, commands))))


def with_rounding(function):
    return npu_with(round=lambda chip, values: function(values))


def with_stages(change):
    return with_commands(lambda command: command._replace(stages=tuple(map(change, command.stages))))


def wrapped(values, bits):
    return (values.astype(np.int64) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def with_weights(keep):
    return with_commands(lambda command: command._replace(weights=command.weights * keep(command.weights)))


def with_few_bits(multiplier):
    fraction, exponent = np.frexp(multiplier)
    return np.ldexp(np.floor(fraction * 32) / 32, exponent)


NPU_FAULTS = {
    "zeroes output channels from 32 up": with_sums(lambda sums: sums * (np.arange(sums.shape[-1]) < 32)),
    "cuts biases to 16 bits": with_commands(lambda command: command._replace(bias=wrapped(command.bias, 16))),
    "saturates biases at 16 bits": with_commands(lambda c: c._replace(bias=np.clip(c.bias, -(2**15), 2**15 - 1))),
    "sums in 18 bits": with_sums(lambda sums: wrapped(sums, 18)),
    "saturates sums at 22 bits": with_sums(lambda sums: np.clip(sums, -(2**21), 2**21 - 1)),
    "counts channels in 8 bits": with_sums(lambda sums: sums[..., np.arange(sums.shape[-1]) % 256]),
    "reads only 256 input channels": with_weights(lambda weights: np.arange(weights.shape[3])[:, None] < 256),
    "has windows of at most 5": with_weights(lambda weights: np.arange(weights.shape[2])[:, None, None] < 5),
    "has a line buffer of 16 pixels": with_sums(lambda sums: sums[:, :, np.arange(sums.shape[2]) % 16]),
    "negates the zero point in 8 bits": with_commands(
        lambda c: c._replace(input_zero_point=-wrapped(np.array(-c.input_zero_point), 8))
    ),
    "rounds down": with_rounding(np.floor),
    "rounds up": with_rounding(np.ceil),
    "rounds toward zero": with_rounding(np.trunc),
    "truncates multipliers to 5 bits": with_stages(lambda s: s._replace(multiplier=with_few_bits(s.multiplier))),
    "has one multiplier a layer": with_stages(lambda stage: stage._replace(multiplier=np.max(stage.multiplier))),
    "forgets the zero point of a pattern's side input": with_stages(lambda stage: stage._replace(side_zero_point=0)),
    "forgets a pattern's last clamp": with_commands(lambda command: command._replace(stages=command.stages[:2])),
}


@pytest.mark.parametrize("fault", NPU_FAULTS)
def test_a_fault_in_an_npu_fails(fault):
    failure = first_failure(NPU_FAULTS[fault], Op.CONV_2D)
    assert failure and "raised" not in failure.detail


@pytest.mark.parametrize("op", [Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED])
@pytest.mark.parametrize("fault", ["zeroes output channels from 32 up", "cuts biases to 16 bits", "sums in 18 bits"])
def test_the_other_layers_are_as_large(fault, op):
    assert first_failure(NPU_FAULTS[fault], op)


@pytest.mark.parametrize("rounding", [np.rint, lambda x: np.trunc(x + np.copysign(0.5, x))], ids=["even", "away"])
def test_any_way_to_round_to_nearest_passes(rounding):
    statuses = [result.status for result in run_generated(with_rounding(rounding), Op.FULLY_CONNECTED)]
    assert "failed" not in statuses and statuses.count("passed") >= 25


def through_float32(x):
    return x.astype(np.float32).astype(x.dtype) if x.dtype == np.int32 else x


def finite(x):
    return np.clip(x, -LARGEST, LARGEST) if x.dtype == np.float32 else x


def refuses_empty(x):
    return x.reshape(len(x), -1).reshape(x.shape) if x.ndim else x


@pytest.mark.parametrize(
    ("op", "style", "backend"),
    [
        (Op.ADD, "extreme", Rewritten(after=finite)),
        (Op.CONV_2D, "extreme", Rewritten(after=finite)),
        (Op.GREATER, "extreme", Rewritten(before=lambda x: np.nan_to_num(x, posinf=np.inf, neginf=-np.inf))),
        (Op.CAST, "extreme", Rewritten(before=lambda x: np.clip(x, -1e9, 1e9) if x.dtype == np.float32 else x)),
        (Op.REDUCE_SUM, "extreme", Rewritten(before=through_float32)),
        (Op.DEQUANTIZE, "extreme", Rewritten(before=lambda x: np.maximum(x, -32767) if x.dtype == np.int16 else x)),
        (Op.GATHER_ND, "invalid", Rewritten(raises=False)),
        (Op.EMBEDDING_LOOKUP, "invalid", Rewritten(raises=False)),
        (Op.FLOOR_DIV, "invalid", Rewritten(raises=False)),
        (Op.CONCATENATION, "empty", Rewritten(before=refuses_empty)),
    ],
)
def test_a_fault_at_the_edges_fails_in_the_style_that_looks_for_it(op, style, backend):
    with np.errstate(all="ignore"):
        assert any(result.status == "failed" and style in result.name for result in run_generated(backend, op))

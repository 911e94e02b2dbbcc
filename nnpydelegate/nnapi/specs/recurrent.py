"""RNNs, LSTMs and SVDF. State is an input and an output: nothing is kept between runs."""

from collections.abc import Sequence

from nnpydelegate.nnapi import params
from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.operand import Shape
from nnpydelegate.nnapi.params import CellActivation, Pair
from nnpydelegate.nnapi.specs.call import OpCall, Since, spec
from nnpydelegate.nnapi.specs.slots import BOOL, DATA, FLOAT, FLOATS, I8, INT, INT32S, S8, S16, U8, Slot, maybe, tensor

OPTIONAL = maybe(DATA)
RNN_CELL = [DATA] * 4  # input weights, recurrent weights, bias, state
LAYER_NORMS = [OPTIONAL] * 4


def _cell_slots(matrix: Slot, peephole: Slot, bias: Slot) -> list[Slot]:
    """An LSTM cell's 17 tensors. Without the input gate's, that gate is coupled to the forget gate."""
    gate_matrices = [maybe(matrix), matrix, matrix, matrix]
    gate_biases = [maybe(bias), bias, bias, bias]
    return [*gate_matrices, *gate_matrices, *[maybe(peephole)] * 3, *gate_biases, maybe(matrix), maybe(bias)]


LSTM_CELL = _cell_slots(DATA, DATA, DATA)


def _activation(call: OpCall, position: int) -> CellActivation:
    return call.code(position, CellActivation, "activation")


def _clips(call: OpCall, position: int) -> tuple[float, float]:
    clips = call.real(position), call.real(position + 1)
    call.require(all(clip >= 0 for clip in clips), Rule.VALUE, "needs clips of 0 or more, not {}", list(clips))
    return clips


def _sequence_outputs(call: OpCall, counts: Sequence[int], states_from: int) -> list[Slot]:
    """Level 30 added the final states to the outputs."""
    count = len(call.outputs)
    call.insist(count in counts, Rule.COUNT, "gives {} outputs, not {}", " or ".join(map(str, counts)), count)
    if count >= states_from:
        call.needs_level(30, Rule.COUNT, "with its state as an output")
    return [DATA] * count


def _gives_both_ways(call: OpCall, steps: Shape, widths: Pair, merge: bool, states: Sequence[Shape]) -> None:
    sequences = [(*steps, sum(widths))] if merge else [(*steps, width) for width in widths]
    counts, count = (len(sequences), len(sequences) + len(states)), len(call.outputs)
    call.insist(count in counts, Rule.COUNT, "gives {} or {} outputs here, not {}", *counts, count)
    call.gives(*sequences, *states)


def _backward_depth(call: OpCall, auxiliary: Operand, weight_positions: Sequence[int]) -> int:
    """An auxiliary input goes to both cells if it has weights, and otherwise replaces the backward cell's input."""
    x = call.inputs[0]
    given = [call.given(position) for position in weight_positions]
    complete = not any(given) or (all(given) and not auxiliary.omitted)
    call.insist(complete, Rule.COUNT, "needs all auxiliary weights and their input, or no such weights")
    if auxiliary.omitted:
        return x.shape[2]
    call.has_shape(auxiliary, *x.shape[:2], call.shape(auxiliary, 3)[2])
    if any(given):
        return x.shape[2]
    call.needs_level(30, Rule.COUNT, "with an auxiliary input but no weights for it")
    return auxiliary.shape[2]


def _rnn_cell(call: OpCall, first: int, batches: int, depth: int) -> int:
    weights, recurrent_weights, bias, state = call.inputs[first : first + 4]
    units = call.shape(weights, 2)[0]
    call.has_shape(weights, units, depth)
    call.has_shape(recurrent_weights, units, units)
    call.has_shape(bias, units)
    call.has_shape(state, batches, units)
    return units


@spec(27, Op.RNN)
def rnn(call: OpCall) -> params.Rnn:
    x = call.takes(FLOATS, [DATA, *RNN_CELL, INT], outputs=[DATA, DATA])[0]
    batches, depth = call.shape(x, 2)
    units = _rnn_cell(call, 1, batches, depth)
    call.gives((batches, units), (batches, units))
    return params.Rnn(_activation(call, 5))


@spec(29, Op.UNIDIRECTIONAL_SEQUENCE_RNN)
def unidirectional_sequence_rnn(call: OpCall) -> params.Rnn:
    x = call.takes(FLOATS, [DATA, *RNN_CELL, INT, INT], outputs=_sequence_outputs(call, (1, 2), states_from=2))[0]
    time_major = call.integer(6)
    call.insist(time_major in (0, 1), Rule.VALUE, "needs 0 or 1 for time_major, not {}", time_major)
    batches = call.shape(x, 3)[time_major]
    units = _rnn_cell(call, 1, batches, x.shape[2])
    call.gives((*x.shape[:2], units), (batches, units))
    return params.Rnn(_activation(call, 5), bool(time_major))


@spec(29, Op.BIDIRECTIONAL_SEQUENCE_RNN)
def bidirectional_sequence_rnn(call: OpCall) -> params.Rnn:
    slots = [DATA, *RNN_CELL, *RNN_CELL, OPTIONAL, OPTIONAL, OPTIONAL, INT, BOOL, BOOL]
    x = call.takes(FLOATS, slots, outputs=_sequence_outputs(call, (1, 2, 3, 4), states_from=3))[0]
    time_major, merge = call.flag(13), call.flag(14)
    batches, auxiliary = call.shape(x, 3)[time_major], call.inputs[9]
    widths = (
        _rnn_cell(call, 1, batches, x.shape[2]),
        _rnn_cell(call, 5, batches, _backward_depth(call, auxiliary, (10, 11))),
    )
    for weights, units in zip(call.inputs[10:12], widths):
        call.has_shape(weights, units, *auxiliary.shape[2:])
    _gives_both_ways(call, x.shape[:2], widths, merge, [(batches, units) for units in widths])
    return params.Rnn(_activation(call, 12), time_major, merge)


@spec(27, Op.SVDF)
def svdf(call: OpCall) -> params.Svdf:
    slots = [DATA, DATA, DATA, OPTIONAL, DATA, INT, INT]
    x, feature_weights, time_weights, bias, state, _, _ = call.takes(FLOATS, slots, outputs=[DATA, DATA])
    (batches, depth), (filters, memory) = call.shape(x, 2), call.shape(time_weights, 2)
    rank = call.integer(5, "a rank", at_least=1)
    call.insist(filters % rank == 0, Rule.SHAPE, "needs a rank that divides its {} filters, not {}", filters, rank)
    call.has_shape(feature_weights, filters, depth)
    call.has_shape(bias, filters // rank)
    call.has_shape(state, batches, filters * memory)
    call.gives((batches, filters * memory), (batches, filters // rank))
    return params.Svdf(rank, _activation(call, 6))


def _locate_cell(
    call: OpCall, first: int, state: int, layer_norms: int, auxiliary: int | None = None
) -> params.LstmCell:
    def present(*positions: int) -> tuple[int | None, ...]:
        return tuple(position if call.given(position) else None for position in positions)

    def gates(start: int | None) -> tuple[int | None, ...]:
        return (None,) * 4 if start is None else present(*range(start, start + 4))

    # Android lets a cell without an input gate keep that gate's peephole, and ignores it.
    input_peephole = present(first + 8) if call.given(first) else (None,)
    projection_weights, projection_bias = present(first + 15, first + 16)
    return params.LstmCell(
        input_weights=gates(first),
        recurrent_weights=gates(first + 4),
        peepholes=(*input_peephole, *present(first + 9), None, *present(first + 10)),
        biases=gates(first + 11),
        layer_norms=gates(layer_norms),
        auxiliary_weights=gates(auxiliary),
        projection_weights=projection_weights,
        projection_bias=projection_bias,
        hidden_state=state,
        cell_state=state + 1,
    )


def _check_cell(call: OpCall, cell: params.LstmCell, batches: int, depth: int, auxiliary_depth: int = 0) -> Pair:
    """Returns the number of units and the width of the output."""
    units = call.shape(call.inputs[cell.cell_state], 2)[1]
    width = units if cell.projection_weights is None else call.shape(call.inputs[cell.hidden_state], 2)[1]
    has_input_gate = cell.input_weights[0] is not None
    for name, group, shape in (
        ("input weights", cell.input_weights, (units, depth)),
        ("recurrent weights", cell.recurrent_weights, (units, width)),
        ("peephole weights", cell.peepholes[:2] + cell.peepholes[3:], (units,)),
        ("biases", cell.biases, (units,)),
        ("layer norm weights", cell.layer_norms, (units,)),
        ("auxiliary weights", cell.auxiliary_weights, (units, auxiliary_depth)),
    ):
        given = [position is not None for position in group]
        complete = not any(given) or given == [has_input_gate] + [True] * (len(group) - 1)
        call.require(complete, Rule.COUNT, "needs {} for just the gates that it has, not {}", name, given)
        _have_shape(call, group, *shape)
    projects = cell.projection_weights is not None or cell.projection_bias is None
    call.require(projects, Rule.COUNT, "has a projection bias but no projection weights")
    _have_shape(call, [cell.projection_weights], width, units)
    _have_shape(call, [cell.projection_bias], width)
    _have_shape(call, [cell.hidden_state], batches, width)
    _have_shape(call, [cell.cell_state], batches, units)
    return units, width


def _have_shape(call: OpCall, positions: Sequence[int | None], *shape: int) -> None:
    for position in positions:
        if position is not None:
            call.has_shape(call.inputs[position], *shape)


@spec(27, Op.LSTM)
def lstm(call: OpCall) -> params.Lstm:
    slots = [DATA, *LSTM_CELL, DATA, DATA, INT, FLOAT, FLOAT]
    x = call.takes(FLOATS, slots, Since(29, LAYER_NORMS), outputs=[DATA] * 4)[0]
    batches, depth = call.shape(x, 2)
    cell = _locate_cell(call, 1, state=18, layer_norms=23)
    units, width = _check_cell(call, cell, batches, depth)
    gate_count = 4 - cell.input_weights.count(None)
    call.gives((batches, gate_count * units), (batches, width), (batches, units), (batches, width))
    return params.Lstm((cell,), _activation(call, 20), *_clips(call, 21))


@spec(29, Op.UNIDIRECTIONAL_SEQUENCE_LSTM)
def unidirectional_sequence_lstm(call: OpCall) -> params.Lstm:
    slots = [DATA, *LSTM_CELL, DATA, DATA, INT, FLOAT, FLOAT, BOOL, *LAYER_NORMS]
    x = call.takes(FLOATS, slots, outputs=_sequence_outputs(call, (1, 3), states_from=3))[0]
    time_major = call.flag(23)
    batches = call.shape(x, 3)[time_major]
    cell = _locate_cell(call, 1, state=18, layer_norms=24)
    units, width = _check_cell(call, cell, batches, x.shape[2])
    call.gives((*x.shape[:2], width), (batches, width), (batches, units))
    return params.Lstm((cell,), _activation(call, 20), *_clips(call, 21), time_major)


@spec(29, Op.BIDIRECTIONAL_SEQUENCE_LSTM)
def bidirectional_sequence_lstm(call: OpCall) -> params.Lstm:
    slots = [DATA, *LSTM_CELL * 2, *[DATA] * 4, *[OPTIONAL] * 9, INT, FLOAT, FLOAT, BOOL, BOOL, *LAYER_NORMS * 2]
    x = call.takes(FLOATS, slots, outputs=_sequence_outputs(call, (1, 2, 5, 6), states_from=5))[0]
    merge, time_major = call.flag(51), call.flag(52)
    batches, auxiliary = call.shape(x, 3)[time_major], call.inputs[39]
    depths = x.shape[2], _backward_depth(call, auxiliary, (41, 42, 43, 45, 46, 47))
    cells = (
        _locate_cell(call, 1, state=35, layer_norms=53, auxiliary=40),
        _locate_cell(call, 18, state=37, layer_norms=57, auxiliary=44),
    )
    auxiliary_depth = 0 if auxiliary.omitted else auxiliary.shape[2]
    forward, backward = (_check_cell(call, cell, batches, depth, auxiliary_depth) for cell, depth in zip(cells, depths))
    states = [state.shape for state in call.inputs[35:39]]
    _gives_both_ways(call, x.shape[:2], (forward[1], backward[1]), merge, states)
    return params.Lstm(cells, _activation(call, 48), *_clips(call, 49), time_major, merge)


@spec(30, Op.QUANTIZED_LSTM)
def quantized_lstm(call: OpCall) -> params.QuantizedLstm:
    int16 = tensor({S16: 30})
    cell_slots = _cell_slots(tensor({S8: 30}), int16, INT32S)
    slots = [DATA, *cell_slots, DATA, int16, *[maybe(int16)] * 4, *[FLOAT] * 6, INT, FLOAT]
    x = call.takes({I8: 30}, slots, outputs=[DATA, int16, DATA])[0]
    batches, depth = call.shape(x, 2)
    cell = _locate_cell(call, 1, state=18, layer_norms=20)
    units, width = _check_cell(call, cell, batches, depth)
    call.gives((batches, width), (batches, units), (batches, width))
    gate_scales = tuple(
        call.positive(position, "a gate scale") if norm else call.real(position)
        for position, norm in enumerate(cell.layer_norms, start=26)
    )
    return params.QuantizedLstm(
        cell, *_clips(call, 24), gate_scales, call.integer(30), call.positive(31, "a hidden scale")
    )


@spec(29, Op.QUANTIZED_16BIT_LSTM)
def quantized_16bit_lstm(call: OpCall) -> None:
    int16 = tensor({S16: 29})
    x, *tensors, cell, hidden = call.takes({U8: 29}, [*[DATA] * 9, *[INT32S] * 4, int16, DATA], outputs=[int16, DATA])
    (batches, depth), units = call.shape(x, 2), call.shape(hidden, 2)[1]
    _have_shape(call, range(1, 5), units, depth)
    _have_shape(call, range(5, 9), units, units)
    _have_shape(call, range(9, 13), units)
    _have_shape(call, (13, 14), batches, units)
    for operand in (x, hidden, call.outputs[1]):
        call.quantized_as(operand, 1 / 128, 128)
    for operand in (cell, call.outputs[0]):
        call.quantized_as(operand, 2**-11, 0)
    call.keeps_quantization(*tensors[:8])
    call.gives((batches, units), (batches, units))

"""RNNs, LSTMs and SVDF on floats."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Activation, Array, Op, Operation, params
from nnpydelegate.nnapi.params import CellActivation
from nnpydelegate_backends.reference.activation import sigmoid
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.normalization import standardize

Tensors = dict[int | None, Any]  # by position in the operation's inputs; None gives None
State = tuple[Array, ...]  # the first is also the step's output
Step = Callable[[Array, Any, State], State]  # from an input, an auxiliary input or None, and the state
INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE = range(4)


def with_tensors(op: Operation, function: Callable[[Tensors], Any], dtype: type = np.float64) -> Kernel:
    """For operations with too many inputs to name one by one."""
    positions = [position for position in range(len(op.inputs)) if position not in op.settings]

    def run(*arrays: Array | None) -> Any:
        widened: list[Any] = [None if array is None else array.astype(dtype) for array in arrays]
        return function({None: None, **dict(zip(positions, widened))})

    return run


def _activate(x: Array, activation: CellActivation) -> Array:
    if activation is CellActivation.TANH:
        return np.asarray(np.tanh(x))
    return sigmoid(x) if activation is CellActivation.SIGMOID else x.clip(*Activation(activation).bounds)


def _clip(x: Array, limit: float) -> Array:
    return x.clip(-limit, limit) if limit else x


def _rnn_step(op: Operation, tensors: Tensors, first: int, auxiliary_weights: Array | None = None) -> Step:
    weights, recurrent_weights, bias = (tensors[first + offset] for offset in range(3))

    def step(x: Array, auxiliary: Any, state: State) -> State:
        total = x @ weights.T + state[0] @ recurrent_weights.T + bias
        if auxiliary_weights is not None:
            total += auxiliary @ auxiliary_weights.T
        return (_activate(total, op.params.activation),)

    return step


def _lstm_step(settings: params.Lstm, cell: params.LstmCell, tensors: Tensors) -> Step:
    def step(x: Array, auxiliary: Any, state: State) -> State:
        hidden, memory = state

        def gate(index: int, peeped: Array) -> Any:
            total = x @ tensors[cell.input_weights[index]].T + hidden @ tensors[cell.recurrent_weights[index]].T
            if cell.auxiliary_weights[index]:
                total += auxiliary @ tensors[cell.auxiliary_weights[index]].T
            if cell.peepholes[index]:
                total += peeped * tensors[cell.peepholes[index]]
            if cell.layer_norms[index]:
                total = standardize(total, (1,), epsilon=1e-8) * tensors[cell.layer_norms[index]]
            return total + tensors[cell.biases[index]]

        forget = sigmoid(gate(FORGET_GATE, memory))
        admit = sigmoid(gate(INPUT_GATE, memory)) if cell.input_weights[INPUT_GATE] else 1 - forget
        candidate = _activate(gate(CELL_GATE, memory), settings.activation)
        memory = _clip(forget * memory + admit * candidate, settings.cell_clip)
        output = sigmoid(gate(OUTPUT_GATE, memory)) * _activate(memory, settings.activation)
        if cell.projection_weights:
            bias = tensors[cell.projection_bias] if cell.projection_bias else 0
            output = _clip(output @ tensors[cell.projection_weights].T + bias, settings.projection_clip)
        return output, memory

    return step


def _lstm_state(cell: params.LstmCell, tensors: Tensors) -> State:
    return tensors[cell.hidden_state], tensors[cell.cell_state]


def _scan(
    op: Operation, step: Step, state: State, x: Array, auxiliary: Array | None = None, backward: bool = False
) -> list[Array]:
    """The sequence of outputs, then the final state."""
    outputs = np.zeros((*x.shape[:2], state[0].shape[1]))
    times = range(x.shape[0 if op.params.time_major else 1])
    for time in reversed(times) if backward else times:
        now = (time,) if op.params.time_major else (slice(None), time)
        state = step(x[now], None if auxiliary is None else auxiliary[now], state)
        outputs[now] = state[0]
    return [outputs, *state]


def _scan_both_ways(
    op: Operation, steps: Sequence[Step], states: Sequence[State], x: Array, auxiliary: Array | None, weighted: bool
) -> list[Array]:
    """An auxiliary input that has no weights is the backward cell's own input."""
    forward = _scan(op, steps[0], states[0], x, auxiliary)
    backward = _scan(op, steps[1], states[1], x if auxiliary is None or weighted else auxiliary, auxiliary, True)
    sequences = [forward[0], backward[0]]
    if op.params.merge_outputs:
        sequences = [np.concatenate(sequences, axis=2)]
    return [*sequences, *forward[1:], *backward[1:]][: len(op.outputs)]


@kernel(Op.RNN)
def rnn(op: Operation) -> Kernel:
    return with_tensors(op, lambda tensors: _rnn_step(op, tensors, 1)(tensors[0], None, (tensors[4],)) * 2)


@kernel(Op.UNIDIRECTIONAL_SEQUENCE_RNN)
def unidirectional_sequence_rnn(op: Operation) -> Kernel:
    def run(tensors: Tensors) -> list[Array]:
        return _scan(op, _rnn_step(op, tensors, 1), (tensors[4],), tensors[0])[: len(op.outputs)]

    return with_tensors(op, run)


@kernel(Op.BIDIRECTIONAL_SEQUENCE_RNN)
def bidirectional_sequence_rnn(op: Operation) -> Kernel:
    def run(tensors: Tensors) -> list[Array]:
        steps = _rnn_step(op, tensors, 1, tensors[10]), _rnn_step(op, tensors, 5, tensors[11])
        states = (tensors[4],), (tensors[8],)
        return _scan_both_ways(op, steps, states, tensors[0], tensors[9], weighted=tensors[10] is not None)

    return with_tensors(op, run)


@kernel(Op.LSTM)
def lstm(op: Operation) -> Kernel:
    (cell,) = op.params.cells

    def run(tensors: Tensors) -> list[Array]:
        hidden, memory = _lstm_step(op.params, cell, tensors)(tensors[0], None, _lstm_state(cell, tensors))
        scratch = np.zeros(op.outputs[0].shape)
        return [scratch, hidden, memory, hidden]

    return with_tensors(op, run)


@kernel(Op.UNIDIRECTIONAL_SEQUENCE_LSTM)
def unidirectional_sequence_lstm(op: Operation) -> Kernel:
    (cell,) = op.params.cells

    def run(tensors: Tensors) -> list[Array]:
        step = _lstm_step(op.params, cell, tensors)
        return _scan(op, step, _lstm_state(cell, tensors), tensors[0])[: len(op.outputs)]

    return with_tensors(op, run)


@kernel(Op.BIDIRECTIONAL_SEQUENCE_LSTM)
def bidirectional_sequence_lstm(op: Operation) -> Kernel:
    cells = op.params.cells

    def run(tensors: Tensors) -> list[Array]:
        steps = [_lstm_step(op.params, cell, tensors) for cell in cells]
        states = [_lstm_state(cell, tensors) for cell in cells]
        return _scan_both_ways(op, steps, states, tensors[0], tensors[39], weighted=any(cells[0].auxiliary_weights))

    return with_tensors(op, run)


@kernel(Op.SVDF)
def svdf(op: Operation) -> Kernel:
    """Each filter's state is its latest features, oldest first, then a free place for the next."""
    (filters, length), (batches, units) = op.inputs[2].shape, op.outputs[1].shape

    def run(tensors: Tensors) -> tuple[Array, Array]:
        x, feature_weights, time_weights, bias, state = (tensors[position] for position in range(5))
        history = np.dstack([state.reshape(batches, filters, length)[..., :-1], x @ feature_weights.T])
        total = (history * time_weights).reshape(batches, units, op.params.rank * length).sum(2)
        output = _activate(total if bias is None else total + bias, op.params.activation)
        return np.dstack([history[..., 1:], np.zeros((batches, filters))]).reshape(state.shape), output

    return with_tensors(op, run)

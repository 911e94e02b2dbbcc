"""LSTMs, unrolled. The steps of every time share their code and their weights."""

from collections.abc import Callable, Sequence

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Activation, Array, Op, Operation
from nnpydelegate.nnapi.params import CellActivation, LstmCell
from nnpydelegate_backends.jit.ir.expr import Expr, Load
from nnpydelegate_backends.jit.ir.views import View
from nnpydelegate_backends.jit.lower.products import Products
from nnpydelegate_backends.jit.lower.steps import Steps, lowers

MOST_TIMES = 256
INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE = range(4)


def _activation(kind: CellActivation) -> Callable[[Expr], Expr]:
    curve = {CellActivation.TANH: "tanh", CellActivation.SIGMOID: "logistic"}.get(kind)
    return lambda x: x.apply(curve) if curve else x.clip(*Activation(kind).bounds)


def _logistic(x: Expr) -> Expr:
    return x.apply("logistic")


def _clipped(x: Expr, limit: float) -> Expr:
    return x.clip(-limit, limit) if limit else x


def _dense(steps: Steps, x: View, weights: Array, bias: Array | None = None) -> View:
    """A fully connected layer on the last axis."""
    units, depth = weights.shape
    rows = steps.reshaped(x, (x.size // depth, depth))
    out = View.temporary(np.float32, (rows.shape[0], units))
    Products(weights[:, None, None], np.zeros(units, np.float32) if bias is None else bias).multiply(steps, rows, out)
    return out.reshaped((*x.shape[:-1], units))


class _Cell:
    def __init__(self, steps: Steps, op: Operation, cell: LstmCell) -> None:
        require(not any(cell.layer_norms), "there is no LSTM with layer normalization")
        self.steps, self.op, self.cell = steps, op, cell
        self.gates = [gate for gate in range(4) if cell.input_weights[gate]]
        self.recurrent_weights = self._of_all_gates(cell.recurrent_weights)
        self.hidden, self.memory = (steps.view(op.inputs[each]) for each in (cell.hidden_state, cell.cell_state))

    def _constant(self, position: int | None) -> Array:
        value = None if position is None else self.op.inputs[position].value
        require(value is not None, "its weights or bias are not constant")
        assert value is not None
        return value

    def _of_all_gates(self, positions: Sequence[int | None]) -> Array:
        return np.concatenate([self._constant(positions[gate]) for gate in self.gates])

    def scan(self, x: View, out: View, time_axis: int, backward: bool = False) -> None:
        """The input's share of the gates does not depend on the state, so it is one product for all times."""
        require(x.shape[time_axis] <= MOST_TIMES, f"it has over {MOST_TIMES} time steps")
        shares = _dense(
            self.steps, x, self._of_all_gates(self.cell.input_weights), self._of_all_gates(self.cell.biases)
        )
        for time in range(x.shape[time_axis])[:: -1 if backward else 1]:
            self._advance(shares.sliced(time_axis, time, 1).reshaped((self.memory.shape[0], shares.shape[2])))
            self.steps.copy(self.hidden, out.sliced(time_axis, time, 1).reshaped(self.hidden.shape))

    def _advance(self, input_share: View) -> None:
        steps, cell, params = self.steps, self.cell, self.op.params
        state_share, activate = _dense(steps, self.hidden, self.recurrent_weights), _activation(params.activation)
        shape = self.memory.shape

        def gate(index: int, function: Callable[[Expr], Expr] = _logistic) -> Expr:
            start = self.gates.index(index) * shape[1]
            total = Load(input_share.sliced(1, start, shape[1])) + Load(state_share.sliced(1, start, shape[1]))
            if cell.peepholes[index]:
                peephole = View.constant(self._constant(cell.peepholes[index])).broadcast(shape)
                total = Load(self.memory).multiply_add(Load(peephole), total)
            return function(total)

        forget = gate(FORGET_GATE)
        admit = gate(INPUT_GATE) if INPUT_GATE in self.gates else 1.0 - forget
        added = admit * gate(CELL_GATE, activate)
        memory = _clipped(forget.multiply_add(Load(self.memory), added), params.cell_clip)
        self.memory = steps.assign(View.temporary(np.float32, shape), memory)
        output = gate(OUTPUT_GATE) * activate(Load(self.memory))
        self.hidden = steps.assign(View.temporary(np.float32, shape), output)
        if cell.projection_weights:
            bias = self._constant(cell.projection_bias) if cell.projection_bias else None
            projected = _dense(steps, self.hidden, self._constant(cell.projection_weights), bias)
            clipped = _clipped(Load(projected), params.projection_clip)
            self.hidden = steps.assign(View.temporary(np.float32, projected.shape), clipped)


@lowers(Op.LSTM)
def lstm(steps: Steps, op: Operation) -> None:
    (scratch, *outputs), x, cell = op.outputs, steps.view(op.inputs[0]), _Cell(steps, op, *op.params.cells)
    out = steps.storage(outputs[2], (1, *cell.hidden.shape))
    cell.scan(x.broadcast((1, *x.shape)), out, time_axis=0)
    steps.bind(scratch, View.constant(np.zeros((), np.float32)).broadcast(scratch.shape))
    for operand, view in zip(outputs, (cell.hidden, cell.memory, out)):
        steps.bind(operand, view)


@lowers(Op.UNIDIRECTIONAL_SEQUENCE_LSTM, Op.BIDIRECTIONAL_SEQUENCE_LSTM)
def sequence_lstm(steps: Steps, op: Operation) -> None:
    cells = [_Cell(steps, op, each) for each in op.params.cells]
    require(len(cells) == 1 or 0 in op.inputs[39].shape, "there is no LSTM with an auxiliary input")
    results = [steps.storage(operand) for operand in op.outputs[: 1 if op.params.merge_outputs else len(cells)]]
    for backward, cell in enumerate(cells):
        size = cell.hidden.shape[1]
        out = results[-backward].sliced(2, (results[-1].shape[2] - size) * backward, size)
        cell.scan(steps.view(op.inputs[0]), out, 0 if op.params.time_major else 1, bool(backward))
    for operand, view in zip(op.outputs, [*results, *(view for cell in cells for view in (cell.hidden, cell.memory))]):
        steps.bind(operand, view)

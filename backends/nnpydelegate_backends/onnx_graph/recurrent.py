"""LSTMs, unrolled: ONNX's own LSTM can neither clip the cell's state nor project its output."""

import numpy as np

from nnpydelegate.backend import require
from nnpydelegate.nnapi import Op, Operation
from nnpydelegate.nnapi.params import CellActivation
from nnpydelegate_backends.onnx_graph.table import translates
from nnpydelegate_backends.onnx_graph.writer import GraphWriter

MAX_STEPS = 128  # compile time grows with each


@translates(Op.UNIDIRECTIONAL_SEQUENCE_LSTM)
def sequence_lstm(graph: GraphWriter, op: Operation) -> None:
    params, x = op.params, op.inputs[0]
    (cell,), order = params.cells, (0, 1, 2) if params.time_major else (1, 0, 2)
    steps, units = x.shape[order[0]], op.inputs[cell.cell_state].shape[1]
    require(steps <= MAX_STEPS, f"sequences are unrolled up to {MAX_STEPS} steps")
    require(params.activation is CellActivation.TANH, "only the tanh activation is translated")
    require(None not in cell.input_weights, "coupled gates are not translated")
    require(not any(cell.peepholes + cell.layer_norms), "peepholes and layer normalization are not translated")

    def transposed(*positions: int) -> str:
        return graph.add("Concat", *(graph.read(op.inputs[position], (1, 0)) for position in positions), axis=1)

    def clip(value: str, limit: float) -> str:
        return graph.apply("Clip", value, -limit, limit) if limit else value

    biases = graph.add("Concat", *(graph.read(op.inputs[position]) for position in cell.biases), axis=0)
    from_inputs = graph.add("Add", graph.add("MatMul", graph.read(x, order), transposed(*cell.input_weights)), biases)
    recurrent_weights = transposed(*cell.recurrent_weights)
    projection = cell.projection_weights and transposed(cell.projection_weights)
    hidden, state = graph.read(op.inputs[cell.hidden_state]), graph.read(op.inputs[cell.cell_state])
    sequence = []
    for step in range(steps):
        from_input = graph.add("Gather", from_inputs, np.array(step, np.int32), axis=0)
        gates = graph.add("Add", from_input, graph.add("MatMul", hidden, recurrent_weights))
        admit, keep, candidate, show = graph.add_many("Split", 4, gates, [units] * 4, axis=1)
        admitted = graph.add("Mul", graph.add("Sigmoid", admit), graph.add("Tanh", candidate))
        kept = graph.add("Mul", graph.add("Sigmoid", keep), state)
        state = clip(graph.add("Add", kept, admitted), params.cell_clip)
        hidden = graph.add("Mul", graph.add("Sigmoid", show), graph.add("Tanh", state))
        if projection:
            hidden = graph.add("MatMul", hidden, projection)
            if cell.projection_bias:
                hidden = graph.add("Add", hidden, graph.read(op.inputs[cell.projection_bias]))
            hidden = clip(hidden, params.projection_clip)
        sequence.append(graph.add("Unsqueeze", hidden, [0]))
    graph.write(op.outputs[0], graph.add("Concat", *sequence, axis=0), order)
    for output, value in zip(op.outputs[1:], (hidden, state)):
        graph.write(output, value)

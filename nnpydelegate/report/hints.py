"""Advice on getting a refused op delegated, mostly by exporting the model differently."""

from collections.abc import Sequence

from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.nnapi.levels import level_name

_STATE = "Export the state as ordinary inputs and outputs instead of variables."
_FIXED_SHAPES = "Export with a fixed batch size and fixed input shapes, so that the converter folds shape arithmetic."

_BY_OP = {
    "WHILE": "Export the loop unrolled (unroll=True for a Keras RNN), or export one step and loop in the application.",
    "IF": "Where both branches are cheap, compute both and choose with tf.where.",
    "GATHER_ND": "Export a GATHER from a flattened tensor instead.",
    "TFLite_Detection_PostProcess": "Export without the post-processing op, and decode the boxes in the application.",
    **dict.fromkeys(("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE"), _STATE),
    **dict.fromkeys(("SHAPE", "RANGE", "FILL", "BROADCAST_ARGS"), _FIXED_SHAPES),
}
_BY_REASON = {
    Reason.DYNAMIC_SHAPE: _FIXED_SHAPES,
    Reason.NOT_CONSTANT: "Export with constant weights, axes and sizes; fixed input shapes often suffice.",
    Reason.OPERAND_TYPE: "Export with float32 or 8-bit tensors (uint8 below level 30), and int32 indexes.",
    Reason.OPERAND_RANK: "Export with at most 4 axes, by merging neighbouring ones.",
    Reason.QUANTIZATION: "Export with full-integer 8-bit quantization, or leave this layer in float.",
    Reason.FUSED_ACTIVATION: "Export the activation as an op of its own.",
    Reason.BACKEND: "NNAPI can express it: list another backend after this one.",
}


def hint_for(op: str, refusals: Sequence[Refusal], min_levels: Sequence[int | None]) -> str | None:
    """`refusals` and `min_levels` are those of all the refused nodes of one op."""
    codes = {refusal.code for refusal in refusals}
    hints = []
    levels = [level for level in min_levels if level is not None]
    if len(levels) == len(min_levels) and Reason.BACKEND not in codes:
        hints.append(f"Feature level {level_name(max(levels))} takes it.")
    if op.startswith("Flex"):
        hints.append("This is a TensorFlow op: rewrite it with builtin ops, and export without SELECT_TF_OPS.")
    elif op in _BY_OP and codes != {Reason.BACKEND}:
        hints.append(_BY_OP[op])
    else:
        hints += [hint for reason, hint in _BY_REASON.items() if reason in codes][:1]
    return " ".join(hints) or None

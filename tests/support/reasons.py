"""For tests of what reports say."""

import re

import numpy as np

from nnpydelegate.nnapi import Op
from nnpydelegate.testing import ModelBuilder
from nnpydelegate.tflite.options import OP_NAMES

_OPS = {*OP_NAMES, *Op.__members__}


def foreign_words(report):
    """The reasons and hints that name an operand's position, an NNAPI type, or an op other than the node's own."""
    for node in report.nodes:
        # A backend's message is its own, and a follower's names its reader.
        texts = [reason["message"] for reason in node["reasons"] if reason["code"] not in ("BACKEND", "FOLLOWER")]
        for text in filter(None, [*texts, node["hint"]]):
            inner = re.findall(r"node \d+ \((\w+)\)", text) if node["calls"] else []
            other_ops = _OPS.intersection(re.findall(r"\w+", text)).difference([node["op"], *inner])
            if other_ops or re.search(r"(input|output|operand) \d|TENSOR_", text):
                yield node["op"], text


def composites(inner_op="FULLY_CONNECTED"):
    """Two composites that share one decomposition."""
    inner = ModelBuilder()
    weights = [np.ones((4, 4), np.float32), None] if inner_op == "FULLY_CONNECTED" else []
    body = inner.graph(inner.op(inner_op, [inner.input((1, 4)), *weights], (1, 4)))
    b = ModelBuilder()
    x = b.input((1, 4))
    for _ in range(2):
        y = b.tensor((1, 4))
        b.node("STABLEHLO_COMPOSITE", [x], [y], name="my.layer", decomposition_subgraph_index=1)
        x = y
    return b.build([x], [body])

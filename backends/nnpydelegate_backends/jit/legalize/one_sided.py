"""Guessing whether a layer's inputs lie near the low end of their range. A wrong guess costs only time."""

import numpy as np

from nnpydelegate_backends.compiler.ir.expr import Apply, Constant, Expr, Load
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.compiler.lower.steps import Steps

HIGHEST_ZERO_POINT = 32  # above the lowest byte
FARTHEST_PRODUCER = 16  # steps


def is_one_sided(steps: Steps, x: View) -> bool:
    if x.scale:
        return x.zero_point - np.iinfo(x.dtype).min <= HIGHEST_ZERO_POINT
    values = [step.value for step in steps.steps[-FARTHEST_PRODUCER:] if step.out.buffer is x.buffer]
    return len(values) == 1 and _is_rectifier(values[0])


def _is_rectifier(value: Expr) -> bool:
    """ReLU, or GELU in either form."""
    match value:
        case Apply("maximum", (_, Constant(0))) | Apply("multiply", (Load(), Apply("normal_cdf" | "logistic"))):
            return True
    return False

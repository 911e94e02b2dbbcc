"""Which keys attention may skip. A mask that is finite hides a key only as long as no score can make up for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.expr import Load
from nnpydelegate_backends.compiler.ir.steps import Attention
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.jit.codegen.value import Value
from nnpydelegate_backends.jit.kernels.cursor import Cursor, Span
from nnpydelegate_backends.jit.kernels.folding import Folder
from nnpydelegate_backends.jit.kernels.frame import Frame

_LARGEST = float(np.finfo(np.float32).max)
_NEGLIGIBLE = 200.0  # a score this far below another has a weight of 0 in float32
HIGHEST = Folder("maximum", "float", 0.0)


def fold_sizes(fold: Folder, line: Cursor, view: View, totals: list[Value]) -> None:
    fold.over_line(line, totals, lambda _, cursor, span: abs(cursor.evaluate(Load(view), [span])))


@dataclass(frozen=True)
class VisibleKeys:
    """For some queries of one batch."""

    step: Attention
    frame: Frame
    batch: Value
    first_query: Value
    queries: int

    def by_the_mask(self) -> tuple[list[Value], Value]:
        """The first key, the end, and how far the mask lowers the others. Then whether scores could undo that."""
        code, visible, keys = self.frame.code, self.step.visible, self.step.keys.shape[-2]
        assert visible
        ends = [code.index(keys), code.index(0), code.splat("float", math.inf)]
        for query in code.loop(0, self.queries, ends):
            own = self.frame.row(visible, len(visible.shape) - 2, self.batch)
            own += (self.first_query + query) * visible.strides[-2]
            first, end, gap = ((own + side * visible.strides[-1]).read() for side in range(3))
            gap = gap.repeated(code.target.lanes).bits_as("float")
            ends[:] = ends[0].minimum(first.to("i64")), ends[1].maximum(end.to("i64")), ends[2].minimum(gap)
        # No two finite scores are further apart than the largest float without overflowing on stock as well.
        return ends, (ends[2].first_lane() < _LARGEST) & (ends[1] - ends[0] < keys)

    def ends(self, largest_product: Callable[[], Value]) -> list[Value]:
        """The first key and the end. The argument emits a bound on the size of any query times any key."""
        code, keys = self.frame.code, self.step.keys.shape[-2]
        if not self.step.visible:
            return [code.index(0), code.index(keys)]
        ends, is_doubtful = self.by_the_mask()
        first, end, gap = ends
        for _ in code.loop(0, is_doubtful.to("i64"), ends):
            is_safe = (self._largest_score(largest_product()) * 4.0 + _NEGLIGIBLE < gap).first_lane()
            ends[:2] = first.where(is_safe, 0), end.where(is_safe, keys)
        return ends[:2]

    def _largest_score(self, product: Value) -> Value:
        """Before the mask is applied."""
        unmasked = next(each for each in self.step.score.arguments if not isinstance(each, Load))
        operands = Cursor.at_row(self.frame, expr.views(unmasked), len(self.step.keys.shape) - 2, self.batch)
        spans = [Span(0, 0, 0, product.type.lanes)]
        low, high = (abs(operands.evaluate(unmasked, spans, each)) for each in (-product, product))
        return low + high

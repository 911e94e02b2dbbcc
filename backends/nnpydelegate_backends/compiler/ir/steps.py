"""The kinds of step that a partition is made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from nnpydelegate.nnapi import Array, Int4Blocks, Shape
from nnpydelegate.nnapi.sizes import is_fixed
from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.expr import Expr
from nnpydelegate_backends.compiler.ir.views import View
from nnpydelegate_backends.compiler.ir.window import Window

AnyStep = TypeVar("AnyStep", bound="Step")

FRACTION_BITS = 11  # of bilinear weights for 8-bit input, in each direction


@dataclass(eq=False)
class Step:
    """Stores `value` to `out`. The views that `value` loads have the shape of `out`."""

    out: View
    value: Expr
    operations: tuple[int, ...] = field(default=(), kw_only=True)  # the positions in the model of what it computes

    def inputs(self) -> list[View]:
        """The views among its fields, then those that its expressions load."""
        parts = [part for name, part in vars(self).items() if name != "out" and name in self.__dataclass_fields__]
        loaded = (view for part in parts if isinstance(part, Expr) for view in expr.views(part))
        return [*(part for part in parts if isinstance(part, View)), *loaded]

    def readdressed(self: AnyStep, change: Callable[[View], View]) -> AnyStep:
        """The same step on other views."""
        parts = vars(self).items()
        views = {name: change(part) for name, part in parts if isinstance(part, View)}
        loads = {name: expr.readdress(part, change) for name, part in parts if isinstance(part, Expr)}
        return replace(self, **views, **loads)  # type: ignore[arg-type]

    def also_for(self: AnyStep, *others: Step) -> AnyStep:
        """The same step, having taken over the work of others."""
        return replace(
            self, operations=tuple(sorted(set(self.operations).union(*(step.operations for step in others))))
        )


@dataclass(eq=False)
class Elementwise(Step):
    """Any expression over strided views. With a bare load, it is every kind of copy."""

    def in_memory_order(self) -> Elementwise:
        """With its axes sorted so that it writes from start to end."""
        order = self.out.memory_order
        return self.readdressed(lambda view: view.transposed(order))


@dataclass(eq=False)
class Windowed(Step):
    """`x` and `out` are [images, height, width, channels]."""

    x: View
    rows: Window
    columns: Window


@dataclass(eq=False)
class Convolution(Windowed):
    """`weights` is [out channels, rows, columns, in channels], and `bias` is in the units of a sum.

    With `is_relaxed`, an output's error may be relative to its neighbours' products too.
    """

    weights: Array
    bias: Array
    is_relaxed: bool = False


@dataclass(eq=False)
class Depthwise(Windowed):
    """`weights` is [rows, columns, channels]; integer ones are without their zero point, so may need nine bits."""

    weights: Array
    bias: Array


@dataclass(eq=False)
class Pooling(Windowed):
    """The sum or the maximum of each window, padding left out."""

    takes_maximum: bool


@dataclass(eq=False)
class MatrixProduct(Step):
    """`x` is [batches..., rows, depth] and `out` is [batches..., rows, channels].

    `weights` is a constant [channels, depth] as it is stored, or a view [batches..., depth, channels]. Where `x` is
    bytes, `zero_point` has the shape of `out` and is subtracted from them. With `half_weights`, float32 weights may be
    kept in 16 bits.
    """

    x: View
    weights: Array | Int4Blocks | View
    zero_point: Expr | None = None
    half_weights: bool = False


@dataclass(eq=False)
class Attention(Step):
    """`softmax(score(queries @ keys.T)) @ values` for each of the leading axes, with no matrix of scores in memory.

    `queries` is [..., queries, depth], `keys` [..., keys, depth], `values` [..., keys, channels], and `out`
    [..., queries, channels]. The views that `score` loads are [..., keys, queries].

    With `visible`, the score is a monotonic function of the product, then a mask. `visible` is [..., queries, 3]: the
    first key and the end of the keys that the mask leaves to each query, and the bits of a float that says how far
    below its highest value the mask puts the others. Those may be skipped unless the scores could make up for that.
    """

    queries: View
    keys: View
    values: View
    score: Expr
    visible: View | None = None


@dataclass(eq=False)
class Picking(Step):
    """`out` is [batches, outer, picks, inner], and `x` is [batches, outer, indexed axes..., inner].

    `indexes` is [batches, picks, indexed axes]. One that is out of range fails the run.
    """

    x: View
    indexes: View


@dataclass(eq=False)
class Closed(Step):
    """A step that stores what it computes as it is, so `value` can only be `Result`."""


@dataclass(eq=False)
class Update(Closed):
    """`x`, with `update` in place of the slice that begins at `starts`, which are clamped so that it fits.

    `out` may be the very memory of `x`.
    """

    x: View
    update: View
    starts: View


@dataclass(eq=False)
class Lookup(Closed):
    """A function from bytes to bytes. The table has 256 entries, and is indexed by the bits of `x`."""

    x: View
    table: View


@dataclass(eq=False)
class WordLookup(Closed):
    """A function of int16. `x` and `out` are dense vectors, and the table is indexed by the bits of `x`."""

    x: View
    table: View


@dataclass(eq=False)
class Scan(Closed):
    """For each position on the first axis of `x`, it walks the second in order."""

    x: View


@dataclass(eq=False)
class RunningSum(Scan):
    """`x` and `out` are [outer, terms, inner]."""

    exclusive: bool
    reverse: bool


@dataclass(eq=False)
class Largest(Scan):
    """The positions of each row's largest values, from the largest down. Of equal values the earlier comes first."""


@dataclass(eq=False)
class Ranges(Closed):
    """`out` is [rows..., n] and `x` is [rows..., any axes]. A row's range includes 0.

    `results` are the n things to store, in terms of the lowest value, `Result(0)`, and the highest, `Result(1)`.
    """

    x: View
    results: tuple[Expr, ...]


@dataclass(eq=False)
class Sourced(Step):
    """A step whose input is itself an expression, so that elementwise producers can be fused into it."""

    source: Expr

    @property
    def source_shape(self) -> Shape:
        return expr.views(self.source)[0].shape


class Fold(NamedTuple):
    function: str  # of two operands, named as in an expression
    element: str
    identity: float


@dataclass(eq=False)
class Reduction(Sourced):
    """The source has the axes of `out`, then those to reduce."""

    fold: Fold


@dataclass(eq=False)
class ArgExtreme(Reduction):
    """The first position of the fold's result along one axis. As in LiteRT, a NaN never wins."""


@dataclass(eq=False)
class RowSoftmax(Sourced):
    """Along the last axis. The source is float, and has the shape of `out`."""

    beta: float
    logarithmic: bool


@dataclass(eq=False)
class L2Normalization(Sourced):
    """Along the last axis. The source is float, and has the shape of `out`."""


@dataclass(eq=False)
class Bilinear(Step):
    """`x` is dense. For integer input the result is scaled by 2^(2 * FRACTION_BITS).

    `rows` and `columns` have each output's position in the input, as float32. It lies between two inputs, which are
    clamped to the image. A position is within `2 + (inputs + outputs) // 2048` of the inputs that its output covers.
    """

    x: View
    rows: View
    columns: View


def counting(count: int) -> tuple[View, list[Step]]:
    """The int32 numbers from 0 up, and the steps that make them if their count is symbolic."""
    if is_fixed(count):
        return View.constant(np.arange(count, dtype=np.int32)), []
    out = View.temporary(np.int32, (1, count, 1))
    ones = View.constant(np.ones((), np.int32)).broadcast(out.shape)
    return out.reshaped((count,)), [RunningSum(out, expr.Result(), ones, exclusive=True, reverse=False)]

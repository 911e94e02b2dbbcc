"""Reductions, running sums and rankings."""

from nnpydelegate.base.reasons import Cause, Reason, Trait
from nnpydelegate.mapping.builder import Builder
from nnpydelegate.mapping.ops.common import emit_in_float, has_same_quantization, real_input
from nnpydelegate.mapping.registry import maps
from nnpydelegate.nnapi import EXTENDED, Op, Operand
from nnpydelegate.tflite.graph import Node


def _reduced(b: Builder, node: Node, x: Operand) -> tuple[Operand, list[int], bool]:
    """The input, axes and keep_dims of a reduction."""
    rank, keep_dims = len(b.shape(0)), bool(node.options.keep_dims)
    listed = b.integers(1, "axes")
    axes = sorted({b.axis(axis, rank) for axis in listed}) if rank else []
    has_rank = rank > (0 if keep_dims else len(axes))
    if node.op not in ("REDUCE_MAX", "REDUCE_MIN") or not rank:
        cause = Cause(Trait.OPTION, "keep_dims", "true") if rank else Cause(Trait.RANK, "the input", "1 or more")
        b.require(has_rank, Reason.OPERAND_RANK, "the result cannot have rank 0", until=EXTENDED, cause=cause)
    if not axes:  # NNAPI needs an axis, so add one of size 1
        return b.apply(Op.RESHAPE, [x, [1, *x.shape]]), [0], False
    return x, axes, keep_dims


@maps("MEAN", max_version=3, android_version=2)
def mean(b: Builder, node: Node) -> None:
    b.limit_types(0, float32=28, uint8=29, int8=29)
    x, axes, keep_dims = _reduced(b, node, real_input(b, 0))
    if b.is_extended or has_same_quantization(x, b.output(0)):
        b.emit(Op.MEAN, [x, axes, int(keep_dims)], [b.output(0)])
    else:  # rescaling a mean that was already rounded to the input's scale could be many steps off
        rescaling = f"MEAN from scale {x.scale:g} to scale {b.output(0).scale:g}, or to another zero point,"
        b.needs(29, rescaling, cause=Cause(Trait.MIXED_SCALES))
        emit_in_float(b, Op.MEAN, [x, axes, int(keep_dims)], b.output(0))


@maps("SUM", max_version=2, android_version=1)
def reduce_sum(b: Builder, node: Node) -> None:
    b.emit(Op.REDUCE_SUM, _reduced(b, node, real_input(b, 0)), [b.output(0)])


@maps("REDUCE_ALL", level=EXTENDED, max_version=1)
@maps("REDUCE_ANY", max_version=2)
@maps("REDUCE_MAX", max_version=3, android_version=2)
@maps("REDUCE_MIN", max_version=3, android_version=2)
@maps("REDUCE_PROD", max_version=2, android_version=1)
def reduce(b: Builder, node: Node) -> None:
    b.emit(Op[node.op], _reduced(b, node, b.input(0)), [b.output(0)])


@maps("CUMSUM", level=EXTENDED, max_version=1)
def cumsum(b: Builder, node: Node) -> None:
    axis = b.integer(1, "axis", decides_shape=False)
    b.emit(Op.CUMSUM, [b.input(0), axis, bool(node.options.exclusive), bool(node.options.reverse)], [b.output(0)])


@maps("ARG_MAX", max_version=3, android_version=2)
@maps("ARG_MIN", max_version=3, android_version=2)
def arg_max_min(b: Builder, node: Node) -> None:
    op = Op.ARGMAX if node.op == "ARG_MAX" else Op.ARGMIN
    b.emit(op, [b.input(0), b.integer(1, "axis")], [b.output(0)])


@maps("TOPK_V2", max_version=3, android_version=2)
def topk_v2(b: Builder, node: Node) -> None:
    b.emit(Op.TOPK_V2, [b.input(0), b.integer(1, "k")], [b.output(0), b.output(1)])

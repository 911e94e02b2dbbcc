"""Find a matrix product, a softmax of any function of it, and a second product, and make them one step."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nnpydelegate.nnapi.sizes import is_fixed, typical
from nnpydelegate_backends.compiler.ir import expr
from nnpydelegate_backends.compiler.ir.expr import Apply, Constant, Expr, Load, Result
from nnpydelegate_backends.compiler.ir.steps import (
    Attention,
    Elementwise,
    Fold,
    MatrixProduct,
    Reduction,
    RowSoftmax,
    Step,
    counting,
)
from nnpydelegate_backends.compiler.ir.views import Buffer, View

# A key counts as hidden if its mask is this far below the query's highest. Ordinary scores do not make up for that.
HIDING_DEPTH = 5e3
_MONOTONIC = ("add", "divide", "multiply", "subtract", "tanh")
FEWEST_KEYS_TO_SKIP = 32


def fuse_attention(steps: Sequence[Step]) -> list[Step]:
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    readers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        writers[step.out.buffer].append(step)
        for view in step.inputs():
            readers[view.buffer].append(step)

    def private_writer(view: View) -> Step | None:
        buffer = view.buffer
        is_private = buffer.is_temporary and len(writers[buffer]) == len(readers[buffer]) == 1
        return writers[buffer][0] if is_private and view.is_whole and writers[buffer][0].out.is_whole else None

    preparations = Preparations()
    replacements: dict[Step, list[Step]] = {}
    for second in filter(_is_product_of_tensors, steps):
        assert isinstance(second, MatrixProduct)
        softmax = private_writer(second.x)
        if not isinstance(softmax, RowSoftmax) or softmax.logarithmic or not isinstance(softmax.value, Result):
            continue
        for scores in expr.views(softmax.source):
            first = private_writer(scores)
            if isinstance(first, MatrixProduct) and (fused := _fused(first, scores, softmax, second, preparations)):
                replacements |= {first: [], softmax: [], second: fused}
                break
    return [each for step in steps for each in replacements.get(step, [step])]


def _is_product_of_tensors(step: Step) -> bool:
    return isinstance(step, MatrixProduct) and isinstance(step.weights, View)


def _fused(
    first: MatrixProduct, scores: View, softmax: RowSoftmax, second: MatrixProduct, preparations: "Preparations"
) -> list[Step] | None:
    keys, values, matrix = first.weights, second.weights, first.out.shape[-2:]
    if not isinstance(keys, View) or not isinstance(values, View) or expr.views(first.value):
        return None
    if not is_fixed(first.x.shape[-1], values.shape[-1]):
        return None
    if (second.x.shape[-2:], second.x.size, scores.shape[-1]) != (matrix, first.out.size, matrix[1]):
        return None
    # The products often see the batch and the heads as one axis, where a mask tells them apart.
    for batches in (
        (scores.shape[:-2], first.out.shape[:-2]) if scores.shape[-2:] == matrix else (first.out.shape[:-2],)
    ):
        matrices = first.x, keys.swapped(), values, second.out, *expr.views(second.value)
        moved = {view: view.try_reshape((*batches, *view.shape[-2:])) for view in matrices}
        moved |= {view: view.try_reshape((*batches, *matrix)) for view in expr.views(softmax.source)}
        if found := None not in moved.values() and {view: each for view, each in moved.items() if each}:
            break
    else:
        return None
    loads: dict[View | Expr, Expr] = {view: Load(found[view]) for view in expr.views(softmax.source)}
    score = expr.substitute(softmax.source, loads | {scores: first.value})
    visible = preparations.visible(score) if softmax.beta == 1 and typical(matrix[1]) >= FEWEST_KEYS_TO_SKIP else None
    score = expr.readdress(score, preparations.by_key)
    queries, keys, values, out = (found[view] for view in matrices[:4])
    value = expr.readdress(second.value, found.__getitem__)
    attention = Attention(
        out, value, queries, keys, values, score if softmax.beta == 1 else score * softmax.beta, visible
    )
    added, preparations.added = preparations.added, []
    return [*(step.also_for(softmax) for step in added), attention.also_for(first, softmax, second)]


def _is_monotonic(function: Expr) -> bool:
    """Whether it is the product, taken through steps that each keep or reverse the order of numbers."""
    while isinstance(function, Apply) and function.function in _MONOTONIC:
        varying = [each for each in function.operands if not _is_number(each)]
        if len(varying) != 1 or (function.function == "divide" and varying[0] is not function.operands[0]):
            return False
        (function,) = varying
    return isinstance(function, Result)


def _is_number(node: Expr) -> bool:
    return isinstance(node, Constant) or (isinstance(node, Load) and node.view.span == 1)


def _compact(view: View) -> View:
    """With one element along each axis that it broadcasts."""
    return view.restrided([size if stride else 1 for size, stride in zip(view.shape, view.strides)], view.strides)


class Preparations:
    """What attention needs of its masks, keys and values is made once, for all the layers that share them."""

    def __init__(self) -> None:
        self.added: list[Step] = []
        self._copies: dict[View, View] = {}
        self._visible: dict[object, View] = {}

    def by_key(self, view: View) -> View:
        """[..., keys, queries], with the queries adjacent."""
        turned = view.swapped()
        if turned.has_dense_channels or not turned.strides[-1]:
            return turned
        return self.dense(turned)

    def dense(self, view: View) -> View:
        compact = _compact(view)
        if compact.is_dense:
            return view
        if view not in self._copies:
            copy = View.temporary(view.dtype, compact.shape, view.scale, view.zero_point)
            self.added.append(Elementwise(copy, Load(compact)))
            self._copies[view] = copy.broadcast(view.shape)
        return self._copies[view]

    def visible(self, score: Expr) -> View | None:
        """For a mask that is applied last, and is the only one: another could hide the rest of the keys as deeply."""
        match score:
            case Apply("add", (unmasked, Load(mask)) | (Load(mask), unmasked)):
                added: Expr = Load(_compact(mask))
            case Apply("where", (a, b, Apply("not_equal", (Load(mask), Constant(0))))):
                sides = [(isinstance(each, Load) and each.view.number) or 0.0 for each in (a, b)]
                if not min(sides) < 0 == max(sides):
                    return None
                unmasked = b if sides[0] else a
                added = expr.apply("where", *sides, Load(_compact(mask)).differs(0))
            case _:
                return None
        if not mask.strides[-1] or not _is_monotonic(unmasked):
            return None
        key = mask, *(node.number for node in expr.nodes(added) if isinstance(node, Constant))
        if key not in self._visible:
            self._visible[key] = self._ends(added).broadcast((*mask.shape[:-1], 3))
        return self._visible[key]

    def _ends(self, mask: Expr) -> View:
        *rows, keys = shape = expr.views(mask)[0].shape
        highest, ends = View.temporary(np.float32, tuple(rows)), View.temporary(np.int32, (3, *rows))
        self.added.append(Reduction(highest, Result(), mask, Fold("maximum", "float", -np.inf)))
        depth = Load(highest.reshaped((*rows, 1)).broadcast(shape)) - mask
        is_hidden = depth > HIDING_DEPTH
        numbers, making = counting(keys)
        self.added += making
        key = Load(numbers.broadcast(shape))
        for side, (end, fold) in enumerate(
            [(key, Fold("minimum", "i32", 2**31 - 1)), (key + 1, Fold("maximum", "i32", 0))]
        ):
            source = expr.apply("where", fold.identity, end, is_hidden)
            self.added.append(Reduction(ends.sliced(0, side, 1).reshaped(tuple(rows)), Result(), source, fold))
        least, gaps = Fold("minimum", "float", np.inf), ends.sliced(0, 2, 1).reshaped(tuple(rows))
        self.added.append(Reduction(gaps, Result().bits_as("i32"), depth.where(is_hidden, np.inf), least))
        return ends.transposed((*range(1, len(rows) + 1), 0))

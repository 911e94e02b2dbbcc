"""Decoding and selecting boxes. A box is (x1, y1, x2, y2)."""

import itertools
from collections.abc import Iterator

import numpy as np

from nnpydelegate.backend import Kernel
from nnpydelegate.nnapi import Array, Op, Operation, ResultCode, params
from nnpydelegate.nnapi.errors import require
from nnpydelegate_backends.reference.backend import kernel
from nnpydelegate_backends.reference.image import as_nhwc
from nnpydelegate_backends.reference.indexing import check_indexes
from nnpydelegate_backends.reference.values import on_reals


def check_boxes(op: Operation, boxes: Array) -> None:
    ordered = np.all(boxes[..., :2] <= boxes[..., 2:])
    require(ordered, f"{op.type.name} has a box that ends before it starts", ResultCode.OP_FAILED)


def _moved(centres: Array, sizes: Array, deltas: Array) -> Array:
    """Deltas shift the centre in units of the size, and scale the size by their exponential."""
    centres, halves = centres + deltas[..., :2] * sizes, np.exp(deltas[..., 2:]) * sizes / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def _transformed(boxes: Array, deltas: Array, image_sizes: Array) -> Array:
    """Clipped to the image, whose size is (height, width)."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    return np.asarray(_moved((starts + ends) / 2, ends - starts, deltas).clip(0, image_sizes[..., [1, 0, 1, 0]]))


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union."""
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    return np.asarray(shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared))


def _best(scores: Array, limit: int | None = None) -> Array:
    return np.argsort(-scores, kind="stable")[:limit]


def _suppress(boxes: Array, candidates: Array, threshold: float, limit: int | None) -> Array:
    """Hard non-maximum suppression of candidates that are ordered best first."""
    kept: list[int] = []
    while candidates.size and len(kept) != limit:
        best, candidates = candidates[0], candidates[1:]
        kept.append(best)
        candidates = candidates[~(_overlaps(boxes[best], boxes[candidates]) >= threshold)]
    return np.array(kept, np.int64)


def _soft_suppress(boxes: Array, scores: Array, settings: params.BoxNms) -> Iterator[tuple[float, int]]:
    """Yields the decayed score and the index of each box that is kept, best first."""
    scores = scores.copy()
    candidates = np.flatnonzero(scores > settings.score_threshold)
    while candidates.size:
        best = candidates[scores[candidates].argmax()]
        yield scores[best], best
        candidates = candidates[candidates != best]
        overlaps = _overlaps(boxes[best], boxes[candidates])
        if settings.kernel is params.NmsKernel.GAUSSIAN:
            scores[candidates] *= np.exp(-overlaps * overlaps / settings.sigma)
        else:
            remainder = 1 - overlaps if settings.kernel is params.NmsKernel.LINEAR else 0
            scores[candidates] *= np.where(overlaps < settings.iou_threshold, 1, remainder)
        candidates = candidates[scores[candidates] >= settings.nms_score_threshold]


@kernel(Op.AXIS_ALIGNED_BBOX_TRANSFORM)
def axis_aligned_bbox_transform(op: Operation) -> Kernel:
    count, values = op.outputs[0].shape

    def run(rois: Array, deltas: Array, batches: Array, image_sizes: Array) -> Array:
        check_indexes(op, batches, len(image_sizes))
        check_boxes(op, rois)
        boxes = _transformed(rois[:, None], deltas.reshape(count, values // 4, 4), image_sizes[batches, None])
        return boxes.reshape(count, values)

    return on_reals(op, run)


@kernel(Op.BOX_WITH_NMS_LIMIT)
def box_with_nms_limit(op: Operation) -> Kernel:
    limit = op.params.max_per_image if op.params.max_per_image >= 0 else None

    def run(scores: Array, boxes: Array, batches: Array) -> tuple[Array, ...]:
        boxes = boxes.reshape(*scores.shape, 4)
        check_boxes(op, boxes)
        found = []  # (score, row, class), by image, then by class, then best first
        for batch in dict.fromkeys(batches.tolist()):
            rows = np.flatnonzero(batches == batch)
            kept = [
                (score, rows[index], label)
                for label in range(1, scores.shape[1])  # class 0 is the background
                for score, index in _soft_suppress(boxes[rows, label], scores[rows, label], op.params)
            ]
            found += [kept[index] for index in sorted(_best(np.array([entry[0] for entry in kept]), limit))]
        table = np.reshape(found, (len(found), 3))
        rows, labels = table[:, 1:].T.astype(np.int64)
        return table[:, 0], boxes[rows, labels], labels, batches[rows]

    return on_reals(op, run)


@kernel(Op.GENERATE_PROPOSALS)
def generate_proposals(op: Operation) -> Kernel:
    settings: params.Proposals = op.params
    before, after = (limit if limit > 0 else None for limit in (settings.pre_nms_limit, settings.post_nms_limit))

    def propose(scores: Array, deltas: Array, anchors: Array, image_size: Array) -> tuple[Array, Array]:
        y, x = (np.indices(scores.shape[:2]) * np.reshape(settings.strides, (2, 1, 1))).astype(np.float32)
        placed = np.stack([x, y, x, y], axis=-1)[:, :, None] + anchors
        boxes, scores = _transformed(placed.reshape(-1, 4), deltas.reshape(-1, 4), image_size), scores.ravel()
        sizes = boxes[:, 2:] - boxes[:, :2]
        usable = np.all((sizes > settings.min_size) & (boxes[:, :2] + sizes / 2 < image_size[::-1]), axis=1)
        candidates = _best(scores, before)
        kept = _suppress(boxes, candidates[usable[candidates]], settings.iou_threshold, after)
        return scores[kept], boxes[kept]

    def run(scores: Array, deltas: Array, anchors: Array, image_sizes: Array) -> tuple[Array, ...]:
        images = zip(as_nhwc(op, scores), as_nhwc(op, deltas), itertools.repeat(anchors), image_sizes)
        kept_scores, kept_boxes = zip(*itertools.starmap(propose, images))
        batches = np.repeat(np.arange(len(scores)), [len(kept) for kept in kept_scores])
        return np.concatenate(kept_scores), np.concatenate(kept_boxes), batches

    return on_reals(op, run)


def _detect(boxes: Array, scores: Array, settings: params.Detection) -> tuple[Array, Array]:
    """The anchor and the class of each detection, given scores without the background's."""

    def survivors(column: Array, limit: int) -> Array:
        order = _best(column)
        return _suppress(boxes, order[column[order] > settings.score_threshold], settings.iou_threshold, limit)

    if settings.regular_nms:
        kept = [survivors(column, settings.max_per_class) for column in scores.T]
        anchors, labels = np.concatenate(kept), np.repeat(np.arange(len(kept)), [len(each) for each in kept])
        best = _best(scores[anchors, labels], settings.max_detections)
        return anchors[best], labels[best]
    anchors = survivors(scores.max(1), settings.max_detections)
    ranked = _best(scores[anchors])[:, : settings.max_classes_per_detection]
    return anchors.repeat(ranked.shape[1]), ranked.ravel()


@kernel(Op.DETECTION_POSTPROCESSING)
def detection_postprocessing(op: Operation) -> Kernel:
    """Here y comes before x, which changes nothing in the arithmetic."""
    settings: params.Detection = op.params

    def run(scores: Array, deltas: Array, anchors: Array) -> tuple[Array, ...]:
        best_scores, best_boxes, classes, counts = (np.zeros(output.shape, output.dtype) for output in op.outputs)
        for batch, image_scores in enumerate(scores[..., 1:]):
            boxes = _moved(anchors[:, :2], anchors[:, 2:], deltas[batch, :, :4] / np.array(settings.scales, np.float32))
            rows, labels = _detect(boxes, image_scores, settings)
            counts[batch] = len(rows)
            best_scores[batch, : len(rows)] = image_scores[rows, labels]
            best_boxes[batch, : len(rows)] = boxes[rows]
            classes[batch, : len(rows)] = labels + settings.background_in_labels
        return best_scores, best_boxes, classes, counts

    return on_reals(op, run)

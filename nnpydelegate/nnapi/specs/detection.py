"""Object detection: boxes, regions of interest and keypoints."""

from collections.abc import Sequence

from nnpydelegate.nnapi import params
from nnpydelegate.nnapi.codes import Op
from nnpydelegate.nnapi.errors import Rule
from nnpydelegate.nnapi.model import Operand
from nnpydelegate.nnapi.operand import UNKNOWN_EXTENT
from nnpydelegate.nnapi.specs.call import OpCall, spec
from nnpydelegate.nnapi.specs.image import gives_image, nhwc
from nnpydelegate.nnapi.specs.slots import BOOL, DATA, FLOAT, FLOATS, INT, INT32S, S16, STANDARD, U16, Slot

BOX_SCALE = 0.125
BOXES = Slot(lambda data: {U16 if data.is_quantized else data: 29})


def _check_box_quantization(call: OpCall, *operands: Operand) -> None:
    for operand in operands:
        if operand.type.is_quantized:
            call.quantized_as(operand, BOX_SCALE, 0)


@spec(29, Op.AXIS_ALIGNED_BBOX_TRANSFORM)
def axis_aligned_bbox_transform(call: OpCall) -> None:
    rois, deltas, batch_indexes, image_sizes = call.takes(STANDARD, [BOXES, DATA, INT32S, BOXES], outputs=[BOXES])
    _check_box_quantization(call, rois, image_sizes, *call.outputs)
    count, values = call.shape(deltas, 2)
    call.require(values % 4 == 0, Rule.SHAPE, "needs 4 deltas for each class, not {} in all", values)
    call.has_shape(rois, count, 4)
    call.has_shape(batch_indexes, count)
    call.has_shape(image_sizes, call.shape(image_sizes, 2)[0], 2)
    call.gives(deltas.shape)


@spec(29, Op.BOX_WITH_NMS_LIMIT)
def box_with_nms_limit(call: OpCall) -> params.BoxNms:
    slots = [DATA, BOXES, INT32S, FLOAT, INT, INT, FLOAT, FLOAT, FLOAT]
    scores, boxes, batch_indexes, *_ = call.takes(STANDARD, slots, outputs=[DATA, BOXES, INT32S, INT32S])
    call.keeps_quantization(scores)
    _check_box_quantization(call, boxes, call.outputs[1])
    count, classes = call.shape(scores, 2)
    call.has_shape(boxes, count, 4 * classes)
    call.has_shape(batch_indexes, count)
    call.gives((UNKNOWN_EXTENT,), (UNKNOWN_EXTENT, 4), (UNKNOWN_EXTENT,), (UNKNOWN_EXTENT,))
    kernel = call.code(5, params.NmsKernel, "kernel")
    return params.BoxNms(call.real(3), call.integer(4), kernel, call.real(6), call.real(7), call.real(8))


@spec(29, Op.GENERATE_PROPOSALS)
def generate_proposals(call: OpCall) -> params.Proposals:
    anchor_slot = Slot(lambda data: {S16 if data.is_quantized else data: 29})
    slots = [DATA, DATA, anchor_slot, BOXES, FLOAT, FLOAT, INT, INT, FLOAT, FLOAT, BOOL]
    scores, deltas, anchors, image_sizes, *_ = call.takes(STANDARD, slots, outputs=[DATA, BOXES, INT32S])
    call.keeps_quantization(scores)
    _check_box_quantization(call, anchors, image_sizes, call.outputs[1])
    nchw = call.flag(10)
    batches, height, width, count = nhwc(call, scores, nchw)
    matching = nhwc(call, deltas, nchw) == (batches, height, width, 4 * count)
    call.require(matching, Rule.SHAPE, "needs 4 deltas for each of {}, not {}", list(scores.shape), list(deltas.shape))
    call.has_shape(anchors, count, 4)
    call.has_shape(image_sizes, batches, 2)
    call.gives((UNKNOWN_EXTENT,), (UNKNOWN_EXTENT, 4), (UNKNOWN_EXTENT,))
    strides = call.positive(4, "a stride"), call.positive(5, "a stride")
    return params.Proposals(strides, call.integer(6), call.integer(7), call.real(8), call.real(9), nchw)


@spec(29, Op.DETECTION_POSTPROCESSING)
def detection_postprocessing(call: OpCall) -> params.Detection:
    slots = [DATA, DATA, DATA, *[FLOAT] * 4, BOOL, INT, INT, INT, FLOAT, FLOAT, BOOL]
    scores, deltas, anchors, *_ = call.takes(FLOATS, slots, outputs=[DATA, DATA, INT32S, INT32S])
    batches, count, classes = call.shape(scores, 3)
    call.require(classes > 1, Rule.SHAPE, "needs a class beside the background, but has {} in all", classes)
    call.has_shape(deltas, batches, count, max(call.shape(deltas, 3)[2], 4))
    call.has_shape(anchors, count, 4)
    regular_nms = call.flag(7)
    detection = params.Detection(
        scales=tuple(call.positive(position, "a scale") for position in range(3, 7)),
        regular_nms=regular_nms,
        max_detections=call.integer(8, "a detection limit", at_least=1),
        max_classes_per_detection=call.integer(9, "a class limit", at_least=None if regular_nms else 1),
        max_per_class=call.integer(10, "a limit per class", at_least=1 if regular_nms else None),
        score_threshold=call.real(11),
        iou_threshold=call.real(12),
        background_in_labels=call.flag(13),
    )
    rows = detection.max_detections * (1 if regular_nms else detection.max_classes_per_detection)
    call.gives((batches, rows), (batches, rows, 4), (batches, rows), (batches,))
    return detection


@spec(29, Op.HEATMAP_MAX_KEYPOINT)
def heatmap_max_keypoint(call: OpCall) -> params.Layout:
    heatmaps, boxes, _ = call.takes(STANDARD, [DATA, BOXES, BOOL], outputs=[DATA, BOXES])
    _check_box_quantization(call, boxes, call.outputs[1])
    nchw = call.flag(2)
    count, height, width, keypoints = nhwc(call, heatmaps, nchw)
    call.require(height == width >= 2, Rule.SHAPE, "needs square heatmaps of 2 or more, not {} by {}", height, width)
    call.has_shape(boxes, count, 4)
    call.gives((count, keypoints), (count, keypoints, 2))
    return params.Layout(nchw)


def _regions(call: OpCall, sampling: Sequence[Slot]) -> params.Roi:
    x, rois, batch_indexes, *_ = call.takes(STANDARD, [DATA, BOXES, INT32S, INT, INT, FLOAT, FLOAT, *sampling, BOOL])
    _check_box_quantization(call, rois)
    count = call.shape(rois, 2)[0]
    call.has_shape(rois, count, 4)
    call.has_shape(batch_indexes, count)
    size = call.integer(3, "a height", at_least=1), call.integer(4, "a width", at_least=1)
    ratios = call.positive(5, "a ratio"), call.positive(6, "a ratio")
    rows, columns = (call.integer(position, "a sample count", at_least=0) if sampling else 0 for position in (7, 8))
    nchw = call.flag(7 + len(sampling))
    gives_image(call, nchw, count, *size, nhwc(call, x, nchw)[3])
    return params.Roi(size, ratios, (rows, columns), nchw)


@spec(29, Op.ROI_ALIGN)
def roi_align(call: OpCall) -> params.Roi:
    return _regions(call, [INT, INT])


@spec(29, Op.ROI_POOLING)
def roi_pooling(call: OpCall) -> params.Roi:
    roi = _regions(call, [])
    call.keeps_quantization(call.inputs[0])
    return roi

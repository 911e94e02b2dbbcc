"""The backend."""

import functools
import math
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import onnxruntime

from nnpydelegate.backend import Backend, Context, Run, require
from nnpydelegate.nnapi import Model, Op, Operand, Operation
from nnpydelegate_backends.gpu.device import INHERITED, Gpu, exclusively, the_gpu
from nnpydelegate_backends.gpu.writer import WebGpuWriter
from nnpydelegate_backends.onnx_graph import OnnxRun, write_trial
from nnpydelegate_backends.onnx_graph.narrow import check_for_32_bits


class GpuBackend(Backend):
    """Raises `ValueError` if the machine has no GPU that WebGPU can use."""

    name = "gpu"
    version = f"{version('onnxruntime-ep-webgpu')}+{onnxruntime.__version__}"

    def __init__(self) -> None:
        self._gpu = the_gpu()

    def devices(self) -> Sequence[str]:
        return self._gpu.names

    def check(self, op: Operation) -> None:
        require(not self._gpu.is_inherited, INHERITED)
        check_for_32_bits(op, "WebGPU")
        is_float = op.outputs[0].dtype.kind == "f"
        require(not (op.type is Op.FLOOR_DIV and is_float), "a GPU's quotient may fall just below a whole number")
        require(not (op.type is Op.CAST and op.outputs[0].dtype == np.float16), "not every GPU has float16")
        require(op.type is not Op.POW or _is_natural(op.inputs[1]), "WebGPU's powers are right only for 1, 2, 3...")
        require(not _vectors_cross_groups(op), "WebGPU mixes up groups with this number of output channels")
        writer = WebGpuWriter()
        graph = writer.finish(write_trial(op, writer)).onnx
        require(_runs_whole(self._gpu, graph), f"WebGPU has no kernel for this {op.type.name}")

    def compile(self, model: Model, context: Context) -> Run:
        return OnnxRun(model, WebGpuWriter, self._gpu.open_session, guard=exclusively)


def _vectors_cross_groups(op: Operation) -> bool:
    """With four or more outputs to a group, it computes up to four channels at once, all from the first one's group."""
    if op.type not in (Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.GROUPED_CONV_2D):
        return False
    channels = op.outputs[0].shape[1 if op.params.nchw else 3]
    per_group: int = channels // op.params.groups
    return per_group >= 4 and per_group % math.gcd(channels, 4) != 0


def _is_natural(exponent: Operand) -> bool:
    value = exponent.plain
    return value is not None and bool((np.isfinite(value) & (value >= 1) & (value == np.floor(value))).all())


@functools.lru_cache(maxsize=256)
def _runs_whole(gpu: Gpu, graph: bytes) -> bool:
    """Opening a session finds each node's kernel, but compiles no shader yet."""
    try:
        with exclusively():
            gpu.open_session(graph)
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        return False
    return True

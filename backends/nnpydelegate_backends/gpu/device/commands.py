"""Recording launches and reading results, through wgpu's C interface where its Python layer would cost each call."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from wgpu.backends.wgpu_native._api import libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from nnpydelegate.nnapi import Array
from nnpydelegate_backends.gpu.device.adapter import Gpu, padded

_MOST_TIMED = 2048  # launches to a set of timestamps


class Dispatch(NamedTuple):
    pipeline: Any
    group: Any  # of bindings
    grid: tuple[int, int]


class Commands:
    """WebGPU cannot replay commands, so they are recorded for every call, by a loop that runs no Python."""

    def __init__(self, dispatches: Sequence[Dispatch]) -> None:
        self.dispatches = dispatches
        self._functions: list[Any] = []
        self._arguments: list[tuple[Any, ...]] = []
        for pipeline, group, grid in dispatches:
            self._functions += _SET_PIPELINE, _SET_GROUP, _DISPATCH
            self._arguments += (pipeline._internal,), (0, group._internal, 0, ffi.NULL), (*grid, 1)

    def record(self, encoder: Any, timestamps: Any = None) -> None:
        compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
        arguments = map((compute._internal,).__add__, self._arguments)
        collections.deque(map(next, map(itertools.starmap, self._functions, zip(arguments))), 0)
        compute.end()


_SET_PIPELINE, _SET_GROUP = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
_DISPATCH = lib.wgpuComputePassEncoderDispatchWorkgroups


class Copies:
    """From buffers to places in others. They too are recorded without Python."""

    def __init__(self, copies: Iterable[tuple[Any, Any, int, int]]) -> None:
        """Each is a source, a destination, the offset in that, and a size."""
        self._copies = list(copies)
        self._arguments = [(a._internal, 0, b._internal, offset, size) for a, b, offset, size in self._copies]

    @staticmethod
    def between(pairs: Iterable[tuple[Any, Any]]) -> "Copies":
        return Copies((a, b, 0, min(a.size, b.size)) for a, b in pairs)

    def record(self, encoder: Any) -> None:
        arguments = map((encoder._internal,).__add__, self._arguments)
        collections.deque(itertools.starmap(lib.wgpuCommandEncoderCopyBufferToBuffer, arguments), 0)


# wgpu's own way to map a buffer makes a callback and wakes a thread each time. This callback only keeps its arguments,
# and runs no bytecode, in which Ctrl-C would be lost. Callers take turns.
_last_mapping = Exception()
_note_mapping = ffi.callback("WGPUBufferMapCallback", _last_mapping.__init__)  # type: ignore[misc]
_ON_MAPPED = ffi.new(
    "WGPUBufferMapCallbackInfo *", {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _note_mapping}
)


class Download:
    """Copies buffers to arrays, after a call's other commands: one submission and one wait."""

    def __init__(self, gpu: Gpu, pairs: Sequence[tuple[Any, Array]]) -> None:
        self._gpu, self._pairs = gpu, pairs
        *self._offsets, self._size = itertools.accumulate((padded(array.nbytes) for _, array in pairs), initial=0)
        self._staging: Any = None

    def submit(self, encoder: Any) -> None:
        if self._staging is None:
            self._staging = self._gpu.allocate(self._size, "MAP_READ|COPY_DST")
            places = zip(self._pairs, self._offsets)
            self._copies = Copies((buffer, self._staging, at, padded(array.nbytes)) for (buffer, array), at in places)
        self._copies.record(encoder)
        self._gpu.device.queue.submit([encoder.finish()])

    def wait(self) -> None:
        staging, self._staging = self._staging, None  # an interruption leaves it mapped, or about to be
        _last_mapping.args = (None,)
        libf.wgpuBufferMapAsync(staging._internal, lib.WGPUMapMode_Read, 0, staging.size, _ON_MAPPED[0])
        self._gpu.device._poll_wait()
        if _last_mapping.args[0] != lib.WGPUMapAsyncStatus_Success:
            raise RuntimeError("the results could not be read from the device, which may have been lost")
        start = libf.wgpuBufferGetConstMappedRange(staging._internal, 0, staging.size)
        mapped = np.frombuffer(ffi.buffer(start, staging.size), np.uint8)
        for (_, array), offset in zip(self._pairs, self._offsets):
            array.reshape(-1).view(np.uint8)[:] = mapped[offset : offset + array.nbytes]
        libf.wgpuBufferUnmap(staging._internal)
        self._staging = staging


def download(gpu: Gpu, buffer: Any, array: Array, encoder: Any = None) -> None:
    reading = Download(gpu, [(buffer, array)])
    reading.submit(encoder or gpu.device.create_command_encoder())
    reading.wait()


def seconds_of_each(gpu: Gpu, dispatches: Sequence[Dispatch]) -> list[float]:
    """Runs them, by the device's own clock."""
    device, seconds = gpu.device, []
    for first in range(0, len(dispatches), _MOST_TIMED):
        some = dispatches[first : first + _MOST_TIMED]
        ticks, encoder = np.zeros((len(some), 2), np.int64), device.create_command_encoder()
        queries = device.create_query_set(type="timestamp", count=ticks.size)
        for at, dispatch in enumerate(some):
            ends = {"beginning_of_pass_write_index": 2 * at, "end_of_pass_write_index": 2 * at + 1}
            Commands([dispatch]).record(encoder, {"query_set": queries, **ends})
        resolved = gpu.allocate(ticks.nbytes, "QUERY_RESOLVE|COPY_SRC")
        encoder.resolve_query_set(queries, 0, ticks.size, resolved, 0)
        download(gpu, resolved, ticks, encoder)
        period = lib.wgpuQueueGetTimestampPeriod(device.queue._internal) * 1e-9
        seconds += ((ticks[:, 1] - ticks[:, 0]).clip(0) * period).tolist()
    return seconds

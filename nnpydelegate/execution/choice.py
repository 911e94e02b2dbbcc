"""The automatic choice: a partition stays with the default backend only if it beats the CPU."""

import ctypes
import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnpydelegate.backend import Cache
from nnpydelegate.base.reasons import Reason, Refusal
from nnpydelegate.execution import timing
from nnpydelegate.execution.cpu import Cpu, safe_for_made_up_data
from nnpydelegate.execution.failure import Failed, blaming
from nnpydelegate.execution.live import LiveGraph
from nnpydelegate.execution.piece import Piece
from nnpydelegate.execution.program import Call
from nnpydelegate.execution.runner import Runner
from nnpydelegate.nnapi import Array, Shape
from nnpydelegate.planning import Plan
from nnpydelegate.tflite.graph import Graph, Node, Tensor, TensorType, outside_inputs
from nnpydelegate.tflite.options import called_subgraphs, is_described

MARGIN = 1.05
# Looks at a race: how many seconds each takes, and the ratio beyond which no more are needed.
_LOOKS = ((0.01, 1.5), (0.1, 1.15), (0.3, 1.0))
_CALLS_PER_LOOK = 500  # enough, however short they are
_LONG_CALL = 0.05  # seconds; such a call averages noise out by itself
# A partition that takes this many seconds, and wins by this much at first sight, is spared the race and its memory.
_LARGE, _CLEAR_WIN = 0.002, 1.3

# What a partition costs beyond its own run, in calls from C to an empty Python function.
# The figures are for cold caches: weights that fill the L2 cache evict Python's own code on every run.
_CALLBACK = 15  # entering Python and checking the tensors, and the `invoke` that the CPU's time includes
_CUT = 25  # one more XNNPACK runtime to start, which also evicts our code
_LOOP_BODY = 300  # the body of a WHILE or an IF is prepared again, and often bound again, on every call


class Times(NamedTuple):
    """Seconds per call."""

    backend: float
    cpu: float

    @property
    def wins(self) -> bool:
        return self.backend * MARGIN < self.cpu


class _Untimed(Exception):
    """The CPU cannot run these nodes by themselves."""


class Trial:
    """Judges the partitions of one subgraph. Times are cached, so a warm wrap neither times nor compiles a loser."""

    def __init__(self, live: LiveGraph) -> None:
        self._live = live
        self._passed: dict[Runner, Cache] = {}

    def covers(self, runner: Runner) -> bool:
        options = runner.piece.options
        return options.automatic and runner.piece.partition.backend is options.backends[0]

    def judge(self, runner: Runner) -> Refusal | None:
        """Leaves a winner compiled."""
        if runner in self._passed:
            return None
        piece = runner.piece
        name = piece.partition.backend.name
        if self._follows_dynamic_node(piece):
            return Refusal(Reason.DYNAMIC_SHAPE, "its shapes depend on the data, so it cannot be timed", name)
        with blaming(piece, Reason.COMPILE_FAILED):
            draft = piece.draft(piece.planned_shapes)
        cost = _CALLBACK
        cost += 0 if len(piece.partition.members) == len(piece.plan.graph.nodes) else _CUT + len(draft.shapes)
        cost += 0 if self._live.is_entry_point else _LOOP_BODY

        def measure() -> Times:
            boundary = cost * _callback_seconds()
            # The CPU's model is dropped after a first look, so that its memory does not add to the compiler's.
            cpu, integer = _on_cpu(piece.cpu, piece.graph, piece.plan)
            if (alone := _best_time(cpu)) < boundary:
                return Times(boundary, alone)  # no backend could win
            del cpu
            program = runner.compile_planned(draft)
            with blaming(piece, Reason.EXECUTION_FAILED):
                backend = program.bind(functools.partial(_sample, integer))
                if alone > _LARGE and (ours := _best_time(backend) + boundary) * _CLEAR_WIN < alone:
                    return Times(ours, alone)
            cpu, _ = _on_cpu(piece.cpu, piece.graph, piece.plan)
            with blaming(piece, Reason.EXECUTION_FAILED):
                return _race(backend, cpu, boundary, piece.cpu)

        try:
            times = _cached(
                draft.context.cache, f"times {cost} {piece.cpu.describe()} {_ops(piece.graph.nodes)}", measure
            )
        except _Untimed as untimed:
            if not any(node.is_custom for node in piece.partition.nodes):  # else the CPU may lack the op altogether
                return Refusal(Reason.SLOWER_THAN_CPU, f"it could not be timed on the CPU: {untimed}", name)
        else:
            if not times.wins:
                return _slower(name, "its partition", times)
        runner.compile_planned(draft)
        self._passed[runner] = draft.context.cache
        return None

    def judge_together(self, runners: Sequence[Runner]) -> dict[Runner, Refusal]:
        """The CPU's idle workers spin, and take cores from a backend's. That only shows when the two take turns."""
        tried = [runner for runner in runners if runner in self._passed]
        if not tried or tried[0].piece.cpu.num_threads == 1:
            return {}
        plan, cpu = tried[0].piece.plan, tried[0].piece.cpu
        rest = [node for node in plan.cpu_nodes() if _runs_alone(node)]
        if not rest:
            return {}

        def measure() -> Times:
            kept = [node for runner in tried for node in runner.piece.graph.nodes]
            whole, integer = _on_cpu(cpu, _cut(plan.graph, [*rest, *kept]), plan)
            others, _ = _on_cpu(cpu, _cut(plan.graph, rest), plan)
            memory = functools.partial(_sample, integer)
            with blaming(tried[0].piece, Reason.EXECUTION_FAILED):
                turns = [others, *(runner.compile_planned().bind(memory) for runner in tried)]
                return _race(lambda: [call() for call in turns], whole, len(tried) * _CUT * _callback_seconds(), cpu)

        key = f"times together {cpu.describe()} {_ops(rest)} {[_ops(runner.piece.graph.nodes) for runner in tried]}"
        try:
            times = _cached(self._passed[tried[0]], key, measure)
        except _Untimed:
            return {}
        except Failed as failed:
            return dict.fromkeys(tried, failed.refusal)
        refusal = _slower(tried[0].piece.partition.backend.name, "taking turns with the CPU, the graph", times)
        return {} if times.backend < times.cpu else dict.fromkeys(tried, refusal)

    def _follows_dynamic_node(self, piece: Piece) -> bool:
        """The runtime also calls some tensors dynamic whose shapes the mapping can work out."""
        varying: set[Tensor | None] = set()
        for node in piece.plan.graph.nodes if self._live.dynamic else ():
            is_dynamic = not self._live.dynamic.isdisjoint(node.outputs) and not piece.plan.lowering.min_level(node)
            if is_dynamic or not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        return not varying.isdisjoint(piece.sources)


def _best_time(call: Call) -> float:
    return min(timing.time_interleaved({"alone": call}, 0, rounds=2)["alone"])


def _race(backend: Call, cpu_call: Call, boundary: float, cpu: Cpu) -> Times:
    """Noise only ever adds time, so the best burst of each side is the estimate."""
    best, sides = Times(np.inf, np.inf), {"backend": backend, "cpu": cpu_call}
    for longest, clear in _LOOKS:
        seconds, rounds = min(longest, _CALLS_PER_LOOK * best.cpu), 1 if _LONG_CALL < best.cpu < np.inf else 3
        samples = timing.time_interleaved(sides, seconds, rounds=rounds, settle=cpu.num_threads > 1)
        best = Times(min(best.backend, min(samples["backend"]) + boundary), min(best.cpu, min(samples["cpu"])))
        if not 1 / clear < best.cpu / (best.backend * MARGIN) < clear:
            break
    return best


def _cached(cache: Cache, key: str, measure: Callable[[], Times]) -> Times:
    if stored := cache.get(key):
        return Times(*json.loads(stored))
    times = measure()
    cache.put(key, json.dumps(times).encode())
    return times


def _slower(backend: str, subject: str, times: Times) -> Refusal:
    ours, cpu = (f"{seconds * 1e6:,.1f} us" for seconds in times)
    message = f"{subject} takes {ours} with {backend} and {cpu} on the CPU; it must win by {MARGIN - 1:.0%}"
    return Refusal(Reason.SLOWER_THAN_CPU, message, backend)


@functools.cache
def _callback_seconds() -> float:
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    return min(timing.time_interleaved({"callback": callback}, 0.002)["callback"])


def _on_cpu(cpu: Cpu, graph: Graph, plan: Plan) -> tuple[Call, int]:
    """A call that runs the graph, and an integer that suits its inputs: 0 is a valid index, and 1 a valid divisor."""
    shapes = {tensor: plan.lowering.shape(tensor) for tensor in graph.inputs}
    safe = safe_for_made_up_data(graph)
    for integer in (0, 1) if safe is graph else (1, 0):
        try:
            model = cpu.load(safe, shapes)
            for tensor, shape in shapes.items():
                model.set(tensor, _sample(integer, tensor, np.dtype(tensor.type.dtype), shape))
            model.invoke()
            return model.invoke, integer
        except (RuntimeError, ValueError) as error:
            reason = str(error)
    raise _Untimed(reason)


def _sample(integer: int, tensor: Tensor, dtype: np.dtype[Any], shape: Shape) -> Array:
    """Aligned as the interpreter's tensors are. Floats lie in [0.25, 1): no denormals, and fit for LOG and DIV."""
    values = np.arange(61) * 37 % 61 / 61
    if dtype.kind == "f":
        values = 0.25 + 0.75 * values
    elif tensor.quantization and dtype.itemsize <= 2:
        values = 1 + 100 * values
    else:
        values = np.full(1, integer)
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    array = np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % 64)
    array.flat[:] = values.astype(dtype)  # repeats them
    return array


def _runs_alone(node: Node) -> bool:
    """Made-up integers could be sizes or indexes that the kernel does not check."""
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor and tensor.data is None]
    holds_values = all(t.quantization or t.type in (TensorType.FLOAT32, TensorType.FLOAT16) for t in tensors)
    return holds_values and is_described(node) and not node.is_custom and not called_subgraphs(node)


def _cut(graph: Graph, chosen: Sequence[Node]) -> Graph:
    nodes = sorted(set(chosen), key=lambda node: node.index)
    read = {tensor for node in nodes for tensor in node.inputs}
    made = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    outputs = tuple(tensor for tensor in made if tensor not in read or tensor in graph.outputs)
    return Graph(graph.tensors, nodes, outside_inputs(nodes), outputs)


def _ops(nodes: Sequence[Node]) -> list[object]:
    """What the CPU's speed depends on, and a lowered model does not show."""
    return [
        (node.op, node.version, [tensor and (tensor.type.name, tensor.shape) for tensor in node.inputs])
        for node in nodes
    ]

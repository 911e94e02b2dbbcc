"""From a model to the text of one LLVM module, and the constants that it reads.

The module exports `run_task(bases, task)`, which makes the calls that a table lists for that task. `bases` points to
the addresses of the constants, the arena, and then each input and output.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnpydelegate.backend import Context
from nnpydelegate.nnapi import Array, Model
from nnpydelegate_backends.jit.artifact import ENTRY, Layout
from nnpydelegate_backends.jit.cpu.codegen.float_mode import denormals_flushed
from nnpydelegate_backends.jit.cpu.codegen.function import Function, module_text
from nnpydelegate_backends.jit.cpu.codegen.pointer import Pointer
from nnpydelegate_backends.jit.cpu.codegen.value import I64, PTR, VOID, Value
from nnpydelegate_backends.jit.cpu.frame import ConstantPool, Frame, Packed, Scratch
from nnpydelegate_backends.jit.cpu.kernels.gather import BAD_INDEX
from nnpydelegate_backends.jit.cpu.kernels.step import Step
from nnpydelegate_backends.jit.cpu.schedule.dependencies import Dependencies
from nnpydelegate_backends.jit.cpu.schedule.memory import ALIGNMENT, aligned, place_rings, place_shared
from nnpydelegate_backends.jit.cpu.schedule.strips import Call, Strips
from nnpydelegate_backends.jit.ir.views import Buffer, View
from nnpydelegate_backends.jit.pipeline import schedule_model
from nnpydelegate_backends.jit.target import Target

CONSTANTS, ARENA, ARGUMENTS = range(3)


class Rendered(NamedTuple):
    text: str
    constants: Array
    layout: Layout
    steps: Sequence[Step]
    plan: Sequence[Strips]


def render(model: Model, target: Target, threads: int, context: Context, profile: bool = False) -> Rendered:
    """With `profile`, the arena's second cache line starts an int64 per step, to which each call adds its cycles."""
    work, plan = schedule_model(model, target, threads, context)
    return _Module(work, plan, target, profile).render()


def _tasks_by_phase(plan: Sequence[Strips]) -> list[list[list[Call]]]:
    """Neighbouring stages that one thread runs need no barrier between them."""
    phases: list[list[list[Call]]] = []
    for strips in plan:
        if phases and len(phases[-1]) == len(strips.tasks) == 1:
            phases[-1][0].extend(strips.tasks[0])
        else:
            phases.append([list(calls) for calls in strips.tasks])
    return phases


def _scratch_bytes(frame: Frame) -> int:
    return sum(aligned(each.nbytes) for each in frame.pointees if isinstance(each, Scratch))


class _Module:
    def __init__(self, work: Dependencies, plan: Sequence[Strips], target: Target, profile: bool) -> None:
        self.work, self.plan, self.target, self.profile = work, plan, target, profile
        self.shared = place_shared(work, plan, ALIGNMENT + aligned(8 * len(work.steps)) * profile)
        self.shared.offsets[BAD_INDEX] = 0
        self.rings = place_rings(plan)
        self.private_size = self.rings.size
        self.constants: dict[Buffer, int] = {}
        self.constants_size = 0
        self.pool = ConstantPool()
        self.kernels: dict[str, str] = {}  # equal steps share their code
        self.driver = Function(target)
        self.bases = Pointer(self.driver.parameter(PTR), np.dtype(np.int64))

    def render(self) -> Rendered:
        rings = {buffer: size for strips in self.plan for buffer, size in strips.rings.items()}
        frames = [Frame(self.target, rings, self.pool) for _ in self.work.steps]
        for step, frame in zip(self.work.steps, frames):
            step.emit(frame)
        phases = _tasks_by_phase(self.plan)
        self._emit_driver(frames, phases)

        definitions = [text.replace("@kernel(", f"@{name}(", 1) for text, name in self.kernels.items()]
        functions = [self.driver, *(frame.code for frame in frames)]
        text = module_text(self.target, functions, [*definitions, self.driver.definition(ENTRY, linkage="")])
        constants = np.zeros(self.constants_size, np.uint8)
        for buffer, offset in self.constants.items():
            constants[offset : offset + buffer.nbytes].view(buffer.dtype)[:] = buffer.data
        buffers = {each.buffer for frame in frames for each in frame.pointees if isinstance(each, View)}
        layout = Layout(
            arena_bytes=self.shared.size + self.private_size * max(map(len, phases)),
            tasks=[len(tasks) for tasks in phases],
            checks_indexes=BAD_INDEX in buffers,
        )
        return Rendered(text, constants, layout, self.work.steps, self.plan)

    def _emit_driver(self, frames: list[Frame], phases: list[list[list[Call]]]) -> None:
        code = self.driver
        tasks = [(thread, calls) for phase in phases for thread, calls in enumerate(phase)]
        ends = np.cumsum([len(calls) for _, calls in tasks])
        task_table = np.array([(end - len(calls), end, thread) for end, (thread, calls) in zip(ends, tasks)], np.int32)
        call_table = np.array([call for _, calls in tasks for call in calls], np.int32)
        self.private_size += max(map(_scratch_bytes, frames))

        task = code.parameter(I64)
        with denormals_flushed(code):
            first, end, thread = self._table_row(task_table, task)
            for position in code.loop(first, end):
                step, *ranges = self._table_row(call_table, position)
                private = self._base(ARENA) + (thread * self.private_size + self.shared.size)
                started = code.call(I64, "llvm.readcyclecounter") if self.profile else None
                for frame in code.switch(step, frames):
                    name = self.kernels.setdefault(frame.code.definition("kernel"), f"kernel{len(self.kernels)}")
                    code.call(VOID, name, *ranges, *self._addresses(frame, private))
                if started:
                    counter = (self._base(ARENA) + ALIGNMENT).as_type(np.int64) + step
                    counter.write(counter.read() + code.call(I64, "llvm.readcyclecounter") - started)

    def _table_row(self, table: Array, row: Value) -> list[Value]:
        start = self._constant(View.constant(table).buffer).as_type(table.dtype) + row * table.shape[1]
        return [(start + column).read().to("i64") for column in range(table.shape[1])]

    def _base(self, which: int) -> Pointer:
        return Pointer(self.driver.emit(PTR, f"load ptr, {(self.bases + which).address}"), np.dtype(np.uint8))

    def _constant(self, buffer: Buffer) -> Pointer:
        if buffer not in self.constants:
            self.constants[buffer] = self.constants_size
            self.constants_size += aligned(buffer.nbytes)
        return self._base(CONSTANTS) + self.constants[buffer]

    def _addresses(self, frame: Frame, private: Pointer) -> list[Value]:
        pointers, scratch = [], self.rings.size
        for pointee in frame.pointees:
            if isinstance(pointee, Scratch):
                pointers.append(private + scratch)
                scratch += aligned(pointee.nbytes)
                continue
            if isinstance(pointee, Packed):
                pointee = self.pool.view(pointee.make())
            buffer = pointee.buffer
            if buffer.data is not None:
                start = self._constant(buffer)
            elif buffer.argument is not None:
                start = self._base(ARGUMENTS + buffer.argument)
            elif buffer in self.rings.offsets:
                start = private + self.rings.offsets[buffer]
            else:
                start = self._base(ARENA) + self.shared.offsets[buffer]
            pointers.append(start + pointee.offset * buffer.dtype.itemsize)
        return [pointer.address for pointer in pointers]

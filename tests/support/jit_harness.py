"""The jit backend under harsher conditions: between guard pages, with tiny caches, and on an emulated Arm CPU."""

import ctypes
import mmap
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

from nnpydelegate_backends.jit import JitBackend
from nnpydelegate_backends.jit.artifact import ENTRY, Program
from nnpydelegate_backends.jit.cpu.driver import render
from nnpydelegate_backends.jit.native.executable import Executable
from nnpydelegate_backends.jit.native.llvm import compile_module, host_targets
from nnpydelegate_backends.jit.target import TARGETS

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

POISON = 0xFF  # NaN as a float: it shows if uninitialised memory reaches a result


def guarded(array, at_end):
    """A copy that touches an inaccessible page at its start or its end."""
    inner = array.nbytes + -array.nbytes % mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for page in (0, mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + page), mmap.PAGESIZE, 0) == 0
    copy = (
        block[mmap.PAGESIZE + (inner - array.nbytes) * at_end :][: array.nbytes].view(array.dtype).reshape(array.shape)
    )
    copy[...] = array
    return copy


class Harness(JitBackend):
    """`l2_bytes` makes small tensors run in strips, and `threads` is not limited to this machine's cores."""

    def __init__(self, target, l2_bytes=None, threads=1):
        super().__init__()
        self.machine = replace(TARGETS[target], l2_bytes=l2_bytes or TARGETS[target].l2_bytes)
        self.threads, self.rendered = threads, []

    def compile(self, model, context):
        self.rendered.append(render(model, self.machine, self.threads, context))
        return self.load(self.rendered[-1], model)


class Guarded(Harness):
    def load(self, rendered, model):
        program = Program(rendered.layout, compile_module(rendered.text, self.machine), rendered.constants)
        executable = Executable(program, model)

        def run(inputs, outputs):
            for at_end in (False, True):
                executable.arena = guarded(np.full_like(executable.arena, POISON), at_end)
                executable.arena[0] = 0
                results = [guarded(np.zeros_like(output), at_end) for output in outputs]
                executable([guarded(each, at_end) for each in inputs], results)
            for output, result in zip(outputs, results):
                output[...] = result

        return run


class Emulated(Harness):
    """A static program that reads all its memory from a file, runs each task, and writes the memory back."""

    def load(self, rendered, model):
        folder = tempfile.TemporaryDirectory()
        operands = (*model.inputs, *model.outputs)
        sizes = [
            len(rendered.constants),
            rendered.layout.arena_bytes,
            *(np.prod(o.shape, dtype=int) * o.dtype.itemsize for o in operands),
        ]
        *starts, total = np.cumsum([0, *(size + -size % 64 for size in sizes)]).tolist()
        path = Path(folder.name)
        (path / "program.o").write_bytes(compile_module(rendered.text, self.machine))
        (path / "start.s").write_text(_start(starts, total, sum(rendered.layout.tasks)))
        subprocess.run(["aarch64-linux-gnu-as", "start.s", "-o", "start.o"], cwd=path, check=True)
        subprocess.run(["aarch64-linux-gnu-ld", "start.o", "program.o", "-o", "program"], cwd=path, check=True)
        cpu = "max" if self.machine.has_dot else "cortex-a53"

        def run(inputs, outputs):
            memory = np.full(total, POISON, np.uint8)
            for start, array in zip(starts, [rendered.constants, np.zeros(1, np.uint8), *inputs]):
                memory[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
            memory.tofile(path / "memory")
            with open(path / "memory", "rb") as source:
                command = ["qemu-aarch64", "-cpu", cpu, "program"]
                result = subprocess.run(command, cwd=folder.name, stdin=source, capture_output=True, check=True).stdout
            if result[starts[1]]:
                raise IndexError("an index is out of range")
            for start, output in zip(starts[2 + len(inputs) :], outputs):
                output[...] = np.frombuffer(result, output.dtype, output.size, start).reshape(output.shape)

        return run


def _start(starts, total, tasks):
    def system_call(number, descriptor):
        return [f"mov x8, {number}", f"mov x0, {descriptor}", "ldr x1, =memory", f"ldr x2, ={total}", "svc 0"]

    calls = [f"ldr x0, =bases; mov x1, {task}; bl {ENTRY}" for task in range(tasks)]
    read, write, leave = system_call(63, 0), system_call(64, 1), system_call(93, 0)
    data = ["bases:", *(f".quad memory + {start}" for start in starts), f".bss; .balign 64; memory: .skip {total}"]
    return "\n".join([".global _start; _start:", *read, *calls, *write, *leave, ".balign 8", *data, ""])


def backend_for(target, **arguments):
    """On this CPU if it can run the target, else under QEMU if that can."""
    if target in [each.name for each in host_targets()]:
        return Guarded(target, **arguments)
    if TARGETS[target].is_x86:
        pytest.skip(f"this CPU cannot run {target}")
    if not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-ld")):
        (pytest.fail if os.environ.get("NNPYDELEGATE_TEST_TOOLS") else pytest.skip)(
            "needs qemu-user and binutils-aarch64-linux-gnu"
        )
    return Emulated(target, **arguments)

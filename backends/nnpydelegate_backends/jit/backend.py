"""The backend's interface. LLVM is loaded only to compile, so that reports stay quick."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from nnpydelegate.backend import Backend, Context, Run
from nnpydelegate.nnapi import Model, Operation
from nnpydelegate_backends.jit.artifact import Program
from nnpydelegate_backends.jit.lower import Steps
from nnpydelegate_backends.jit.native.pages import release_free_memory
from nnpydelegate_backends.jit.target import AVX2, TARGETS, Target

_MOST_HASHED_BYTES = 1024


@cache
def _source_digest() -> str:
    """Any change to the generator must miss the cache, released or not."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _digest(op: Operation) -> bytes | None:
    """Equal for operations that lower alike. None for layers with weights, which are slower to hash than to lower."""
    described: list[object] = [op.type.name]
    for each in (*op.inputs, *op.outputs):
        if each.channel_scales is not None or (each.value is not None and each.value.nbytes > _MOST_HASHED_BYTES):
            return None
        data = None if each.value is None else each.value.tobytes()
        described.append((int(each.type), each.shape, each.scale, each.zero_point, each.omitted, data))
    return hashlib.sha256(repr(described).encode()).digest()


def _generate(model: Model, target: Target, threads: int, context: Context) -> Program:
    from nnpydelegate_backends.jit.cpu.driver import render
    from nnpydelegate_backends.jit.native.llvm import compile_module

    # The steps are dropped at once: they hold copies of the weights.
    text, constants, layout = render(model, target, threads, context)[:3]
    release_free_memory()
    object_code = compile_module(text, target)
    release_free_memory()
    return Program(layout, object_code, constants)


class JitBackend(Backend):
    """`target` names an instruction set, such as "avx2". The default is the best that this CPU has."""

    name = "jit"

    def __init__(self, target: str | None = None) -> None:
        if target is not None and target not in TARGETS:
            raise ValueError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
        self._target_name = target
        self._accepted: set[bytes] = set()
        self.version = f"1+{_source_digest()}" + (f".{target}" if target else "")

    def check(self, op: Operation) -> None:
        # Lowering is the check. What it declines is the same for every target, and at each level of a report's sweep.
        digest = _digest(op)
        if digest not in self._accepted:
            Steps(AVX2, [operand for operand in op.inputs if not operand.is_constant and not operand.omitted]).lower(op)
        if digest:
            self._accepted.add(digest)

    def compile(self, model: Model, context: Context) -> Run:
        from nnpydelegate_backends.jit.native.executable import Executable
        from nnpydelegate_backends.jit.native.team import MOST_THREADS

        target = self.target
        threads = max(1, min(context.num_threads, os.cpu_count() or 1, MOST_THREADS))
        key = f"program-{target.name}-{threads}"
        data = context.cache.get(key)
        if data is None:
            data = _generate(model, target, threads, context).to_bytes()
            context.cache.put(key, data)
        return Executable(Program.from_bytes(data), model)

    def devices(self) -> Sequence[str]:
        return (f"CPU ({self.target.name})",)

    @property
    def target(self) -> Target:
        from nnpydelegate_backends.jit.native.llvm import host_targets

        for target in host_targets():
            if self._target_name in (None, target.name):
                return target
        raise RuntimeError(f"this CPU lacks {self._target_name or 'both AVX2 and NEON'}")

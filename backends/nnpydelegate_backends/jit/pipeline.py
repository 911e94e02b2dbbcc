"""From a model to scheduled kernels: lower, rewrite, select, schedule."""

import os
import sys

from nnpydelegate.backend import Context
from nnpydelegate.nnapi import Model
from nnpydelegate_backends.jit.cpu.schedule.dependencies import Dependencies
from nnpydelegate_backends.jit.cpu.schedule.stages import choose_stages
from nnpydelegate_backends.jit.cpu.schedule.strips import Strips, cut_into_strips
from nnpydelegate_backends.jit.cpu.select import select_kernel
from nnpydelegate_backends.jit.ir.steps import Step
from nnpydelegate_backends.jit.ir.text import describe
from nnpydelegate_backends.jit.lower import Steps
from nnpydelegate_backends.jit.passes.alias import alias_copies
from nnpydelegate_backends.jit.passes.attention import fuse_attention
from nnpydelegate_backends.jit.passes.fold_padding import fold_padding
from nnpydelegate_backends.jit.passes.fuse import fuse_elementwise, fuse_into_kernels
from nnpydelegate_backends.jit.passes.prune import prune
from nnpydelegate_backends.jit.passes.tabulate import tabulate
from nnpydelegate_backends.jit.target import Target


def schedule_model(model: Model, target: Target, threads: int, context: Context) -> tuple[Dependencies, list[Strips]]:
    lowering = Steps(target, model.inputs, context.fixed_point_uint8, context.allow_fp16)
    for position, op in enumerate(fold_padding(model.operations)):
        lowering.lower(op, position)
    steps = _shown("lower", lowering.finish(model.outputs))
    for rewrite in (prune, fuse_elementwise, fuse_attention, tabulate, fuse_into_kernels, alias_copies):
        steps = _shown(rewrite.__name__, rewrite(steps))
    work = Dependencies([select_kernel(step, target) for step in steps])
    return work, [cut_into_strips(work, stage, target) for stage in choose_stages(work, target, threads)]


def _shown(stage: str, steps: list[Step]) -> list[Step]:
    if os.environ.get("NNPYDELEGATE_JIT_DUMP"):
        print(f"# after {stage}", describe(steps), sep="\n", file=sys.stderr)
    return steps

"""From a model to scheduled kernels: lower, rewrite, select, schedule."""

from nnpydelegate.backend import Context
from nnpydelegate.nnapi import Model
from nnpydelegate_backends.jit.cpu.schedule.dependencies import Dependencies
from nnpydelegate_backends.jit.cpu.schedule.stages import choose_stages
from nnpydelegate_backends.jit.cpu.schedule.strips import Strips, cut_into_strips
from nnpydelegate_backends.jit.lower import Steps
from nnpydelegate_backends.jit.passes.alias import alias_copies
from nnpydelegate_backends.jit.passes.fold_padding import fold_padding
from nnpydelegate_backends.jit.passes.fuse import fuse_elementwise, fuse_into_kernels
from nnpydelegate_backends.jit.passes.prune import prune
from nnpydelegate_backends.jit.passes.tabulate import tabulate
from nnpydelegate_backends.jit.target import Target


def schedule_model(model: Model, target: Target, threads: int, context: Context) -> tuple[Dependencies, list[Strips]]:
    lowering = Steps(target, model.inputs, context.fixed_point_uint8)
    for op in fold_padding(model.operations):
        lowering.lower(op)
    steps = lowering.finish(model.outputs)
    for rewrite in (prune, fuse_elementwise, tabulate, fuse_into_kernels, alias_copies):
        steps = rewrite(steps)
    work = Dependencies(steps)
    return work, [cut_into_strips(work, stage, target) for stage in choose_stages(work, target, threads)]

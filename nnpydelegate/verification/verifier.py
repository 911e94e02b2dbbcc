"""`nd.verify`."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnpydelegate.backend import Context
from nnpydelegate.base.errors import UsageError
from nnpydelegate.base.reasons import Reason
from nnpydelegate.planning import Partition, Plan, check_full, plan_model
from nnpydelegate.planning.options import Options
from nnpydelegate.tflite.graph import Node
from nnpydelegate.tflite.reader import ModelSource, read_model
from nnpydelegate.verification.judge import Judge
from nnpydelegate.verification.result import Verification
from nnpydelegate.verification.search import find_faults
from nnpydelegate.verification.trace import Tracer


def verify(
    model: ModelSource,
    inputs: Sequence[ArrayLike] | None = None,
    *,
    seed: int = 0,
    signature: str | None = None,
    progress: Callable[[str, int, int], None] = lambda description, done, total: None,
    **options: Any,
) -> Verification:
    """Check every node that `options` would delegate against the reference kernels.

    `inputs` are arrays in order, for the main subgraph or the named signature; without them, `seed` makes some up.
    The default backend is checked on every node that it claims, however fast or slow it is there.
    """
    if isinstance(inputs, np.ndarray | Mapping | str | bytes) or not isinstance(inputs, Sized | None):
        raise UsageError(f"inputs must be a list of arrays, one per model input, not {type(inputs).__name__}")
    settings = Options.create(**options)
    file = read_model(model)
    settings.check_against(file.subgraphs)
    progress("Running the reference kernels", 0, 1)
    tracer = Tracer(file, seed)
    tracer.trace_model(inputs, signature)

    shapes = {index: {t: value.shape for t, value in trace.items()} for index, trace in tracer.traces.items()}
    plans = plan_model(file.subgraphs, settings, shapes)
    if settings.require_full:
        check_full(plans)
    context = Context(num_threads=settings.num_threads or 1, allow_fp16=settings.allow_fp16)
    plans = [plan for plan in plans if plan.graph.index in tracer.traces]
    judges = [Judge(plan, partition, tracer, context) for plan in plans for partition in plan.partitions]
    total, done = sum(len(judge.nodes) for judge in judges), count()

    def on_node(node: Node) -> None:
        progress(f"Checking node {node.index} ({node.op})", next(done), total)

    failed_checks = [
        (Judge(plan, alone, tracer, context), message)
        for plan in plans
        for alone, message in _failed_checks(plan, settings)
    ]
    faults = [judge.fault(judge.partition.nodes, message) for judge, message in failed_checks]
    faults += [fault for judge in judges for fault in find_faults(judge, on_node)]
    checked = {node for judge in (*judges, *(judge for judge, _ in failed_checks)) for node in judge.nodes}
    return Verification(tuple(faults), len(checked), tuple(tracer.notes))


def _failed_checks(plan: Plan, options: Options) -> Iterator[tuple[Partition, str]]:
    """Each node on which a backend's `check` raised. Planning passes over these, which would hide the fault."""
    for index, refusals in plan.claims.refusals.items():
        node = plan.graph.nodes[index]
        failures = {refusal.backend: refusal.message for refusal in refusals if refusal.code is Reason.COMPILE_FAILED}
        for backend in options.candidates(plan.graph, node):
            if message := failures.pop(backend.name, None):
                yield Partition(backend, options.level_for(backend), (node,), (), node.outputs, (node,)), message

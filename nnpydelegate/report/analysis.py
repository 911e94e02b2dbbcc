"""From plans to a report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnpydelegate.base.reasons import Refusal
from nnpydelegate.planning import Partition, Plan, check_full, plan_model
from nnpydelegate.planning.options import Options
from nnpydelegate.report.collector import collector_paused
from nnpydelegate.report.costs import multiply_adds, size_in_bytes
from nnpydelegate.report.facts import Record
from nnpydelegate.report.report import Report
from nnpydelegate.report.what_if import rank_blockers, sweep_levels
from nnpydelegate.tflite.graph import Node, Tensor
from nnpydelegate.tflite.reader import read_model


def analyze(model: str | os.PathLike[str] | bytes, **options: Any) -> Report:
    """What `wrap` would do with a model, given by path or as bytes. Nothing is compiled or run."""
    validated = Options.create(**options)
    with collector_paused():
        plans = plan_model(read_model(model).subgraphs, validated)
    if validated.require_full:
        check_full(plans)
    name = Path(model).name if isinstance(model, str | os.PathLike) else None
    return Report(Analysis(plans, validated, {}, name))


def build_report(plans: Sequence[Plan], options: Options, fallen: Mapping[Partition, Refusal]) -> Report:
    """`fallen` holds the partitions that fell back to the CPU after planning."""
    return Report(Analysis(tuple(plans), options, fallen))


@dataclass(frozen=True, eq=False)
class Analysis:
    plans: Sequence[Plan]
    options: Options
    fallen: Mapping[Partition, Refusal]
    model_name: str | None = None

    @property
    def target(self) -> Record:
        backends = dict.fromkeys(backend.name for backend in self.options.all_backends)
        return {"model": self.model_name, "backends": list(backends), "feature_level": self.options.feature_level}

    @cached_property
    def nodes(self) -> list[Record]:
        homes = {node: (number, part) for number, (_, part) in enumerate(self._running) for node in part.members}
        fallbacks = {node: cause for part, cause in self.fallen.items() for node in part.members}
        records = []
        for plan in self.plans:
            for node in plan.graph.nodes:
                number, part = homes.get(node, (None, None))
                refusals = [*plan.refusals.get(node.index, ()), *([fallbacks[node]] if node in fallbacks else [])]
                records.append(
                    {
                        "subgraph": plan.graph.index,
                        "index": node.index,
                        "op": node.op,
                        "backend": part.backend.name if part else None,
                        "partition": number,
                        "min_feature_level": plan.lowering.min_level(node),
                        "reasons": [_describe_refusal(refusal) for refusal in refusals],
                        "folded": node.index in plan.claims.folded,
                        "multiply_adds": self._multiply_adds[node],
                        "inputs": [tensor.index if tensor else None for tensor in node.inputs],
                        "outputs": [tensor.index for tensor in node.outputs],
                    }
                )
        return records

    @cached_property
    def partitions(self) -> list[Record]:
        folded = {
            tensor for plan in self.plans for index in plan.claims.folded for tensor in plan.graph.nodes[index].outputs
        }
        records = []
        for number, (plan, part) in enumerate(self._running):
            inputs = [tensor for tensor in part.inputs if tensor not in folded]
            outputs = [tensor for tensor in part.outputs if tensor not in folded]
            records.append(
                {
                    "id": number,
                    "subgraph": plan.graph.index,
                    "backend": part.backend.name,
                    "nodes": [node.index for node in part.members],
                    "inputs": [tensor.index for tensor in inputs],
                    "outputs": [tensor.index for tensor in outputs],
                    "input_bytes": sum(size_in_bytes(tensor, plan.lowering) for tensor in inputs),
                    "output_bytes": sum(size_in_bytes(tensor, plan.lowering) for tensor in outputs),
                }
            )
        return records

    @cached_property
    def subgraphs(self) -> list[Record]:
        return [
            {
                "index": plan.graph.index,
                "name": plan.graph.name,
                "tensors": [_describe_tensor(tensor, plan) for tensor in _tensors_of_nodes(plan)],
            }
            for plan in self.plans
        ]

    @cached_property
    def sweep(self) -> list[Record]:
        return sweep_levels(self.plans, self.options, self._multiply_adds)

    @cached_property
    def blockers(self) -> list[Record]:
        return rank_blockers(self.plans, self.options, self._multiply_adds)

    @cached_property
    def _multiply_adds(self) -> dict[Node, int]:
        return {node: multiply_adds(node, plan.lowering) for plan in self.plans for node in plan.graph.nodes}

    @cached_property
    def _running(self) -> list[tuple[Plan, Partition]]:
        return [(plan, part) for plan in self.plans for part in plan.partitions if part not in self.fallen]


def _describe_refusal(refusal: Refusal) -> Record:
    return {"code": refusal.code.name, "backend": refusal.backend, "message": refusal.message}


def _tensors_of_nodes(plan: Plan) -> list[Tensor]:
    used = {tensor for node in plan.graph.nodes for tensor in (*node.inputs, *node.outputs)}
    return [tensor for tensor in plan.graph.tensors if tensor in used]


def _describe_tensor(tensor: Tensor, plan: Plan) -> Record:
    quantization = None
    if tensor.quantization is not None:
        scales, zero_points = tensor.quantization.scales, tensor.quantization.zero_points
        if len(scales) == len(zero_points) == 1:
            quantization = f"scale {scales[0]:.6g}, zero point {zero_points[0]}"
        else:
            quantization = f"{len(scales)} scales along axis {tensor.quantization.dimension}"
    return {
        "index": tensor.index,
        "name": tensor.name,
        "type": tensor.type.name.lower(),
        "shape": [int(extent) for extent in plan.lowering.shape(tensor)],
        "constant": tensor.data is not None,
        "quantization": quantization,
    }

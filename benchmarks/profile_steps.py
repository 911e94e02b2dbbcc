"""Show where the jit backend spends its time: each step, and its share of the peak. It needs an x86 CPU."""

import argparse
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate_backends.jit import JitBackend
from nnpydelegate_backends.jit.artifact import Program
from nnpydelegate_backends.jit.cpu.driver import Rendered, render
from nnpydelegate_backends.jit.cpu.kernels.convolution import Convolution
from nnpydelegate_backends.jit.cpu.kernels.step import Step
from nnpydelegate_backends.jit.cpu.schedule.memory import ALIGNMENT
from nnpydelegate_backends.jit.ir import expr
from nnpydelegate_backends.jit.native.executable import Executable
from nnpydelegate_backends.jit.native.llvm import compile_module
from peak import peak_rates
from speed import random_input


class Profiled(JitBackend):
    def __init__(self) -> None:
        super().__init__()
        self.partitions: list[tuple[Rendered, np.ndarray]] = []

    def compile(self, model: nd.nnapi.Model, context: nd.Context) -> Executable:
        rendered = render(model, self.target, 1, context, profile=True)
        executable = Executable(
            Program(rendered.layout, compile_module(rendered.text, self.target), rendered.constants), model
        )
        self.partitions.append((rendered, executable.arena[ALIGNMENT:][: 8 * len(rendered.steps)].view(np.int64)))
        return executable


def describe(step: Step) -> str:
    text = f"{type(step).__name__[:9]:9} {'x'.join(map(str, step.out.shape)):15} +{len(expr.nodes(step.value)):<2}"
    if hasattr(step, "x") and hasattr(getattr(step, "rows", None), "size"):
        text += f" {step.rows.size}x{step.columns.size}x{step.x.shape[-1]}/{step.columns.stride}"
    if isinstance(step, Convolution):
        text += f" fold {step.tiling.fold} " + " ".join(f"{each.pixels}x{each.vectors}" for each in step.tiling.blocks)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    backend, peaks = Profiled(), peak_rates()
    interpreter = nd.wrap(Interpreter(parser.parse_args().model), backends=[backend], strict=True)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], random_input(detail, np.random.default_rng(0)))
    seconds, ticks = [], []
    while sum(seconds) < 1:
        began = time.perf_counter()
        interpreter.invoke()
        seconds.append(time.perf_counter() - began)
        ticks.append(np.concatenate([counters for _, counters in backend.partitions]))
    # The counters' total stands for the whole invoke, so time on the CPU is spread over the steps.
    per_step = np.median(np.diff(ticks, axis=0), axis=0)
    times = iter(per_step / per_step.sum() * np.median(seconds))
    for rendered, _ in backend.partitions:
        for strips in rendered.plan:
            for index in range(strips.stage.begin, strips.stage.end):
                step, spent = rendered.steps[index], next(times)
                least = step.multiply_adds / peaks[step.inputs()[0].dtype.kind != "f"]
                mark = "-" if index == strips.stage.begin else " "
                print(f"{mark}{index:3} {spent * 1e6:7.1f} us {least / spent:4.0%} {describe(step)}")
    print(f"total {np.median(seconds) * 1e6:.1f} us; a dash starts a stage")


if __name__ == "__main__":
    main()

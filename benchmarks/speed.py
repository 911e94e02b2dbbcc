"""Time stock and wrapped interpreters on a folder of models, in alternating bursts, and print a Markdown table."""

import argparse
import functools
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.execution.timing import time_interleaved
from nnpydelegate.mapping import Lowering
from nnpydelegate.report.costs import multiply_adds
from nnpydelegate.tflite.reader import read_model
from peak import SPUN, spinner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
DIRECT = "openvino-direct"
PEAKS = ("float32 peak", "8-bit peak")


def random_input(detail: dict[str, Any], random: np.random.Generator) -> np.ndarray:
    dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
    if dtype.kind in "fb":
        return np.asarray(random.uniform(-1, 1, shape) if dtype.kind == "f" else random.random(shape) < 0.25, dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 7)
    return random.integers(low, high, shape, dtype, endpoint=True)


def float_form(path: Path) -> Path:
    return path.with_stem(f"{path.stem.rpartition('_')[0]}_float32")


def sample_inputs(path: Path, interpreter: Interpreter) -> dict[int, np.ndarray]:
    """The real ones that the converter saved beside the model, if it did, and otherwise noise."""
    details, random = interpreter.get_input_details(), np.random.default_rng(0)
    saved = path.with_name(f"{path.stem.rpartition('_')[0]}.npz")
    if not saved.exists():
        return {detail["index"]: random_input(detail, random) for detail in details}
    inputs = {}
    for detail, value in zip(details, np.load(saved).values()):
        if scale := detail["quantization"][0]:
            limits = np.iinfo(detail["dtype"])
            value = np.clip(np.rint(value / scale) + detail["quantization"][1], limits.min, limits.max)
        inputs[detail["index"]] = value.astype(detail["dtype"])
    return inputs


def real_output(interpreter: Interpreter, detail: dict[str, Any]) -> np.ndarray:
    scale, zero_point = detail["quantization"]
    return (interpreter.get_tensor(detail["index"]).astype(np.float64) - zero_point) * (scale or 1)


def start(path: Path, threads: int, contestant: str, **options: Any) -> tuple[Callable[[], object], list[np.ndarray]]:
    """A call that runs the model, and its first outputs."""
    interpreter = Interpreter(str(path), num_threads=threads)
    inputs = sample_inputs(path, interpreter)
    if contestant == DIRECT:
        return start_openvino(path, threads, list(inputs.values()))
    if contestant != "stock":
        nd.wrap(interpreter, backends=None if contestant == "default" else [contestant], **options)
    interpreter.allocate_tensors()
    for index, value in inputs.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return interpreter.invoke, [real_output(interpreter, detail) for detail in interpreter.get_output_details()]


def start_openvino(path: Path, threads: int, inputs: list[np.ndarray]) -> tuple[Callable[[], object], list[np.ndarray]]:
    """OpenVINO reading the file itself."""
    import nnpydelegate_backends.openvino  # noqa: F401, I001 - first, to keep telemetry off
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({port: list(value.shape) for port, value in zip(model.inputs, inputs)})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    outputs = list(request.infer(inputs).values())
    return functools.partial(request.infer, share_outputs=True), outputs


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    actual, expected = (each.astype(np.float64).ravel() for each in (actual, expected))
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def work_of(path: Path) -> dict[str, int]:
    """The model's multiply-adds, by the peak that bounds them. A product of float data and 8-bit weights is 8-bit."""
    graph = read_model(path).subgraphs[0]
    lowering, work = Lowering(graph), dict.fromkeys(PEAKS, 0)
    for node in graph.nodes:
        work[PEAKS[any(tensor and tensor.quantization for tensor in node.inputs[:2])]] += (
            multiply_adds(node, lowering) or 0
        )
    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only the models whose names start so")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="of timing, per model and contestant")
    parser.add_argument("--also", nargs="*", default=[], help=f"backends to time beside the default, or {DIRECT}")
    parser.add_argument("--peak", action="store_true", help="show the share of this CPU's peak")
    parser.add_argument("--allow-fp16", action="store_true")
    arguments = parser.parse_args()
    contestants, threads = ["default", *arguments.also], arguments.threads
    peaks = {name: spinner(bool(quantized)) for quantized, name in enumerate(PEAKS) if arguments.peak}
    rated = [name for name in ("stock", *contestants) if name in ("stock", "default", DIRECT)]

    columns = ["Model", "Stock, ms", *contestants, "Distance"]
    columns += [f"Of peak: {', '.join(rated)}"] * bool(peaks)
    print("|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    ratios: dict[str, list[float]] = {name: [] for name in contestants}
    for path in sorted(arguments.folder.glob("*.tflite")):
        if arguments.names and not path.name.startswith(tuple(arguments.names)):
            continue
        started = {}
        for name in ("stock", *contestants):
            try:
                started[name] = start(path, threads, name, allow_fp16=arguments.allow_fp16)
            except RuntimeError:
                if name != DIRECT:
                    raise
        calls = {name: call for name, (call, _) in started.items()}
        samples = time_interleaved(calls | peaks, arguments.seconds * len(calls | peaks), settle=threads > 1)
        cells = [path.stem, f"{statistics.median(samples['stock']) * 1e3:.3g}"]
        for name in contestants:
            if name in samples:
                ratios[name].append(statistics.median(a / b for a, b in zip(samples["stock"], samples[name])))
            cells.append(f"{ratios[name][-1]:.2f}x" if name in samples else "cannot read it")
        cells.append(f"{max(map(distance, started['default'][1], started['stock'][1])):.0e}".replace("0e+00", "0"))
        if path != float_form(path) and float_form(path).exists():
            truth = start(float_form(path), threads, "stock")[1]
            ours, stock = (max(map(distance, started[name][1], truth)) for name in ("default", "stock"))
            cells[-1] = f"{ours:.3f} from float32; stock {stock:.3f}"
        if peaks:
            least = sum(count / SPUN * np.array(samples[name]) for name, count in work_of(path).items()) / threads
            cells.append(", ".join(f"{np.median(least / samples[name]):.0%}" for name in rated if name in samples))
        print("|", " | ".join(cells), "|", flush=True)
    means = [f"**{statistics.geometric_mean(each):.2f}x**" if each else "" for each in ratios.values()]
    print("|", " | ".join(["Geometric mean", "", *means, "", *[""] * bool(peaks)]), "|")


if __name__ == "__main__":
    main()

"""What a service sees, against stock: a busy Python thread, changing batch sizes, and compiling in the background."""

import argparse
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.execution.timing import time_interleaved


def allocated(path: Path) -> Any:
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    return interpreter


def run(interpreter: Any, value: np.ndarray) -> np.ndarray:
    given = interpreter.get_input_details()[0]
    if tuple(given["shape"]) != value.shape:
        interpreter.resize_tensor_input(given["index"], value.shape)
        interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], value)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def input_for(interpreter: Any, batch: int = 1) -> np.ndarray:
    detail = interpreter.get_input_details()[0]
    values = np.random.default_rng(batch).random((batch, *detail["shape"][1:]))
    return (values if detail["dtype"] == np.float32 else 255 * values).astype(detail["dtype"])


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float)))


def is_delegated(interpreter: Any) -> bool:
    return bool(nd.get_report(interpreter).partitions)


def busy_thread(folder: Path, cache: str, rest: float) -> None:
    path = folder / "resnet8_cifar10_float32.tflite"
    for backends in (None, ["jit"]):
        stock, wrapped = allocated(path), nd.wrap(allocated(path), backends=backends, exclude=["ADD"], cache_dir=cache)
        for interpreter in (stock, wrapped):
            run(interpreter, input_for(stock))
        stop = threading.Event()

        def spin(stop: threading.Event = stop) -> None:
            while not stop.is_set():
                pass

        threading.Thread(target=spin).start()
        try:
            samples = time_interleaved({"stock": stock.invoke, "wrapped": wrapped.invoke}, 2)
        finally:
            stop.set()
        ratio = statistics.mean(samples["wrapped"]) / statistics.mean(samples["stock"])
        partitions = len(nd.get_report(wrapped).partitions)
        print(f"backends={backends}: {partitions} partitions take {ratio:.2f} times stock's time")


def batch_sizes(folder: Path, cache: str, rest: float) -> None:
    path = folder / "resnet8_cifar10_float32.tflite"
    stock, wrapped = allocated(path), nd.wrap(allocated(path), cache_dir=cache)
    values = [input_for(stock, batch) for batch in random.Random(0).sample(range(1, 41), 40)]
    for title, pause in (("first pass", 0), (f"after {rest:g} s of rest", rest)):
        time.sleep(pause)
        seconds, worst = {stock: 0.0, wrapped: 0.0}, 0.0
        for value in values:
            outputs = []
            for interpreter in seconds:
                start = time.perf_counter()
                outputs.append(run(interpreter, value))
                seconds[interpreter] += time.perf_counter() - start
            worst = max(worst, distance(*outputs))
        print(f"{title}: {seconds[wrapped] / seconds[stock]:.2f} times stock's time; outputs differ by {worst:.1e}")
    delegated = sum(run(wrapped, value) is not None and is_delegated(wrapped) for value in values)
    print(f"{delegated} of {len(values)} batch sizes are delegated")


def background(folder: Path, cache: str, rest: float) -> None:
    path = folder / "mobilenet_v2_uint8.tflite"
    stock, wrapped = allocated(path), allocated(path)
    value = input_for(stock)
    expected, start = run(stock, value), time.perf_counter()
    nd.wrap(wrapped, background=True, cache_dir=cache)
    print(f"wrap returned in {time.perf_counter() - start:.2f} s")
    worst = 0.0
    while time.perf_counter() < start + rest:
        worst = max(worst, distance(run(wrapped, value), expected))
    samples = time_interleaved({"stock": stock.invoke, "wrapped": wrapped.invoke}, 2)
    speed = statistics.median(samples["stock"]) / statistics.median(samples["wrapped"])
    print(f"after {rest:g} s of calls: {speed:.2f}x, delegated: {is_delegated(wrapped)}; outputs differ by {worst:.1e}")


def main() -> None:
    cases = {case.__name__: case for case in (busy_thread, batch_sizes, background)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds resnet8_cifar10_float32 and mobilenet_v2_uint8")
    parser.add_argument("case", choices=cases)
    parser.add_argument("--rest", type=float, default=20, help="seconds that background compiles are given")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        cases[arguments.case](arguments.folder, cache, arguments.rest)


if __name__ == "__main__":
    main()

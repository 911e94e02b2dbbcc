"""Wrap a model from a read-only compiled file in a process that cannot import llvmlite, and time it against stock."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from speed import random_input


def start(model: str, file: str) -> None:
    sys.modules["llvmlite"] = None
    stock, wrapped = Interpreter(model), Interpreter(model)
    began = time.perf_counter()
    nd.wrap(wrapped, compiled=file, strict=True)
    seconds = time.perf_counter() - began

    stock.allocate_tensors()
    times: dict[Interpreter, list[float]] = {stock: [], wrapped: []}
    for detail in stock.get_input_details():
        value = random_input(detail, np.random.default_rng(0))
        for interpreter in times:
            interpreter.set_tensor(detail["index"], value)
    for _ in range(10):
        for interpreter, samples in times.items():
            for _ in range(10):
                began = time.perf_counter()
                interpreter.invoke()
                samples.append(time.perf_counter() - began)
    speed = statistics.median(times[stock]) / statistics.median(times[wrapped])
    print(f"wrap {seconds:.3f} s, {speed:.2f}x stock")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--file", help="a compiled file to start from, once, in this process")
    arguments = parser.parse_args()
    if arguments.file:
        return start(arguments.model, arguments.file)
    with tempfile.TemporaryDirectory() as folder:
        file = nd.compile(arguments.model, Path(folder, "model.ndc"), num_threads=1, cache_dir=folder)
        file.chmod(0o444)
        for _ in range(3):
            subprocess.run([sys.executable, __file__, arguments.model, "--file", file], check=True)


if __name__ == "__main__":
    main()

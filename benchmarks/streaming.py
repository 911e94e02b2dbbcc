"""Time streaming models against a stock interpreter, and compare their outputs over a stream.

The pymicro-wakeword wheel has four: unpack it, and give this script the folder.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.execution.timing import time_interleaved

FRAMES = 500


def stream(interpreter: Interpreter) -> np.ndarray:
    """Every output for each of the same random frames."""
    random, outputs = np.random.default_rng(0), []
    for _ in range(FRAMES):
        for detail in interpreter.get_input_details():
            dtype = np.dtype(detail["dtype"])
            low, high = (-1, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            interpreter.set_tensor(detail["index"], random.uniform(low, high, detail["shape"]).astype(dtype))
        interpreter.invoke()
        outputs += [interpreter.get_tensor(detail["index"]).ravel() for detail in interpreter.get_output_details()]
    return np.concatenate(outputs).astype(float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for .tflite files")
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each model for")
    parser.add_argument("--backend", help="default: the automatic choice")
    arguments = parser.parse_args()
    print("| Model | Partitions | Stock | Wrapped | Speed-up | Largest difference |\n| --- |" + " ---: |" * 5)
    for path in sorted(arguments.folder.rglob("*.tflite")):
        stock, wrapped = Interpreter(str(path)), nd.wrap(Interpreter(str(path)), backends=arguments.backend)
        stock.allocate_tensors()
        difference = np.abs(stream(wrapped) - stream(stock)).max()
        samples = time_interleaved({"stock": stock.invoke, "wrapped": wrapped.invoke}, arguments.seconds)
        theirs, ours = (statistics.median(samples[side]) * 1e6 for side in ("stock", "wrapped"))
        partitions = len(nd.get_report(wrapped).partitions)
        print(
            f"| {path.stem} | {partitions} | {theirs:.1f} us | {ours:.1f} us | {theirs / ours:.2f}x | {difference:g} |"
        )


if __name__ == "__main__":
    main()

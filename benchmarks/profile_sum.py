"""Check that a profile's steps add up to the time of a call, which is measured again here."""

import argparse
import statistics
from pathlib import Path

import nnpydelegate as nd
from nnpydelegate.execution.timing import time_interleaved
from nnpydelegate.tflite.entry import find_entry, seeded_values
from nnpydelegate.tflite.interpreter import Call, stock_interpreter
from nnpydelegate.tflite.reader import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2.0)
    arguments = parser.parse_args()
    print(f"{'model':40} {'call, us':>10} {'all steps':>10} {'without remainders':>19} {'timers took off':>16}")
    for path in arguments.models:
        model, data = load_model(path)
        entry = find_entry(model)
        interpreter = nd.wrap(stock_interpreter(data, arguments.threads), backends=["jit"])
        calls = {"call": Call(interpreter, entry, seeded_values(entry.graph.inputs, seed=0)).invoke}
        before = time_interleaved(calls, arguments.seconds / 4)["call"]
        profile = nd.profile(interpreter, seconds=arguments.seconds)
        steps = profile.steps
        call = statistics.median(before + time_interleaved(calls, arguments.seconds / 4)["call"])
        total = sum(step["seconds"] for step in steps)
        timed = sum(step["seconds"] for step in steps if not step["remainder"])
        shares = f"{total / call:10.1%} {timed / call:19.1%} {profile.overhead_seconds / call:16.1%}"
        print(f"{path.stem:40} {call * 1e6:10.1f} {shares}")


if __name__ == "__main__":
    main()

"""Time the prefill and decode of language models against stock, and measure how far each is from its float32 form."""

import argparse
import functools
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.execution.timing import time_interleaved
from speed import distance, float_form
from weight_memory import apart

CHECKED_PROMPTS, CHECKED_TOKENS = 6, 6


class LanguageModel:
    """A model from Google's converter, after a prefill. Its tokens are made up."""

    def __init__(self, interpreter: Interpreter, share_state: bool = False) -> None:
        self._runners = {key.partition("_")[0]: key for key in interpreter.get_signature_list()}
        ports = interpreter.get_signature_runner(self._runners["prefill"]).get_input_details()
        self._interpreter, self._state = interpreter, nd.share_state(interpreter) if share_state else None
        _, _, self._length, self._cached = ports["mask"]["shape"]
        self._cache = {name: np.zeros(port["shape"], port["dtype"]) for name, port in ports.items() if "cache" in name}
        self._prefill(0)

    def _prefill(self, seed: int) -> None:
        self._tokens = np.random.default_rng(seed).integers(200, 5000, self._length + CHECKED_TOKENS, np.int32)
        self._run("prefill", 0, self._length)

    def _run(self, signature: str, start: int, count: int) -> dict[str, np.ndarray]:
        positions = np.arange(start, start + count, dtype=np.int32)
        mask = np.where(np.arange(self._cached) <= positions[:, None], 0, -np.inf).astype(np.float32)
        inputs = {"tokens": self._tokens[None, positions], "input_pos": positions, "mask": mask[None, None]}
        if self._state:
            return self._state.run(self._runners[signature], **inputs)
        outputs = self._interpreter.get_signature_runner(self._runners[signature])(**inputs, **self._cache)
        self._cache = {name: outputs[name] for name in self._cache}
        return outputs

    def logits(self) -> np.ndarray:
        """After several prompts, since one token's error is mostly chance."""
        logits = []
        for seed in range(CHECKED_PROMPTS):
            self._prefill(seed)
            logits += [self._run("decode", self._length + at, 1)["logits"] for at in range(CHECKED_TOKENS)]
        return np.stack(logits)

    def calls(self) -> dict[str, Callable[[], object]]:
        """Each repeats a signature's last run. A signature runner would add a copy of the cache, in and out."""
        self._run("decode", self._length, 1)
        native = self._interpreter._interpreter
        return {
            name: functools.partial(native.Invoke, native.GetSubgraphIndexFromSignature(key))
            for name, key in self._runners.items()
        }


def _start_up(path: Path, cache: str | None) -> tuple[float, float]:
    interpreter, began = Interpreter(str(path)), time.perf_counter()
    if cache:
        nd.wrap(interpreter, cache_dir=cache)
    seconds = time.perf_counter() - began
    LanguageModel(interpreter).calls()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def print_start_up(paths: list[Path]) -> None:
    """Each in a new process, which wraps and then runs both signatures."""
    print("| Model | Cold, s | From the cache, s | Peak MiB: stock, cold, from the cache |\n|" + " --- |" * 4)
    for path in paths:
        with tempfile.TemporaryDirectory() as cache:
            times, peaks = zip(*(apart(_start_up, path, each) for each in (None, cache, cache)))
        print(f"| {path.stem} | {times[1]:.1f} | {times[2]:.1f} | {', '.join(f'{each:.0f}' for each in peaks)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=6, help="of timing, per model and signature")
    parser.add_argument("--accuracy", action="store_true", help="also measure the distance from the float32 form")
    parser.add_argument("--start-up", action="store_true", help="measure the wrap's time and the peak memory instead")
    arguments = parser.parse_args()
    if arguments.start_up:
        return print_start_up(arguments.models)
    columns = ["Model", "Signature", "Stock, ms", "Wrapped", "With `share_state`", "Its ms", "Distance: stock, wrapped"]
    print("|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    truth = functools.cache(lambda path: LanguageModel(Interpreter(str(path))).logits())
    for path in arguments.models:
        load = functools.partial(Interpreter, str(path), num_threads=arguments.threads)
        models = {
            "stock": LanguageModel(load()),
            "wrapped": LanguageModel(nd.wrap(load())),
            "shared": LanguageModel(nd.wrap(load()), share_state=True),
        }
        errors = ", ".join(
            f"{distance(models[name].logits(), truth(float_form(path))):.3g}"
            for name in ("stock", "shared")
            if arguments.accuracy
        )
        calls = {name: model.calls() for name, model in models.items()}
        for signature in calls["stock"]:
            chosen = {name: each[signature] for name, each in calls.items()}
            samples = time_interleaved(chosen, arguments.seconds, rounds=5, settle=arguments.threads > 1)
            stock, wrapped, shared = samples.values()
            ratios = [f"{statistics.median(np.divide(stock, each)):.2f}x" for each in (wrapped, shared)]
            stock_ms, shared_ms = (f"{statistics.median(each) * 1e3:.3g}" for each in (stock, shared))
            print("|", " | ".join([path.stem, signature, stock_ms, *ratios, shared_ms, errors]), "|", flush=True)


if __name__ == "__main__":
    main()

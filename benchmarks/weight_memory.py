"""Measure the memory that large weights add: at four batch sizes, in a second process, and for a 2 GiB table.

Private memory is what no other process maps. It counts mapped files too, until a second process shares them.
"""

import argparse
import gc
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder

WIDTH, LAYERS, BATCHES = 4096, 8, (1, 2, 4, 8)
TABLE_WIDTH = 1024


def memory() -> np.ndarray:
    """MiB: private, anonymous, and the peak of all that is resident."""
    gc.collect()
    text = Path("/proc/self/smaps_rollup").read_text() + Path("/proc/self/status").read_text()
    kib = {name: int(number) for name, number in re.findall(r"(\w+):\s+(\d+) kB", text)}
    return np.array([kib["Private_Clean"] + kib["Private_Dirty"], kib["Anonymous"], kib["VmHWM"]]) / 1024


def report(title: str, before: np.ndarray) -> None:
    print("{}: {:.0f} MiB private, {:.0f} anonymous, {:.0f} more at the peak".format(title, *memory() - before))


def write_layers(path: Path) -> None:
    b, random = ModelBuilder(), np.random.default_rng(0)
    x = b.input([1, WIDTH], "int8", 0.05)
    for _ in range(LAYERS):
        weights = b.constant(random.integers(-127, 128, (WIDTH, WIDTH), np.int8), 0.0002)
        x = b.op("FULLY_CONNECTED", [x, weights, b.constant(np.zeros(WIDTH, np.int32), 0.00001)], x.shape, scale=0.05)
    path.write_bytes(b.build(x))


def write_table(path: Path, rows: int) -> None:
    b, table = ModelBuilder(), np.zeros((rows, TABLE_WIDTH), np.float32)
    table[:, 0] = np.arange(rows)
    found = b.op("GATHER", [b.constant(table), b.input([1], "int32")], [1, TABLE_WIDTH])
    path.write_bytes(b.build(b.op("ADD", [found, found], found.shape)))


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_layers(model: Path, is_first: bool) -> None:
    interpreter = Interpreter(model_content=model.read_bytes())
    before = memory()
    nd.wrap(interpreter, backends="jit", cache_dir=model.parent, strict=True, require_full=True)
    for batch in BATCHES:
        interpreter.resize_tensor_input(0, [batch, WIDTH])
        interpreter.allocate_tensors()
        interpreter.invoke()
    report(f"{LAYERS * WIDTH**2 / 2**20:.0f} MiB of weights, {'first' if is_first else 'second'} process", before)
    if is_first:
        apart(run_layers, model, False)


def run_table(model: Path, rows: int) -> None:
    interpreter = Interpreter(str(model))
    before = memory()
    nd.wrap(interpreter, backends="jit", cache_dir=model.parent, strict=True, require_full=True)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.int32([rows - 1]))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0, 0] == 2 * (rows - 1)
    report(f"a table of {rows * TABLE_WIDTH * 4 / 2**20:.0f} MiB (a copy would be anonymous)", before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table-mib", type=int, default=2048)
    rows = parser.parse_args().table_mib * 2**20 // (TABLE_WIDTH * 4)
    with tempfile.TemporaryDirectory() as folder:
        layers, table = Path(folder, "layers.tflite"), Path(folder, "table.tflite")
        apart(write_layers, layers)
        apart(run_layers, layers, True)
        apart(write_table, table, rows)
        apart(run_table, table, rows)


if __name__ == "__main__":
    main()

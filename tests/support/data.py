"""The real models and Android's vectors, which live outside the project."""

import os
from pathlib import Path

import pytest

VARIABLE = "NNPYDELEGATE_TEST_DATA"
ROOT = Path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None
EXHAUSTIVE = bool(os.environ.get("NNPYDELEGATE_TEST_SLOW"))


def data_path(relative):
    """Skips the test when no data folder is named. Once one is, a missing file is a failure."""
    if ROOT is None:
        pytest.skip(f"set {VARIABLE} to the folder that holds models/, cts/ and spec/")
    path = ROOT / relative
    if not path.exists():
        pytest.fail(f"{VARIABLE} is set, but {path} is missing")
    return path


def model_path(name):
    return data_path(f"models/{name}.tflite")


# Without data, one placeholder keeps parametrized tests visible as skipped.
MODEL_NAMES = (sorted(path.stem for path in ROOT.glob("models/*.tflite")) if ROOT else []) or ["any_model"]


def in_turn(name, choices, count):
    """A model's share of some choices. The models take turns, so that between them they cover all."""
    first = MODEL_NAMES.index(name)
    return (
        [choices[(first + at * len(choices) // count) % len(choices)] for at in range(count)]
        if not EXHAUSTIVE
        else choices
    )

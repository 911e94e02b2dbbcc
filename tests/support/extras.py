"""The backends that are optional installs."""

import importlib.util
import os

import pytest

from nnpydelegate.backend.registry import create_backend

VARIABLE = "NNPYDELEGATE_TEST_EXTRAS"
EXTRAS = ("onnxruntime", "openvino")


def extra_backend(name, **options):
    """Skips the test when the extra is not installed, unless the environment says that it must be."""
    if not all(map(importlib.util.find_spec, ("onnx", name))):
        if os.environ.get(VARIABLE) == "1":
            pytest.fail(f"{VARIABLE} is set, but the {name} extra is not installed")
        pytest.skip(f"needs the {name} extra")
    return create_backend(name, **options)

"""A backend that knows only the documented interface works however it is named, alone and among others."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.cli import main
from support.runtime import allocated, run, run_reference_kernels, seeded_inputs

EXAMPLE = Path(__file__).parents[2] / "examples" / "tiny_backend"

SOURCE = """
import numpy as np
import nnpydelegate as nd

class Mine(nd.Backend):
    name = "mine"
    feature_level = 29
    functions = {"MINIMUM": np.minimum, "MAXIMUM": np.maximum}
    runs = []

    def check(self, op):
        if op.type.name not in self.functions or op.inputs[0].dtype != np.float32:
            raise nd.Unsupported("only float extremes")

    def compile(self, model, context):
        def run(inputs, outputs):
            values = dict(zip(model.inputs, inputs))
            for op in model.operations:
                self.runs.append(op.type.name)
                arguments = [values[x] if x.value is None else x.value for x in op.inputs]
                values[op.outputs[0]] = self.functions[op.type.name](*arguments)
            for operand, array in zip(model.outputs, outputs):
                array[...] = values[operand]
        return run

class Wrong(Mine):
    name = "wrong"
    functions = {"MINIMUM": np.maximum, "MAXIMUM": np.maximum}
"""


@pytest.fixture(params=["instance", "registered name", "entry point"])
def mine(request, install):
    """What to list in `backends`, and the operations that it has run."""
    install("my_plugin", SOURCE, **({"mine": "my_plugin:Mine"} if request.param == "entry point" else {}))
    backend_class = importlib.import_module("my_plugin").Mine
    if request.param == "registered name":
        nd.register_backend("mine", backend_class)
    return backend_class() if request.param == "instance" else "mine", backend_class.runs


def owners_after_a_correct_run(**options):
    b = nd.testing.ModelBuilder(seed=1)
    x = b.input((2, 3))
    x = b.op("MINIMUM", [x, np.array([0.5], np.float32)], (2, 3))
    x = b.op("TANH", [x], (2, 3))
    model = b.build([b.op("MAXIMUM", [x, b.input((3,))], (2, 3))])
    interpreter = nd.wrap(allocated(model), strict=True, **options)
    inputs = seeded_inputs(interpreter)
    np.testing.assert_allclose(run(interpreter, inputs)[0], run_reference_kernels(model, inputs)[0], atol=1e-6)
    return [node["backend"] for node in nd.get_report(interpreter).nodes]


def test_alone(mine):
    backend, runs = mine
    assert owners_after_a_correct_run(backends=[backend]) == ["mine", None, "mine"]
    assert runs == ["MINIMUM", "MAXIMUM"]


def test_between_partitions_of_another_backend(mine):
    backend, runs = mine
    assert owners_after_a_correct_run(backends=[backend, "reference"]) == ["mine", "reference", "mine"]
    assert runs == ["MINIMUM", "MAXIMUM"]


@pytest.mark.parametrize("node", ["MAXIMUM", 2])
def test_pinned_ahead_of_a_preferred_backend(mine, node):
    backend, runs = mine
    owners = owners_after_a_correct_run(backends=["reference", backend], pin={node: backend})
    assert owners == ["reference", "reference", "mine"]
    assert runs == ["MAXIMUM"]


def test_the_command_passes_a_right_backend_and_fails_maximum_for_minimum(install, capsys):
    install("my_plugin", SOURCE, mine="my_plugin:Mine", wrong="my_plugin:Wrong")
    assert main(["conformance", "--backend", "mine", "--op", "MINIMUM,MAXIMUM,ADD"]) == 0
    capsys.readouterr()
    assert main(["conformance", "--backend", "wrong", "--op", "MINIMUM", "--op", "maximum"]) == 1
    shown = capsys.readouterr().out
    assert "FAILED MINIMUM" in shown and "FAILED MAXIMUM" not in shown


def test_the_example_is_short_and_conforms(install):
    files = [*EXAMPLE.glob("*.py"), EXAMPLE / "pyproject.toml"]
    assert sum(len(file.read_text().splitlines()) for file in files) < 60
    (target,) = re.findall(r'^tiny = "(.*)"', (EXAMPLE / "pyproject.toml").read_text(), re.MULTILINE)
    install("tiny_backend", (EXAMPLE / "tiny_backend.py").read_text(), tiny=target)
    assert main(["conformance", "--backend", "tiny", "--op", "ADD,SUB,MUL,MAXIMUM,MINIMUM"]) == 0
    assert owners_after_a_correct_run(backends=["tiny"]) == ["tiny", None, "tiny"]


@pytest.mark.parametrize(
    ("ops", "types"), [(["ADD"], None), ([], None), ([np.add], None), ([nd.nnapi.Op.ADD], [np.float32])]
)
def test_a_kernel_that_could_never_be_chosen_is_refused(ops, types):
    class Table(nd.KernelBackend):
        name = "table"

    with pytest.raises(nd.UsageError, match="as in"):
        Table.kernel(*ops, types=types)

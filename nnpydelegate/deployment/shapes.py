"""The input shapes that a compiled file is prepared for."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from nnpydelegate.base.errors import UsageError
from nnpydelegate.tflite.entry import Entry

GivenShapes = Mapping[str, Sequence[int]] | Sequence[int]  # by input name, or the shape of the only input
TensorShapes = dict[int, list[int]]  # by tensor index, for every input


def check_shapes(entry: Entry, given: Iterable[GivenShapes]) -> list[TensorShapes]:
    """An input that is not named keeps its stored shape."""
    inputs = dict(zip(entry.input_names, entry.graph.inputs))
    checked = []
    for each in [given] if isinstance(given, Mapping) else given:
        if not isinstance(each, Mapping) and len(inputs) != 1:
            raise UsageError(f"shapes must name their inputs, since the model takes {entry.describe_inputs()}")
        shapes = {tensor.index: list(tensor.shape) for tensor in inputs.values()}
        for name, shape in each.items() if isinstance(each, Mapping) else zip(inputs, [each]):
            if name not in inputs:
                raise UsageError(f"shapes: no input {name!r}; the model takes {entry.describe_inputs()}")
            if not isinstance(shape, Iterable) or not all(
                isinstance(n, Integral) and 0 < int(n) < 2**31 for n in shape
            ):
                raise UsageError(f"shapes is a list of shapes, such as [(4, 224, 224, 3)]; {shape!r} is not a shape")
            shapes[inputs[name].index] = [int(extent) for extent in shape]
        checked.append(shapes)
    return checked


def resize(interpreter: Any, shapes: TensorShapes) -> None:
    for index, shape in shapes.items():
        interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()

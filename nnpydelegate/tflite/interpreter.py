"""Driving LiteRT's interpreter through its public interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from nnpydelegate.base.errors import Error, ModelError, UsageError
from nnpydelegate.tflite.entry import Entry


@contextmanager
def runtime_errors(name: object) -> Iterator[None]:
    """The runtime reports a model that it cannot run with built-in exceptions. This makes them ModelError."""
    try:
        yield
    except Error:
        raise
    except (RuntimeError, ValueError, MemoryError) as error:
        raise ModelError(f"{name}: the runtime cannot run it: {str(error).strip() or 'out of memory'}") from error


def stock_interpreter(model: bytes, num_threads: int | None = None) -> Any:
    return Interpreter(model_content=model, num_threads=num_threads or 1)


def run_once(model: bytes, inputs: Sequence[NDArray[Any]], reference: bool = True) -> list[NDArray[Any]]:
    """Run a model on the runtime's plainest kernels, or else on its default ones."""
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    _set_inputs(interpreter, inputs)
    interpreter.invoke()
    return _get_outputs(interpreter)


class Call:
    """An interpreter that is allocated for these inputs, ready to be invoked again and again."""

    def __init__(self, interpreter: Any, entry: Entry, inputs: Sequence[NDArray[Any]]) -> None:
        self._interpreter, self._entry = interpreter, entry
        self.invoke: Callable[[], Any] = interpreter.invoke
        if entry.signature is None:
            _set_inputs(interpreter, inputs)
        elif "self" in entry.input_names:
            raise UsageError("the runtime cannot call a signature that has an input named 'self'")
        else:
            self.invoke = partial(
                interpreter.get_signature_runner(entry.signature), **dict(zip(entry.input_names, inputs))
            )

    def run(self) -> list[NDArray[Any]]:
        """Invoke, and return the outputs in the graph's order."""
        named = self.invoke()
        if self._entry.signature is None:
            return _get_outputs(self._interpreter)
        return [named[name] for name in self._entry.output_names]


def _set_inputs(interpreter: Any, inputs: Sequence[NDArray[Any]]) -> None:
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs):
        if value.size:
            interpreter.set_tensor(detail["index"], value)


def _get_outputs(interpreter: Any) -> list[NDArray[Any]]:
    """`get_tensor` refuses an empty tensor."""
    return [
        np.empty(detail["shape"], detail["dtype"]) if 0 in detail["shape"] else interpreter.get_tensor(detail["index"])
        for detail in interpreter.get_output_details()
    ]

"""Standing between the user and the runtime's methods: to refuse what would go wrong, or to do what is missing.

The checks are put into the runtime's own classes. So an interpreter keeps its class, a subclass's methods come first,
and a function that was handed out before the wrap is checked too. An interpreter without a record passes through.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from nnpydelegate.attaching.record import Record, find_record, record_among
from nnpydelegate.base.errors import UsageError
from nnpydelegate.runtime import host
from nnpydelegate.runtime.kept_variables import KeptVariables, variables_away

_CONSTANT = "tensor {} is a constant, which the backends have compiled in: unwrap, change it, and wrap again"

Method = Callable[..., Any]


def open_record(interpreter: host.Interpreter) -> Record:
    if record := find_record(interpreter):
        return record
    native_class: type = type(interpreter._interpreter)
    _install(host.runtime_of(interpreter), native_class)
    record = interpreter.__dict__["_nnpydelegate"] = Record(interpreter._interpreter)
    return record


def cancel_first_use(interpreter: host.Interpreter) -> None:
    host.runtime_of(interpreter)  # it refuses what is no interpreter
    if record := find_record(interpreter):
        record.first_use = None


def begin_use(interpreter: host.Interpreter) -> None:
    host.runtime_of(interpreter)
    if (record := find_record(interpreter)) and (action := record.first_use):
        record.first_use = None
        action(interpreter)


def run(record: Record | None, interpreter: host.Interpreter, subgraph: int, call: Method) -> Any:
    """Every way of running a subgraph goes through this. A small model pays for each line."""
    if record is None:
        return call(interpreter)
    for kept in _away(record):
        if kept.subgraph.index != subgraph:
            kept.bring_home()
    if record.recall and record.recall.wanted:
        record.recall.keep_wanted(interpreter)
    if recall := record.recall:
        recall.is_running = True
    try:
        result = call(interpreter)
    finally:
        if recall:
            recall.note_run(subgraph)
    if record.after_run:
        record.after_run(interpreter, subgraph)
    return result


@functools.cache
def _install(runtime: ModuleType, native_class: type) -> None:
    for owner, name, check in (
        (runtime.Interpreter, "allocate_tensors", _allocate),
        (runtime.Interpreter, "get_signature_runner", _get_signature_runner),
        (runtime.Interpreter, "resize_tensor_input", _resize),
        (runtime.Interpreter, "invoke", _invoke),
        (runtime.SignatureRunner, "__call__", _call_signature),
    ):
        setattr(owner, name, functools.wraps(getattr(owner, name))(check(getattr(owner, name))))
    for name, native_check in (
        ("SetTensor", _set_tensor),
        ("GetTensor", _get_tensor),
        ("tensor", _view),
        ("ResizeInputTensor", _resize_input),
        ("ResetVariableTensors", _with_variables_home),
        ("ModifyGraphWithDelegate", _with_variables_home),
        ("OutputIndices", _output_indexes),
    ):
        setattr(native_class, name, _checked(getattr(native_class, name), native_check))


def _allocate(method: Method) -> Method:
    def allocate_tensors(self: host.Interpreter) -> Any:
        if (record := find_record(self)) and record.first_use:
            begin_use(self)
        return method(self)

    return allocate_tensors


def _get_signature_runner(method: Method) -> Method:
    def get_signature_runner(self: host.Interpreter, *rest: Any, **named: Any) -> Any:
        if (record := find_record(self)) and record.shared is not None:  # a runner would resize it to what it is given
            raise UsageError("the interpreter has shared state: call its signatures with that object's `run`")
        begin_use(self)
        return method(self, *rest, **named)

    return get_signature_runner


def _resize(method: Method) -> Method:
    def resize_tensor_input(self: host.Interpreter, input_index: int, *rest: Any, **named: Any) -> Any:
        if (record := find_record(self)) and record.shared and input_index in record.shared:
            raise UsageError(f"tensor {input_index} is shared state, whose size is fixed")
        return method(self, input_index, *rest, **named)

    return resize_tensor_input


def _invoke(method: Method) -> Method:
    def invoke(self: host.Interpreter) -> Any:
        if (record := find_record(self)) and record.shared:
            with record.undoing(self):
                return run(record, self, 0, method)
        return run(record, self, 0, method)

    return invoke


def _call_signature(method: Method) -> Method:
    def call(self: Any, /, **inputs: Any) -> Any:
        owner = self._interpreter
        return run(find_record(owner), owner, self._subgraph_index, lambda _: method(self, **inputs))

    return call


def _checked(method: Method, check: Method) -> Method:
    """A traceback that held the native object would count as a view, so a check reaches it only by its record."""

    def checked(*arguments: Any, **named: Any) -> Any:
        try:
            record = record_among(weakref.getweakrefs(arguments[0]))
            if record is None or named:
                return method(*arguments, **named)
            arguments = arguments[2 if check is _view else 1 :]  # a view's base comes next: that object again
            return check(record, method, *arguments)
        finally:
            del arguments

    return checked


def _away(record: Record) -> Iterable[KeptVariables]:
    return variables_away(record.session.subgraphs) if record.session else ()


def _bring_home(record: Record, subgraph: int, index: int) -> None:
    """State that a device has, before the program reads or writes this tensor."""
    if record.bring_home:
        record.bring_home(subgraph, index)
    for kept in _away(record):
        if kept.subgraph.index == subgraph and index not in kept.passing:
            kept.bring_home()


def _resize_input(record: Record, method: Method, index: int, shape: Any, strict: bool, subgraph: int = 0) -> Any:
    for kept in _away(record):
        if kept.subgraph.index == subgraph and not (
            index in kept.passing and np.array_equal(kept.subgraph.shape(index), shape)
        ):
            kept.bring_home()
    return method(record(), index, shape, strict, subgraph)


def _with_variables_home(record: Record, method: Method, *arguments: Any) -> Any:
    for kept in _away(record):
        kept.bring_home()
    return method(record(), *arguments)


def _set_tensor(record: Record, method: Method, index: int, value: Any, subgraph: int = 0) -> None:
    number = _number(index)
    if not subgraph and number in record.constants:
        raise UsageError(_CONSTANT.format(index))
    _bring_home(record, subgraph, number)
    if record.recall:
        record.recall.note_write(subgraph, number)
    method(record(), index, value, subgraph)


def _get_tensor(record: Record, method: Method, index: int, subgraph: int = 0) -> Any:
    number = _number(index)
    _bring_home(record, subgraph, number)
    if record.recall and record.recall.is_lost(subgraph, number):
        return record.recall.value(subgraph, number)
    return method(record(), index, subgraph)


def _view(record: Record, method: Method, index: int, subgraph: int = 0) -> Any:
    number = _number(index)
    _bring_home(record, subgraph, number)
    if record.recall:
        if record.recall.is_lost(subgraph, number):
            return record.recall.value(subgraph, number)
        record.recall.note_write(subgraph, number)
    array = method(record(), record(), index, subgraph)
    if not subgraph and number in record.constants:
        array.flags.writeable = False
    return array


def _output_indexes(record: Record, method: Method) -> Any:
    indexes = method(record())
    return indexes[: len(indexes) - len(record.kept)]


def _number(index: Any) -> Any:
    """What is no index is left for the runtime to refuse."""
    return index.__index__() if hasattr(index, "__index__") else None

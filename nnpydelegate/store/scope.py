"""What a key in the cache or in a compiled file stands for: all that a backend's `compile` can see."""

import functools
import inspect
from argparse import Namespace
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnpydelegate.backend import Backend, Context
from nnpydelegate.nnapi import Model, OperandType
from nnpydelegate.store.digests import Digests

_SERVICES = ("cache", "weights", "turn")
_PLAIN = (str, bytes, bytearray, int, float, range, Enum, PurePath, np.ndarray, np.generic, np.dtype)


class Scope:
    def __init__(self, model: Model, backend: Backend, level: int, context: Context, digests: Digests) -> None:
        settings = {field.name: getattr(context, field.name) for field in fields(context)}
        settings["fixed_point_uint8"] &= has_uint8(model)
        settings = {name: value for name, value in settings.items() if name not in _SERVICES}
        self.backend_name = backend.name
        self._contents = (model, backend.name, backend.version, _options(backend), level, settings)
        self._digests = digests
        self._digest: str | None = None

    def name(self, *key: object) -> str:
        """Hashing the weights waits until a backend asks for a key."""
        if self._digest is None:  # before Python 3.12 `cached_property` takes a lock, which a fork could inherit held
            self._digest = self._digests.of(self._contents, is_constant=True)
        return self._digests.of((self._digest, key))


def has_uint8(model: Model) -> bool:
    return any(
        operand.type is OperandType.TENSOR_QUANT8_ASYMM or (operand.model and has_uint8(operand.model))
        for operation in model.operations
        for operand in (*operation.inputs, *operation.outputs)
    )


def _options(backend: Backend) -> object:
    """The values that its constructor was given, and the strings and numbers that it now keeps under their names."""
    positional, named = getattr(backend, "_created_with", ((), {}))  # a subclass may have its own `__new__`
    kept = {name: getattr(backend, name, None) for name in inspect.signature(type(backend).__init__).parameters}
    return (
        _as_data({**dict(enumerate(positional)), **dict(sorted(named.items()))}),
        {name: value for name, value in kept.items() if isinstance(value, str | int | float | np.generic)},
    )


def _as_data(value: Any) -> object:
    """A logger or a handle to a device has no value that lasts from run to run, so only its class counts."""
    if value is None or isinstance(value, _PLAIN):
        return value
    if isinstance(value, Backend):
        return value.name, value.version, _options(value)
    if isinstance(value, Mapping):
        return [(_as_data(key), _as_data(each)) for key, each in value.items()]
    if isinstance(value, tuple | list):
        return [_as_data(each) for each in value]
    if isinstance(value, Set):
        return {Digests().of(_as_data(each)) for each in value}
    if isinstance(value, SimpleNamespace | Namespace):
        return _as_data(vars(value))
    if isinstance(value, functools.partial):
        return _as_data((value.func, value.args, value.keywords))
    if inspect.isfunction(value):  # a name does not tell lambdas or closures apart: left as they are, they always miss
        return value if "<" in value.__qualname__ else (value.__module__, value.__qualname__)
    named = value if isinstance(value, type) or inspect.isroutine(value) or isinstance(value, np.ufunc) else type(value)
    settings = fields(value) if is_dataclass(value) and not isinstance(value, type) else ()
    return named.__name__, [_as_data(getattr(value, each.name, None)) for each in settings if each.compare]

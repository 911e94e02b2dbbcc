"""What a key in the cache or in a compiled file stands for: all that a backend's `compile` can see."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from enum import Enum
from pathlib import PurePath

from nnpydelegate.backend import Backend, Context
from nnpydelegate.nnapi import Model, OperandType
from nnpydelegate.store.digests import Digests

_SERVICES = ("cache", "weights", "turn")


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
    """The plain values that its constructor was given, and the strings and numbers it now keeps under their names."""
    positional, named = getattr(backend, "_created_with", ((), {}))  # a subclass may have its own `__new__`
    given = {**dict(enumerate(positional)), **dict(sorted(named.items()))}
    kept = {name: getattr(backend, name, None) for name in inspect.signature(type(backend).__init__).parameters}
    return (
        {name: value for name, value in given.items() if _is_plain(value)},
        {name: value for name, value in kept.items() if isinstance(value, str | int | float)},
    )


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list | set | frozenset | Mapping):
        return all(map(_is_plain, value.items() if isinstance(value, Mapping) else value))
    return value is None or isinstance(value, str | bytes | int | float | Enum | PurePath)

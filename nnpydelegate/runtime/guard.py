"""Refusing what the runtime would let a user do to an interpreter that we have changed, with a wrong result."""

import functools
from collections.abc import Callable
from typing import Any

from nnpydelegate.base.errors import UsageError
from nnpydelegate.runtime import host

_CONSTANT = "tensor {} is a constant, which the backends have compiled in: unwrap, change it, and wrap again"


def guard(
    interpreter: host.Interpreter, *, constants: frozenset[int] | None = None, shared: frozenset[int] | None = None
) -> None:
    """Protect these tensors of the main subgraph. None leaves a set as it is, and `shared` can be empty.

    The checks live in a subclass, because methods set on the object would keep it alive until a collection.
    """
    kept = vars(interpreter)
    if constants is not None:
        kept["_nnpydelegate_constants"] = constants
    if shared is not None:
        kept["_nnpydelegate_shared"] = shared
    own_class = getattr(type(interpreter), "_nnpydelegate_base", type(interpreter))
    is_needed = kept.get("_nnpydelegate_constants") or "_nnpydelegate_shared" in kept
    interpreter.__class__ = _guarded(own_class) if is_needed else own_class


@functools.cache
def _guarded(base: Any) -> Any:
    class GuardedInterpreter(base):  # type: ignore[misc]
        _nnpydelegate_base = base
        _nnpydelegate_constants: frozenset[int] = frozenset()
        _nnpydelegate_shared: frozenset[int] | None = None

        def set_tensor(self, tensor_index: int, *rest: Any, **named: Any) -> Any:
            if tensor_index.__index__() in self._nnpydelegate_constants:
                raise UsageError(_CONSTANT.format(tensor_index))
            return base.set_tensor(self, tensor_index, *rest, **named)

        def tensor(self, tensor_index: int, *rest: Any, **named: Any) -> Callable[[], Any]:
            view: Callable[[], Any] = base.tensor(self, tensor_index, *rest, **named)
            if tensor_index.__index__() not in self._nnpydelegate_constants:
                return view

            def read_only_view() -> Any:
                array = view()
                array.flags.writeable = not self._nnpydelegate_constants
                return array

            return read_only_view

        def resize_tensor_input(self, input_index: int, *rest: Any, **named: Any) -> Any:
            if input_index.__index__() in (self._nnpydelegate_shared or ()):
                raise UsageError(f"tensor {input_index} is shared state, whose size is fixed")
            return base.resize_tensor_input(self, input_index, *rest, **named)

        def get_signature_runner(self, *rest: Any, **named: Any) -> Any:
            if self._nnpydelegate_shared is not None:  # a runner would resize it to whatever it is given
                raise UsageError("the interpreter has shared state: call its signatures with that object's `run`")
            return base.get_signature_runner(self, *rest, **named)

    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(GuardedInterpreter, name, getattr(base, name))
    return GuardedInterpreter

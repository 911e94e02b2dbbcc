"""Finds backends by name: those registered in this process, and those that installed packages declare."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint, entry_points

from nnpydelegate.backend.interface import Backend
from nnpydelegate.base.errors import UsageError
from nnpydelegate.nnapi.levels import LEVELS, not_a_level

ENTRY_POINT_GROUP = "nnpydelegate.backends"

Factory = Callable[..., Backend]

_registered: dict[str, Factory] = {}


class BackendUnavailable(UsageError):
    """The name is known, but its backend cannot be loaded or started on this machine."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"backend {name!r} is unavailable: {reason}")
        self.reason = reason


def register_backend(name: str, factory: Factory) -> None:
    """Make `name` stand for `factory(**options)`. The factory is usually a `Backend` subclass."""
    if not isinstance(name, str) or not name:
        raise UsageError(f"a backend's name must be a non-empty string, not {name!r}")
    if not callable(factory):
        raise UsageError(f"backend {name!r} needs a Backend subclass or a function that returns one, not {factory!r}")
    if name in list_backends():
        raise UsageError(f"duplicate backend name: {name!r} is already registered")
    _registered[name] = factory


def list_backends() -> list[str]:
    """The names of all backends, usable here or not. This imports none of them."""
    return sorted({*_registered, *entry_points(group=ENTRY_POINT_GROUP).names})


def create_backend(name: str, /, **options: object) -> Backend:
    """A new instance, which goes by `name` in reports and pins."""
    factory = _registered.get(name) or _load(name)
    _check_options(name, factory, options)
    try:
        backend = factory(**options)
    except (Exception, SystemExit) as error:
        raise BackendUnavailable(name, _explain(error)) from error
    if not isinstance(backend, Backend):
        raise BackendUnavailable(name, f"its factory returned {backend!r}, which is not a Backend")
    if backend.feature_level not in LEVELS:
        raise BackendUnavailable(name, not_a_level(backend.feature_level))
    if getattr(backend, "name", None) != name:
        try:
            backend.name = name
        except AttributeError as error:
            raise BackendUnavailable(name, f"its `name` is read-only, and is not {name!r}") from error
    return backend


def _check_options(name: str, factory: Factory, options: dict[str, object]) -> None:
    try:
        signature = _signature(factory)
    except ValueError:  # a native function has none, and checks its arguments itself
        return
    try:
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise UsageError(f"backend {name!r}: {error} (its options: {known})") from None


def _signature(factory: Factory) -> inspect.Signature:
    """`Backend.__new__` takes anything, so a subclass's options are those of its `__init__`."""
    if getattr(factory, "__new__", None) is not Backend.__new__:
        return inspect.signature(factory)
    initializer = inspect.getattr_static(factory, "__init__")
    return inspect.Signature() if initializer is object.__init__ else inspect.signature(partial(initializer, None))


def _load(name: str) -> Factory:
    entry_point = _find_entry_point(name)
    try:
        factory: Factory = entry_point.load()
    except (Exception, SystemExit) as error:  # a plug-in's import may run anything
        raise BackendUnavailable(name, _explain(error)) from error
    if not callable(factory):
        raise BackendUnavailable(name, f"{entry_point.value} is neither a class nor a function")
    return factory


def _find_entry_point(name: str) -> EntryPoint:
    by_target = {entry.value: entry for entry in entry_points(group=ENTRY_POINT_GROUP, name=name)}
    if not by_target:
        raise UsageError(f"unknown backend {name!r}; the known ones are {', '.join(list_backends())}")
    if len(by_target) > 1:
        targets = " and ".join(sorted(by_target))
        raise BackendUnavailable(name, f"duplicate name, declared for both {targets}; uninstall one of them")
    return next(iter(by_target.values()))


def _explain(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{error}; install the package that provides {error.name.partition('.')[0]}"
    if isinstance(error, ImportError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}"

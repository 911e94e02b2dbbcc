"""Python functions that the runtime can call without any exception, Ctrl-C included, passing for success."""

import ctypes
import functools
import itertools
import sys
import traceback
from collections.abc import Callable, Generator
from types import FrameType

from nnpydelegate.runtime import abi

Recover = Callable[[BaseException], int]
Statuses = Generator[int, None, None]


class Callback:
    """A C function that runs `action`, ignores its own arguments and returns a status. It lives as long as this object.

    If `action` raises, `recover` gives the status, and the exception is raised in the code that called the runtime.
    """

    def __init__(self, action: Callable[[], object], recover: Recover) -> None:
        server = _serve(action, recover)
        next(server)
        # The collector may close the generator just before another object's `__del__` runs the interpreter.
        statuses = itertools.chain(server, iter(functools.partial(_serve_once, action), None))
        self._function = ctypes.CFUNCTYPE(ctypes.c_int)(statuses.__next__)
        self.address = abi.address_of_function(self._function)


# A signal that came during native code is raised on entry to Python, before a function reaches its `try`. So these
# are generators, which wait inside their `try`. Each call from C takes one status from them.
def _serve(action: Callable[[], object], recover: Recover) -> Statuses:
    """Survives a second signal, or a failure to recover."""
    status = abi.OK
    while True:
        try:
            yield from _recovering(action, recover, status)
        except GeneratorExit:
            return
        except BaseException:
            status = abi.ERROR


def _recovering(action: Callable[[], object], recover: Recover, status: int) -> Statuses:
    while True:
        try:
            yield from _acting(action, status)
        except GeneratorExit:
            raise
        except BaseException as error:
            _raise_later(_detached(error), caller=sys._getframe(2))
            status = recover(error)


def _acting(action: Callable[[], object], earlier_status: int) -> Statuses:
    yield earlier_status
    while True:
        action()
        yield abi.OK


def _serve_once(action: Callable[[], object]) -> int:
    try:
        action()
    except BaseException:
        return abi.ERROR
    return abi.OK


def _detached(error: BaseException) -> BaseException:
    """Drop the generator's frame, which `assertRaises` would close, and the locals, which may view freed memory."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    for link in filter(None, (error, error.__cause__)):
        traceback.clear_frames(link.__traceback__)
    return error


def _raise_later(error: BaseException, caller: FrameType) -> None:
    """The runtime turns every failure into a RuntimeError. An exception from a profile function replaces that one."""
    if sys.getprofile() is not None and isinstance(error, Exception):
        return  # not worth stopping the user's profiler: the RuntimeError has the same text

    pending = [error]  # emptied, or the traceback would hold the error and keep the caller's objects alive

    def raise_in_caller(frame: FrameType, event: str, argument: object) -> None:
        if frame is caller:
            sys.setprofile(None)
            raise pending.pop()

    sys.setprofile(raise_in_caller)

"""Keeps a native library safe when the process forks or ends: call it inside `with native_code:`.

A thread that comes back from native code while Python shuts down aborts the process, and a fork in the middle of a
native call leaves the child with locks that nobody will release. So both wait until no other thread is inside.
"""

import atexit
import contextlib
import ctypes
import os
import threading
import time
import weakref
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.001
LONGEST_WIND_DOWN = 1.0  # seconds; a thread that stays busy for longer belongs to some other library


class _Gate:
    """Any number of threads may be inside at once. Once a thread has shut it, only that thread gets in."""

    def __init__(self) -> None:
        self._door = threading.RLock()
        self._inside: list[int] = []

    def __enter__(self) -> None:
        thread = threading.get_ident()
        if thread in self._inside:  # whoever holds the door is waiting for this thread to finish
            self._inside.append(thread)
        else:
            with self._door:
                self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def shut(self) -> None:
        self._door.acquire()
        while set(self._inside) - {threading.get_ident()}:
            time.sleep(POLL_SECONDS)

    def reopen(self) -> None:
        self._door.release()


native_code = _Gate()
_thread_owners: weakref.WeakSet[object] = weakref.WeakSet()


def owning_threads(native: T) -> T:
    """Note an object that joins its threads when it is destroyed. A child has none, so it must never destroy it."""
    _thread_owners.add(native)
    return native


def _before_fork() -> None:
    """After a call, a library's workers look for more work for a while, and take its locks as they do."""
    native_code.shut()
    deadline, quiet_looks = time.monotonic() + LONGEST_WIND_DOWN, 0
    while _thread_owners and quiet_looks < 2 and time.monotonic() < deadline:  # one may wake another during a look
        quiet_looks = 0 if _has_busy_native_thread() else quiet_looks + 1
        time.sleep(POLL_SECONDS)


def _has_busy_native_thread() -> bool:
    pythons = {str(thread.native_id) for thread in threading.enumerate()} | {str(threading.get_native_id())}
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # it has just ended
            if task.name not in pythons and (task / "stat").read_bytes().rpartition(b") ")[2].startswith((b"R", b"D")):
                return True
    return False


def _after_fork_in_child() -> None:
    for native in _thread_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))  # unlike a list, this outlasts Python's shutdown
    native_code.reopen()


# The last to register runs first, so the core's own background compiles end before this shuts them out.
atexit.register(native_code.shut)
os.register_at_fork(before=_before_fork, after_in_parent=native_code.reopen, after_in_child=_after_fork_in_child)

"""Giving compiles a moment to end before a fork.

A child inherits every lock that another thread held: in a library, or on a module that was being imported.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

_LONGEST_WAIT = 2.0  # seconds; the compile may itself be waiting for the thread that forks
_POLL = 0.005

# Threads, by ident. A list changes atomically, and needs no lock of its own.
_compiling: list[int] = []
_forking: list[int] = []


@contextlib.contextmanager
def forks_delayed() -> Iterator[None]:
    me = threading.get_ident()
    while me not in _compiling and _forking and me not in _forking:
        time.sleep(_POLL)
    try:
        _compiling.append(me)
        yield
    finally:
        with contextlib.suppress(ValueError):
            _compiling.remove(me)


def _before_fork() -> None:
    me, deadline = threading.get_ident(), time.monotonic() + _LONGEST_WAIT
    _forking.append(me)
    # A compile that forks, to start a helper of its own, waits for nobody.
    while _compiling and me not in _compiling and time.monotonic() < deadline:
        time.sleep(_POLL)


def _in_parent() -> None:
    with contextlib.suppress(ValueError):
        _forking.remove(threading.get_ident())


def _in_child() -> None:
    _forking.clear()
    _compiling[:] = [thread for thread in _compiling if thread == threading.get_ident()]


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

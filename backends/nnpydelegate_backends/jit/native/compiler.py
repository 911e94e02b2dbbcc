"""Compiling modules on every core, while the caller goes on generating the next ones.

LLVM runs in worker processes, which keeps its lock, its memory and its crashes out of the application. Workers are
kept for a while for the next compile, and leave by themselves.
"""

import atexit
import contextlib
import fcntl
import hashlib
import importlib.util
import logging
import os
import select
import socket
import sys
import weakref
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from nnpydelegate_backends.jit.native import llvm_worker
from nnpydelegate_backends.jit.native.forking import no_fork
from nnpydelegate_backends.jit.native.host import usable_cores
from nnpydelegate_backends.jit.target import Target

_TEXT_PER_WORKER = 100_000  # characters that take about as long to compile as a worker takes to start
_MOST_RECENT_OBJECTS = 512
_ATTEMPTS = 3

_log = logging.getLogger("nnpydelegate.jit")


@dataclass
class _Order:
    digest: bytes
    request: llvm_worker.Request
    attempts: int = 0


@dataclass(eq=False)
class _Worker:
    connection: socket.socket
    is_ready: bool = False
    order: _Order | None = None


_recent: dict[bytes, bytes] = {}  # objects: partitions and shapes have many kernels in common
_idle: list[_Worker] = []
_connections: weakref.WeakSet[socket.socket] = weakref.WeakSet()


@atexit.register
def dismiss_idle_workers() -> None:
    with contextlib.suppress(IndexError):
        while True:
            _idle.pop().connection.close()


def _leave_workers_to_the_parent() -> None:
    for connection in list(_connections):
        connection.close()
    _idle.clear()


os.register_at_fork(after_in_child=_leave_workers_to_the_parent)


class ModuleCompiler:
    """One compile. Use it in a `with` statement."""

    def __init__(self) -> None:
        self._objects: dict[bytes, bytes] = {}
        self._ordered: set[bytes] = set()
        self._waiting: deque[_Order] = deque()
        self._workers: list[_Worker] = []
        self._most_workers = usable_cores() if _can_start_python() else 0

    def __enter__(self) -> "ModuleCompiler":
        if self._most_workers:
            self._hire()  # it starts while the model is lowered
        return self

    def __exit__(self, error: object, *_: object) -> None:
        for worker in self._workers:
            if error:  # it may be in the middle of a message
                worker.connection.close()
            else:
                _idle.insert(len(_idle) if worker.is_ready else 0, worker)

    def submit(self, text: str, target: Target) -> bytes:
        """The key of the module's object code in `finish`. Equal modules have one key, and are compiled once."""
        request = (text, target.architecture, target.cpu, ",".join(f"+{name}" for name in target.features))
        digest = hashlib.sha256("\0".join(request).encode()).digest()
        if digest not in self._ordered:
            self._ordered.add(digest)
            if recent := _recent.get(digest):
                self._objects[digest] = recent
            else:
                self._waiting.append(_Order(digest, request))
        self.advance()
        return digest

    def finish(self) -> dict[bytes, bytes]:
        self._waiting = deque(sorted(self._waiting, key=lambda order: -len(order.request[0])))  # to end together
        while len(self._objects) < len(self._ordered):
            self._dispatch()
            if self._workers:
                self._collect(milliseconds=None)
            elif self._waiting:
                order = self._waiting.popleft()
                with no_fork:
                    self._objects[order.digest] = llvm_worker.compile_module(*order.request)
        _recent.update(self._objects)
        for digest in list(_recent)[:-_MOST_RECENT_OBJECTS]:
            _recent.pop(digest, None)
        return self._objects

    def advance(self) -> None:
        """Keep the workers busy. This never waits for them."""
        self._collect(milliseconds=0)
        self._dispatch()

    def _dispatch(self) -> None:
        backlog = sum(len(order.request[0]) for order in self._waiting)
        wanted = len(self._waiting) if _idle else -(-backlog // _TEXT_PER_WORKER)
        if len(self._workers) < min(wanted, self._most_workers):
            self._hire()
        for worker in self._workers:
            if self._waiting and worker.is_ready and not worker.order:
                worker.order = self._waiting.popleft()
                with contextlib.suppress(ConnectionError):  # `_collect` finds that it has gone
                    llvm_worker.send(worker.connection, worker.order.request)

    def _hire(self) -> None:
        with contextlib.suppress(IndexError):  # other threads take from it too
            while (worker := _idle.pop()).is_ready and _readable([worker], 0):
                worker.connection.close()  # it has left
            self._workers.append(worker)
            return
        folder = _folder_of_llvmlite()
        try:
            self._workers.append(_start_worker(folder))
        except OSError as error:
            _log.info("no compiler process can be started: %s", error)
            self._most_workers = len(self._workers)

    def _collect(self, milliseconds: int | None) -> None:
        for worker in _readable(self._workers, milliseconds):
            try:
                answer = llvm_worker.receive(worker.connection)
            except ConnectionError:
                self._lose(worker)
                continue
            if isinstance(answer, str):
                raise RuntimeError(f"LLVM refused the generated code: {answer}")
            if worker.order:
                self._objects[worker.order.digest] = answer
            worker.is_ready, worker.order = True, None

    def _lose(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.connection.close()
        if not worker.is_ready:
            _log.info("a compiler process ended as it started")
            self._most_workers = len(self._workers)
        elif order := worker.order:
            order.attempts += 1
            if order.attempts == _ATTEMPTS:
                raise RuntimeError("the compiler's process died; it may have run out of memory")
            self._waiting.appendleft(order)


def _readable(workers: list[_Worker], milliseconds: int | None) -> list[_Worker]:
    poll = select.poll()
    for worker in workers:
        poll.register(worker.connection, select.POLLIN)
    ready = dict(poll.poll(milliseconds))
    return [worker for worker in workers if worker.connection.fileno() in ready]


def _can_start_python() -> bool:
    """In a frozen or embedding application, `sys.executable` is the application. LLVM then runs in this process."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.startswith("python")


def _folder_of_llvmlite() -> str:
    spec = importlib.util.find_spec("llvmlite")
    if not spec or not spec.origin:
        raise ImportError("compiling needs the package llvmlite, which cannot be imported")
    return str(Path(spec.origin).absolute().parents[1])


def _private_connection(end: socket.socket) -> socket.socket:
    """If the application has closed a standard stream, what it prints there must not reach a worker."""
    with end:
        connection = socket.socket(fileno=fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3))
    connection.settimeout(None)  # whatever default the application has set
    _connections.add(connection)
    return connection


def _start_worker(llvmlite_folder: str) -> _Worker:
    """Not with `subprocess`, which would hang on a pipe if another thread forked meanwhile."""
    ours, theirs = map(_private_connection, socket.socketpair())
    streams: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
    streams += [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_WRONLY, 0) for descriptor in (1, 2)]
    command = [sys.executable, "-ISB", llvm_worker.__file__, llvmlite_folder]
    with theirs:  # in a process group of its own, where Ctrl-C does not reach it
        process = os.posix_spawn(sys.executable, command, os.environ, file_actions=streams, setpgroup=0)
    with contextlib.suppress(ChildProcessError):  # the application may have waited for it
        os.waitpid(process, 0)
    return _Worker(ours)

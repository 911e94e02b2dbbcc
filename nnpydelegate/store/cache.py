"""The compile cache on disk. Whatever goes wrong with it is a miss, never an error."""

import contextlib
import functools
import importlib.metadata
import itertools
import logging
import os
import platform
import threading
import weakref
from collections.abc import Iterator

from nnpydelegate.store.digests import DIGEST_SIZE, checksum
from nnpydelegate.store.folder import ENTRY, CacheFolder
from nnpydelegate.store.scope import Scope
from nnpydelegate.store.weights import files_in_use

_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part")

_log = logging.getLogger("nnpydelegate.cache")

_turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_turns.clear)  # those who hold them are not in the child


class DiskCache:
    """The entries of one backend for one model. An entry is a file: a checksum, and then the data."""

    def __init__(self, folder: CacheFolder | None, scope: Scope) -> None:
        self._folder, self._scope = folder, scope

    def get(self, key: str) -> bytes | None:
        if not self._folder:
            return None
        name = self._name(key)
        with contextlib.suppress(OSError), self._folder.open(name) as (file, _):
            expected, data = file.read(DIGEST_SIZE), file.read()
            if expected == checksum(name.encode(), data):
                _log.info("cache hit for %s: %.60s", self._scope.backend_name, key)
                return data
        _log.debug("cache miss for %s: %.60s", self._scope.backend_name, key)
        return None

    def put(self, key: str, data: bytes) -> None:
        if not self._folder:
            return
        name = self._name(key)
        try:
            self._folder.write(name, (checksum(name.encode(), data), data))
            _trim(self._folder, name)
        except OSError as error:
            _log.info("the cache cannot be written: %s", error)

    @contextlib.contextmanager
    def turn(self, key: str) -> Iterator[None]:
        lock = _turns.setdefault(self._name(key), threading.Lock())
        with lock:
            yield

    def _name(self, key: str) -> str:
        return self._scope.name(_environment(), key) + ENTRY


def _trim(folder: CacheFolder, newest: str) -> None:
    folder.trim(needed={newest, *files_in_use()})


@functools.cache
def package_version() -> str:
    return importlib.metadata.version("nnpydelegate")


@functools.cache
def _environment() -> list[str]:
    """A backend may compile for the CPU that it finds, or keep times, without saying so in its keys."""
    cpu = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        cpu = [line for line in itertools.takewhile(str.strip, file) if line.split(":")[0].strip() in _CPU_FIELDS]
    return [package_version(), platform.system(), platform.machine(), *(cpu or [platform.node()])]

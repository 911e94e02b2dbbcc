"""The compile cache on disk. Whatever goes wrong with it is a miss, never an error."""

import contextlib
import functools
import hashlib
import importlib.metadata
import inspect
import itertools
import os
import platform
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs

from nnpydelegate.backend import Backend
from nnpydelegate.nnapi import Array, Model, Operand

MAX_BYTES = 512 * 2**20
_BLOCK = 4096  # the least that a file takes up
_ENTRY, _UNFINISHED = ".nnpyd", ".nnpyd-part"
_ABANDONED_AFTER = 600  # seconds
_DIGEST_SIZE = hashlib.sha256().digest_size
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part")


class DiskCache:
    """The entries of one backend for one model. An entry is a file: a checksum, and then the data."""

    def __init__(self, folder: Path | None, model: Model, backend: Backend, settings: object = ()) -> None:
        self._folder = folder or _default_folder()
        self._model, self._settings = model, (_identity(backend), settings)
        self._scope: str | None = None

    @property
    def scope(self) -> str:
        """Hashing the weights waits until a backend uses the cache."""
        if self._scope is None:  # before Python 3.12 `cached_property` takes a lock, which a fork could inherit held
            digest = hashlib.sha256(repr((_environment(), self._settings)).encode())
            for part in _contents(self._model):
                digest.update(part.data if isinstance(part, np.ndarray) else repr(part).encode())
            self._scope = digest.hexdigest()
        return self._scope

    def get(self, key: str) -> bytes | None:
        if not self._folder:
            return None
        path = self._folder / self._name(key)
        try:
            with open(path, "rb") as file:
                # Entries hold machine code, so one that someone else could have written is not trusted.
                status = os.fstat(file.fileno())
                if status.st_uid != os.getuid() or status.st_mode & 0o022:
                    return None
                checksum, data = file.read(_DIGEST_SIZE), file.read()
        except OSError:
            return None
        if checksum != _checksum(path, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used go first
        return data

    def put(self, key: str, data: bytes) -> None:
        if not self._folder or len(data) > MAX_BYTES // 2:
            return
        path = self._folder / self._name(key)
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    file.writelines((_checksum(path, data), data))
                os.replace(unfinished, path)
            finally:
                Path(unfinished).unlink(missing_ok=True)
            _trim(self._folder)

    def _name(self, key: str) -> str:
        return hashlib.sha256(repr((self.scope, key)).encode()).hexdigest() + _ENTRY


def _default_folder() -> Path | None:
    """A container's user may have no home. Then platformdirs raises or, in older releases, leaves the `~` in."""
    with contextlib.suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("nnpydelegate")).is_absolute():
            return folder
    return None


def _checksum(path: Path, data: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(data)
    return digest.digest()


def _trim(folder: Path) -> None:
    """Touches only our own files: the folder may be one that the user keeps other things in."""
    files = []
    for entry in os.scandir(folder):
        if entry.name.endswith((_ENTRY, _UNFINISHED)):
            with contextlib.suppress(OSError):  # another process may be trimming too
                files.append((entry.stat().st_mtime, max(entry.stat().st_size, _BLOCK), entry.path))
    total = 0
    for modified, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES or (path.endswith(_UNFINISHED) and time.time() - modified > _ABANDONED_AFTER):
            with contextlib.suppress(OSError):
                os.unlink(path)


@functools.cache
def _environment() -> list[str]:
    cpu = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        cpu = [line for line in itertools.takewhile(str.strip, file) if line.split(":")[0].strip() in _CPU_FIELDS]
    return [
        importlib.metadata.version("nnpydelegate"),
        platform.system(),
        platform.machine(),
        *(cpu or [platform.node()]),
    ]


def _identity(backend: Backend) -> object:
    """A backend's options are its constructor's arguments: those it keeps under the same name count."""
    options = {name: getattr(backend, name, None) for name in inspect.signature(type(backend)).parameters}
    plain = {name: value for name, value in options.items() if isinstance(value, str | int | float)}
    return backend.name, backend.version, plain


def _contents(model: Model) -> Iterator[object]:
    numbers: dict[Operand, int] = {}
    lists = [("inputs", model.inputs), ("outputs", model.outputs)]
    for operation in model.operations:
        lists += [(operation.type, operation.inputs), ("gives", operation.outputs)]  # type: ignore[list-item]
    for label, operands in lists:
        yield label, [numbers.setdefault(operand, len(numbers)) for operand in operands]
    for operand in numbers:
        yield from _operand_contents(operand)


def _operand_contents(operand: Operand) -> Iterator[object]:
    yield operand.type.value, operand.shape, operand.scale, operand.zero_point, operand.channel_dim, operand.omitted
    for array in (operand.value, operand.channel_scales):
        yield None if array is None else _as_bytes(array)
    if operand.stored:
        yield operand.input_quantization
        yield from _operand_contents(operand.stored)
    if operand.model:
        yield from _contents(operand.model)


def _as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)

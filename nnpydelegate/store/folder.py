"""The cache folder: files that are written whole, trusted only if ours, and dropped when it grows too large."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import IO

import platformdirs

ENTRY, WEIGHTS, _UNFINISHED = ".nnpyd", ".nnpyd-weights", ".nnpyd-part"
MAX_BYTES = 512 * 2**20
# Weights and very large entries have a limit of their own: this, or a share of the room on the disk if that is more.
MAX_LARGE_BYTES, _LARGE_SHARE = 2 * 2**30, 0.25
_BLOCK = 4096  # the least that a file takes up
_ABANDONED_AFTER = 600  # seconds


class CacheFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def of_user() -> "CacheFolder | None":
        """A container's user may have no home. Then platformdirs raises or, in older releases, leaves the `~` in."""
        with contextlib.suppress(RuntimeError):
            if (path := platformdirs.user_cache_path("nnpydelegate")).is_absolute():
                return CacheFolder(path)
        return None

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[tuple[IO[bytes], os.stat_result]]:
        """Raises `OSError`. Entries hold machine code, so one that someone else could have written is not trusted."""
        with open(self.path / name, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.getuid() or status.st_mode & 0o022:
                raise PermissionError(f"others could have written {name}")
            with contextlib.suppress(OSError):  # the least recently used go first
                os.utime(file.fileno(), ns=(time.time_ns(), status.st_mtime_ns))
            yield file, status

    def write(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        """Raises `OSError`."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=self.path)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(parts)
            os.replace(unfinished, self.path / name)
        finally:
            Path(unfinished).unlink(missing_ok=True)

    def trim(self, needed: Container[str]) -> None:
        """Touches only our own files: the folder may be one that the user keeps other things in."""
        small: list[tuple[float, int, str]] = []
        large: list[tuple[float, int, str]] = []
        for entry in os.scandir(self.path):
            with contextlib.suppress(OSError):  # another process may be trimming too
                if entry.name.endswith(_UNFINISHED) and time.time() - entry.stat().st_mtime > _ABANDONED_AFTER:
                    os.unlink(entry.path)
                elif entry.name.endswith((ENTRY, WEIGHTS)):
                    size = max(entry.stat().st_size, _BLOCK)
                    is_large = entry.name.endswith(WEIGHTS) or size > MAX_BYTES // 2
                    (large if is_large else small).append((entry.stat().st_atime, size, entry.name))
        room = shutil.disk_usage(self.path).free + sum(size for _, size, _ in large)
        for files, limit in ((small, MAX_BYTES), (large, max(MAX_LARGE_BYTES, _LARGE_SHARE * room))):
            total = 0
            for _, size, name in sorted(files, reverse=True):
                total += size
                if total > limit and name not in needed:
                    with contextlib.suppress(OSError):
                        os.unlink(self.path / name)

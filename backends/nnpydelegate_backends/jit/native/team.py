"""The teams of worker threads, which all executables of the process share."""

import ctypes
import functools
import mmap
import os
from collections.abc import Sequence

import numpy as np

from nnpydelegate.backend import map_code
from nnpydelegate.nnapi import Array
from nnpydelegate_backends.jit.native import words
from nnpydelegate_backends.jit.native.pages import allocate

WORKER_NAME = b"nnpydelegate"


@functools.cache
def c_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0


def _keep_for_ever(value: object) -> None:
    """Workers use it until the process ends, which is after Python has cleared its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@functools.cache
def lasting_code(code: bytes) -> int:
    """The address of the driver's or the team's code, of which there are only a few kinds."""
    _keep_for_ever(mapped := map_code(code))
    return mapped.address


@functools.cache
def _teams_and_system() -> tuple[int, int]:
    pages = mmap.mmap(-1, 8 * words.MOST_TEAMS * words.TEAM_WORDS, flags=mmap.MAP_PRIVATE)
    # This zeroes them: a child has none of its parent's workers.
    os.register_at_fork(after_in_child=lambda: pages.madvise(mmap.MADV_DONTNEED))
    name = np.frombuffer(WORKER_NAME.ljust(16, b"\0"), np.uint64)
    system = np.array([*map(c_function, words.SYSTEM_FUNCTIONS), *name], np.uint64)
    teams = np.frombuffer(pages, np.uint64)
    _keep_for_ever((teams, system))
    return teams.ctypes.data, system.ctypes.data


def make_job(call: int, tasks: Sequence[int], threads: int) -> Array:
    """What a team needs to run the call at this address."""
    claims_end = words.CLAIMS + sum(tasks) * words.LINE
    job = allocate(8 * (claims_end + len(tasks) + 1)).view(np.uint64)
    job[claims_end:] = np.cumsum([0, *tasks])
    job[words.JOB_CALL], job[words.PHASES], job[words.HELPERS] = call, len(tasks), threads - 1
    job[words.STARTS] = job[claims_end:].ctypes.data
    job[words.TEAMS], job[words.SYSTEM] = _teams_and_system()
    return job

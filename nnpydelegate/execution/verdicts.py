"""The times behind the automatic choice, and how long the cache is believed about them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import NamedTuple

from nnpydelegate.backend import Cache

_FIRST_LIFE, _GROWTH, _LONGEST_LIFE = 3600.0, 8, 30 * 86400.0  # seconds
_NOISY_LOOKS, _NOISY_LIFE = 3, 600.0  # a machine that is always busy is not timed at every wrap
_CLEAR_WIN = 1.5


class Times(NamedTuple):
    """Seconds per call. The backend's is 0 if it was not worth compiling."""

    backend: float
    cpu: float
    is_native: bool = True  # whether the backend is entered without Python
    is_noisy: bool = False


class Verdict(NamedTuple):
    times: Times
    looks: int
    made: float  # as `time.time` gives it

    @property
    def expires(self) -> float:
        """Soon after a doubtful look, and ever later as the looks add up."""
        if self.times.is_noisy and not 0 < self.times.backend * _CLEAR_WIN < self.times.cpu:
            return self.made + (_NOISY_LIFE if self.looks >= _NOISY_LOOKS else 0)
        return self.made + min(_FIRST_LIFE * _GROWTH ** min(self.looks - 1, 8), _LONGEST_LIFE)

    @property
    def is_current(self) -> bool:
        return self.made <= time.time() < self.expires


def recall(cache: Cache, key: str) -> Verdict | None:
    stored = cache.get(f"verdict {key}")
    if not stored:
        return None
    times, looks, made = json.loads(stored)
    return Verdict(Times(*times), looks, made)


def recall_or_measure(
    cache: Cache, key: str, measure: Callable[[], Times], is_enough: Callable[[Times], bool] = bool
) -> Verdict:
    earlier = recall(cache, key)
    if earlier and earlier.is_current and is_enough(earlier.times):
        return earlier
    times, looks = measure(), earlier.looks + 1 if earlier else 1
    if earlier and earlier.times.is_noisy and not times.is_noisy:
        looks = 1
    elif earlier and times.is_noisy and times.backend and earlier.times.backend:
        # Noise only ever adds time, so each side's best is the estimate.
        best = min(times.backend, earlier.times.backend), min(times.cpu, earlier.times.cpu)
        times = Times(*best, times.is_native, earlier.times.is_noisy)
    verdict = Verdict(times, looks, time.time())
    cache.put(f"verdict {key}", json.dumps(verdict).encode())
    return verdict

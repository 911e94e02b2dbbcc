"""A compiled file as a backend sees it: as its cache and its store of weights, first to fill and later to read."""

import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnpydelegate.backend import Cache, WeightStore
from nnpydelegate.backend.context import aligned_bytes
from nnpydelegate.nnapi import Array
from nnpydelegate.store.digests import Digests
from nnpydelegate.store.scope import Scope
from nnpydelegate.store.weights import weight_key

_log = logging.getLogger("nnpydelegate.cache")


class Recording:
    """Collects the blobs of a new file."""

    def __init__(self, blobs: dict[str, Array], scope: Scope, digests: Digests) -> None:
        self._blobs, self._scope, self._digests = blobs, scope, digests

    def get(self, key: str) -> bytes | None:
        blob = self._blobs.get(self._scope.name(key))
        return None if blob is None else blob.tobytes()

    def put(self, key: str, data: bytes) -> None:
        self._blobs[self._scope.name(key)] = np.frombuffer(data, np.uint8)

    def pack(self, layout: str, sources: Sequence[Array], make: Callable[[], Array]) -> tuple[str, Array]:
        key = weight_key(self._digests, layout, sources)
        if key not in self._blobs:
            self._blobs[key] = aligned_bytes(make())
        return key, self._blobs[key]

    def find(self, key: str) -> Array | None:
        return self._blobs.get(key)


class Prepared:
    """Looks in a file first, and leaves all else to the ordinary cache and store."""

    def __init__(self, blobs: Mapping[str, Array], scope: Scope, cache: Cache, weights: WeightStore) -> None:
        self._blobs, self._scope = blobs, scope
        self._cache, self.put, self._weights, self.pack = cache, cache.put, weights, weights.pack

    def get(self, key: str) -> bytes | None:
        if (blob := self._blobs.get(self._scope.name(key))) is None:
            return self._cache.get(key)
        _log.info("found in the compiled file for %s: %.60s", self._scope.backend_name, key)
        return blob.tobytes()

    def find(self, key: str) -> Array | None:
        return self._blobs[key] if key in self._blobs else self._weights.find(key)

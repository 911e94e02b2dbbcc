"""Where one wrap looks for what was compiled before."""

import logging
from dataclasses import replace
from pathlib import Path

from nnpydelegate.backend import Backend, Context
from nnpydelegate.nnapi import Model
from nnpydelegate.store.cache import DiskCache
from nnpydelegate.store.compiled import CompiledFile
from nnpydelegate.store.digests import Digests
from nnpydelegate.store.folder import CacheFolder
from nnpydelegate.store.prepared import Prepared
from nnpydelegate.store.scope import Scope
from nnpydelegate.store.weights import SharedWeights

_log = logging.getLogger("nnpydelegate.cache")


class Store:
    def __init__(self, path: Path | None, file: CompiledFile | None = None) -> None:
        self.digests = Digests()
        self._folder, self._file = CacheFolder(path) if path else CacheFolder.of_user(), file
        self._weights = SharedWeights(self._folder, self.digests)

    def context_for(self, model: Model, backend: Backend, level: int, context: Context) -> Context:
        """The same context, with a cache that is scoped to this model and a store for its weights.

        If the compiled file has the model, the threads are the most that it was prepared for, up to those wanted.
        """
        if file := self._file:
            for threads in sorted((each for each in file.header.threads if each <= context.num_threads), reverse=True):
                scope = Scope(model, backend, level, replace(context, num_threads=threads), self.digests)
                if scope.name() in file.header.scopes:
                    prepared = Prepared(file.blobs, scope, DiskCache(self._folder, scope), self._weights)
                    return replace(context, cache=prepared, weights=prepared, num_threads=threads)
            _log.info("the compiled file lacks a partition with the inputs %s", [each.shape for each in model.inputs])
        cache = DiskCache(self._folder, Scope(model, backend, level, context, self.digests))
        return replace(context, cache=cache, weights=self._weights, turn=cache.turn)

    @staticmethod
    def is_prepared(context: Context) -> bool:
        """Whether the compiled file has the model that `context_for` gave this context for."""
        return isinstance(context.cache, Prepared)

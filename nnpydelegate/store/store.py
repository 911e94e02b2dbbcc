"""Where one wrap looks for what was compiled before."""

from dataclasses import replace
from pathlib import Path

from nnpydelegate.backend import Backend, Context
from nnpydelegate.nnapi import Model
from nnpydelegate.store.cache import DiskCache
from nnpydelegate.store.digests import Digests
from nnpydelegate.store.folder import Folder
from nnpydelegate.store.scope import Scope
from nnpydelegate.store.weights import SharedWeights


class Store:
    def __init__(self, path: Path | None) -> None:
        self.digests = Digests()
        self._folder = Folder(path) if path else Folder.of_user()
        self._weights = SharedWeights(self._folder, self.digests)

    def context_for(self, model: Model, backend: Backend, level: int, context: Context) -> Context:
        """The same context, with a cache that is scoped to this model and a store for its weights."""
        cache = DiskCache(self._folder, Scope(model, backend, level, context, self.digests))
        return replace(context, cache=cache, weights=self._weights, turn=cache.turn)

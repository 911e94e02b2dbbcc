"""Where one wrap looks for what was compiled before."""

from dataclasses import replace
from pathlib import Path

from nnpydelegate.backend import Backend, Context
from nnpydelegate.nnapi import Model
from nnpydelegate.store.cache import DiskCache


class Store:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def context_for(self, model: Model, backend: Backend, level: int, context: Context) -> Context:
        """The same context, with a cache that is scoped to this model and a store for its weights."""
        settings = (level, context.num_threads, context.allow_fp16, context.fixed_point_uint8)
        return replace(context, cache=DiskCache(self._folder, model, backend, settings))

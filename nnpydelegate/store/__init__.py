"""What is kept on disk: the code cache, packed weights and compiled files."""

from nnpydelegate.store.store import Store

__all__ = ["Store"]

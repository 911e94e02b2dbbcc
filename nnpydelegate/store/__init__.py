"""What is kept on disk: the code cache, packed weights and compiled files."""

from nnpydelegate.store.compiled import CompiledFile, Precompiling, UnusableFile, identify_model
from nnpydelegate.store.store import Store

__all__ = ["CompiledFile", "Precompiling", "Store", "UnusableFile", "identify_model"]

"""Wrapping the interpreters that other people's code creates."""

from nnpydelegate.patching.patches import Patch, patch

__all__ = ["Patch", "patch"]

"""Wrapping the interpreters that other people's code creates."""

from nnpydelegate.patching.patches import ActivePatch, patch

__all__ = ["ActivePatch", "patch"]

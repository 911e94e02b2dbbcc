"""Compiling ahead of time, for machines that have no compiler, no cache folder or no time."""

from nnpydelegate.deployment.ahead import compile

__all__ = ["compile"]

"""Where a wrapped interpreter's time goes: by partition, by step, and on the CPU."""

from nnpydelegate.profiling.measuring import measure, profile
from nnpydelegate.profiling.result import Profile

__all__ = ["Profile", "measure", "profile"]

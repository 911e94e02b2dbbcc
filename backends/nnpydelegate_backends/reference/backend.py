"""The table that the kernels register in."""

from nnpydelegate.backend import KernelBackend
from nnpydelegate.nnapi import OperandType


class ReferenceBackend(KernelBackend):
    name = "reference"
    version = "1"
    dynamic_shapes = True
    types = frozenset(OperandType)


kernel = ReferenceBackend.kernel

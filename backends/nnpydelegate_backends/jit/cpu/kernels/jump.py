"""A jump's kernel only stores whether it is taken. The driver reads that through the step's first pointer."""

from dataclasses import dataclass

from nnpydelegate_backends.jit.cpu.kernels.elementwise import ElementwiseKernel
from nnpydelegate_backends.jit.ir.control import Jump


@dataclass(eq=False)
class JumpKernel(ElementwiseKernel, Jump):
    pass

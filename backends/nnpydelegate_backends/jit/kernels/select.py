"""Which kernel runs each step."""

from dataclasses import fields

from nnpydelegate_backends.compiler.ir import control, fourier, scatter, steps
from nnpydelegate_backends.jit.kernels import few_queries
from nnpydelegate_backends.jit.kernels.attention import AttentionKernel
from nnpydelegate_backends.jit.kernels.byte_matmul import ByteMatMulKernel
from nnpydelegate_backends.jit.kernels.convolution import ConvolutionKernel
from nnpydelegate_backends.jit.kernels.depthwise import DepthwiseKernel
from nnpydelegate_backends.jit.kernels.elementwise import ElementwiseKernel
from nnpydelegate_backends.jit.kernels.fourier import FourierPassKernel
from nnpydelegate_backends.jit.kernels.gather import GatherKernel
from nnpydelegate_backends.jit.kernels.jump import JumpKernel
from nnpydelegate_backends.jit.kernels.lookup import LookupKernel
from nnpydelegate_backends.jit.kernels.matmul import MatMulKernel
from nnpydelegate_backends.jit.kernels.normalization import L2NormalizationKernel, SoftmaxKernel
from nnpydelegate_backends.jit.kernels.pool import PoolKernel
from nnpydelegate_backends.jit.kernels.ranges import RangesKernel
from nnpydelegate_backends.jit.kernels.reduction import ArgExtremeKernel, ReductionKernel
from nnpydelegate_backends.jit.kernels.resize import BilinearKernel
from nnpydelegate_backends.jit.kernels.scans import RunningSumKernel
from nnpydelegate_backends.jit.kernels.scatter import ScatterKernel
from nnpydelegate_backends.jit.kernels.step import CpuKernel
from nnpydelegate_backends.jit.kernels.top_k import LargestKernel
from nnpydelegate_backends.jit.kernels.transpose import TransposeKernel
from nnpydelegate_backends.jit.kernels.update import UpdateKernel
from nnpydelegate_backends.jit.kernels.winograd import WinogradKernel
from nnpydelegate_backends.jit.kernels.word_lookup import WordLookupKernel
from nnpydelegate_backends.jit.target import Target

# Where a step has several, the first that suits it is taken.
_KERNELS: dict[type[steps.Step], list[type[CpuKernel]]] = {
    control.Jump: [JumpKernel],
    fourier.FourierPass: [FourierPassKernel],
    scatter.Scatter: [ScatterKernel],
    few_queries.JoinPieces: [few_queries.JoinPiecesKernel],
    few_queries.KeyPieces: [few_queries.KeyPiecesKernel],
    few_queries.LargestKeys: [few_queries.LargestKeysKernel],
    steps.ArgExtreme: [ArgExtremeKernel],
    steps.Attention: [AttentionKernel],
    steps.Bilinear: [BilinearKernel],
    steps.Convolution: [WinogradKernel, ConvolutionKernel],
    steps.Depthwise: [DepthwiseKernel],
    steps.Elementwise: [TransposeKernel, ElementwiseKernel],
    steps.Picking: [GatherKernel],
    steps.L2Normalization: [L2NormalizationKernel],
    steps.Largest: [LargestKernel],
    steps.Lookup: [LookupKernel],
    steps.MatrixProduct: [ByteMatMulKernel, MatMulKernel],
    steps.Pooling: [PoolKernel],
    steps.Ranges: [RangesKernel],
    steps.Reduction: [ReductionKernel],
    steps.RowSoftmax: [SoftmaxKernel],
    steps.RunningSum: [RunningSumKernel],
    steps.Update: [UpdateKernel],
    steps.WordLookup: [WordLookupKernel],
}


def select_kernel(step: steps.Step, target: Target) -> CpuKernel:
    parts = {each.name: getattr(step, each.name) for each in fields(step)}
    candidates = (kind(**parts, target=target) for kind in _KERNELS[type(step)])
    return next(kernel for kernel in candidates if kernel.suits_step)

"""The table of translators, one function per operation."""

from collections.abc import Callable

from nnpydelegate.nnapi import Extension, Op, Operand, Operation
from nnpydelegate_backends.onnx_graph.writer import GraphWriter

Translator = Callable[[GraphWriter, Operation], None]

TRANSLATORS: dict[Op | Extension, Translator] = {}


def translates(*types: Op) -> Callable[[Translator], Translator]:
    def enter(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(types, translator))
        return translator

    return enter


def is_real(operand: Operand) -> bool:
    """Whether the graph computes with it in float32, as it does with float and quantized tensors."""
    return operand.dtype.kind == "f" or operand.type.is_quantized


def is_int16(operand: Operand) -> bool:
    return operand.type.is_quantized and operand.dtype.itemsize == 2

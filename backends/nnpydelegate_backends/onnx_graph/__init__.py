"""Translates NNAPI models to ONNX, for the backends that run ONNX graphs."""

from nnpydelegate_backends.onnx_graph.run import LoadedGraph, OnnxRun
from nnpydelegate_backends.onnx_graph.translate import translate, write_trial
from nnpydelegate_backends.onnx_graph.writer import GraphWriter

__all__ = ["GraphWriter", "LoadedGraph", "OnnxRun", "translate", "write_trial"]

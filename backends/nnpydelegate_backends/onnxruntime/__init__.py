"""Runs partitions on ONNX Runtime, and through its execution providers on GPUs and NPUs."""

try:
    import nnpydelegate_backends.ort_session  # noqa: F401  # first, since it turns the telemetry off
    from nnpydelegate_backends.onnxruntime.backend import OnnxRuntimeBackend
except ModuleNotFoundError as error:
    raise ImportError(f"{error}; run: pip install onnx onnxruntime") from error

__all__ = ["OnnxRuntimeBackend"]

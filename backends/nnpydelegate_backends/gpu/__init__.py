"""Runs partitions on a Vulkan, Metal or Direct3D GPU, through ONNX Runtime's WebGPU provider."""

try:
    import nnpydelegate_backends.ort_session  # noqa: F401  # first, since it turns the telemetry off
    from nnpydelegate_backends.gpu.backend import GpuBackend
except ModuleNotFoundError as error:
    raise ImportError(f"{error}; run: pip install onnx onnxruntime onnxruntime-ep-webgpu") from error

__all__ = ["GpuBackend"]

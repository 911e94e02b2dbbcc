"""ONNX Runtime's sessions, for the backends that run on it."""

import os

# ONNX Runtime reads this once, as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from nnpydelegate_backends.ort_session.session import CPU, OrtSession, session_options, smallest_graph

__all__ = ["CPU", "OrtSession", "session_options", "smallest_graph"]

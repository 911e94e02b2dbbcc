"""`host_targets` under its earlier name, until the tests import it from `host.py`."""

from nnpydelegate_backends.jit.native.host import host_targets

__all__ = ["host_targets"]

import nnpydelegate as nd


class TestNpuBackend(nd.testing.BackendConformance):
    backend = "npu"

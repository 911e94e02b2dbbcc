import sys

import pytest

from nnpydelegate.backend import registry


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(module, source, name="module:Class")` lays out a package with entry points, as pip would."""
    modules = []

    def install(module, source, **entry_points):
        (tmp_path / f"{module}.py").write_text(source)
        metadata = tmp_path / f"{module}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in entry_points.items()]
        (metadata / "entry_points.txt").write_text("\n".join(["[nnpydelegate.backends]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)

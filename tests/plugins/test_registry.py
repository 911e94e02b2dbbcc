"""Backends are found by name, and a broken one costs nothing but itself."""

import json
import sys

import pytest

import nnpydelegate as nd
from nnpydelegate.backend import registry
from nnpydelegate.base.errors import UsageError
from nnpydelegate.cli import main


class Gain(nd.Backend):
    name = "gain"
    version = "3.1"
    feature_level = 29

    def __init__(self, factor=1):
        if factor < 0:
            raise ValueError("factor must not be negative")
        self.factor = factor

    def check(self, op):
        raise nd.Unsupported("nothing")

    def compile(self, model, context):
        raise AssertionError

    def devices(self):
        return ["[bold]DSP\x1b[0m"]


def test_the_built_in_backends_are_entry_points():
    assert {"jit", "onnxruntime", "openvino", "reference"} <= set(nd.list_backends())


def test_options_reach_the_factory_and_the_registered_name_is_the_backends():
    nd.register_backend("loud", Gain)
    backend = registry.create_backend("loud", factor=3)
    assert (backend.name, backend.factor, Gain.name) == ("loud", 3, "gain")


@pytest.mark.parametrize(
    ("options", "message"), [({"volume": 1}, "volume.*its options: factor"), ({"factor": -1}, "must not be negative")]
)
def test_a_bad_option_is_named(options, message):
    nd.register_backend("gain", Gain)
    with pytest.raises(UsageError, match=message):
        registry.create_backend("gain", **options)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"unknown backend 'refrence'.*reference"):
        registry.create_backend("refrence")


@pytest.mark.parametrize("name", ["gain", "reference"])
def test_a_name_cannot_be_taken_twice(name):
    nd.register_backend("gain", Gain)
    with pytest.raises(UsageError, match=f"'{name}' is already registered"):
        nd.register_backend(name, Gain)


@pytest.mark.parametrize(("name", "factory"), [("", Gain), (Gain, "gain"), ("gain", Gain())])
def test_bad_registrations_are_refused(name, factory):
    with pytest.raises(UsageError):
        nd.register_backend(name, factory)


def test_a_factory_must_return_a_backend():
    nd.register_backend("number", lambda: 3)
    with pytest.raises(UsageError, match="not a Backend"):
        registry.create_backend("number")


class OffTheScale(Gain):
    feature_level = 32


class ReadOnlyName(Gain):
    name = property(lambda self: "other")


@pytest.mark.parametrize(
    ("factory", "reason"),
    [
        (lambda: sys.exit("no licence"), "SystemExit: no licence"),
        (OffTheScale, "feature_level must be one of .*, not 32"),
        (ReadOnlyName, "its `name` is read-only"),
        (dict, "its factory returned {}"),  # native, so without a signature
    ],
)
def test_a_backend_that_cannot_be_used_is_unavailable(factory, reason):
    nd.register_backend("odd", factory)
    with pytest.raises(registry.BackendUnavailable, match=reason):
        registry.create_backend("odd")


def test_one_device_need_not_be_in_a_list(monkeypatch, capsys):
    monkeypatch.setattr(Gain, "devices", lambda self: "NPU")
    monkeypatch.setattr("nnpydelegate.cli.backends.list_backends", lambda: ["gain"])
    nd.register_backend("gain", Gain)
    main(["backends", "--json"])
    assert json.loads(capsys.readouterr().out)["backends"][0]["devices"] == ["NPU"]


def test_two_packages_with_one_name_are_an_error_for_that_name_alone(install):
    install("first", "", twin="first:Backend")
    install("second", "", twin="second:Backend")
    with pytest.raises(UsageError, match="first:Backend and second:Backend"):
        registry.create_backend("twin")
    assert registry.create_backend("reference").name == "reference"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import vendor_sdk.core", "install the package that provides vendor_sdk"),
        ("raise OSError('no libnpu.so')", "OSError: no libnpu.so"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def (", "SyntaxError"),
        ("", "has no attribute 'Backend'"),
        ("Backend = 3", "neither a class nor a function"),
    ],
)
def test_a_plugin_that_fails_to_import_breaks_nothing_else(install, source, reason):
    install("broken_plugin", source, broken="broken_plugin:Backend")
    assert "broken" in nd.list_backends()
    assert registry.create_backend("reference").name == "reference"
    assert "broken_plugin" not in sys.modules
    with pytest.raises(UsageError, match=f"'broken' is unavailable.*{reason}"):
        registry.create_backend("broken")


def test_the_command_lists_facts_and_reasons(install, capsys):
    nd.register_backend("gain", Gain)
    install("broken_plugin", "import vendor_sdk", broken="broken_plugin:Backend")
    assert main(["backends"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ["gain", "3.1", "29", "[bold]DSP\\x1b[0m"] in [line.split() for line in lines]
    assert any(line.startswith("broken: No module named 'vendor_sdk'") for line in lines)

    assert main(["backends", "--json"]) == 0
    listed = {backend["name"]: backend for backend in json.loads(capsys.readouterr().out)["backends"]}
    assert (listed["gain"]["feature_level"], listed["broken"]["available"]) == (29, False)


@pytest.mark.parametrize("extra", ["onnxruntime", "openvino"])
def test_a_missing_extra_says_what_to_install(extra, monkeypatch):
    for module in [name for name in sys.modules if name.startswith(f"nnpydelegate_backends.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(UsageError, match=f"pip install onnx {extra}"):
        registry.create_backend(extra)

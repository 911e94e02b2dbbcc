"""Bad model files get one line with the file and the cause. Unusual ones work."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnpydelegate as nd
from nnpydelegate.base.errors import ModelError, UsageError
from nnpydelegate.cli import main
from nnpydelegate.tflite import limits
from nnpydelegate.tflite.reader import read_model
from nnpydelegate.tflite.writer import write_model
from support import sample_models
from support.runtime import allocated, run, run_reference_kernels, seeded_inputs

GOOD = sample_models.float_network()


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def edited(target, source=GOOD, **fields):
    """The model with some fields changed by the schema's own classes. A function gets the main subgraph."""
    model = schema.ModelT.InitFromPackedBuf(source, 0)
    graph = model.subgraphs[0]
    kernel = graph.tensors[graph.operators[0].inputs[min(1, len(graph.operators[0].inputs) - 1)]]
    table = {
        "model": model,
        "graph": graph,
        "node": graph.operators[0],
        "options": graph.operators[0].builtinOptions,
        "code": model.operatorCodes[graph.operators[0].opcodeIndex],
        "kernel": kernel,
        "quantization": kernel.quantization,
        "sparsity": kernel.sparsity,
        "buffer": model.buffers[kernel.buffer],
        "input": graph.tensors[graph.inputs[0]],
        "signature": model.signatureDefs and model.signatureDefs[0],
    }[target]
    for name, value in fields.items():
        setattr(table, name, value(graph) if callable(value) else value)
    return pack(model)


def zip_archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return content.getvalue()


BAD = {
    "empty": (b"", "empty"),
    "five bytes": (GOOD[:5], "truncated"),
    "header only": (GOOD[:8], "truncated"),
    "half": (GOOD[: len(GOOD) // 2], "truncated"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
    "zip": (zip_archive(), "zip archive"),
    "page": (b"<!DOCTYPE html><html>", "web page"),
    "onnx": (b"\x08\x07\x12\x07pytorch\x1a\x031.9" * 9, "not a TFLite model"),
    "schema version": (edited("model", version=2), "schema version is 2"),
    "no subgraphs": (edited("model", subgraphs=[]), "no subgraphs"),
    "node input": (edited("node", inputs=[999]), "node 0: tensor index 999 is out of range"),
    "negative input": (edited("node", inputs=[-2]), "tensor index -2 is out of range"),
    "graph output": (edited("graph", outputs=[999]), "tensor index 999 is out of range"),
    "operator code": (edited("node", opcodeIndex=99), "operator code index 99 is out of range"),
    "buffer index": (edited("kernel", buffer=99), "buffer index 99 is out of range"),
    "signature": (edited("signature", sample_models.two_signatures(), subgraphIndex=7), "subgraph index 7 is out"),
    "loop body": (edited("options", sample_models.loop(), bodySubgraphIndex=7), "subgraph index 7 is out of range"),
    "recursion": (edited("options", sample_models.loop(), bodySubgraphIndex=0), "cycle: subgraph 0 calls itself"),
    "cycle": (edited("node", inputs=lambda graph: graph.operators[3].outputs), "cycle"),
    "own output": (edited("node", inputs=lambda graph: graph.operators[0].outputs), "cycle"),
    "two writers": (edited("node", outputs=lambda graph: graph.operators[1].outputs), "written twice"),
    "written constant": (edited("node", outputs=lambda graph: graph.operators[1].inputs[1:2]), "is a constant"),
    "short buffer": (edited("buffer", data=np.zeros(7, np.uint8)), "buffer has the wrong size: 7 bytes"),
    "long buffer": (edited("buffer", data=np.zeros(868, np.uint8)), "wrong size: 868 bytes"),
    "buffer past the end": (edited("buffer", data=None, offset=2**40, size=864), "truncated"),
    "negative size": (edited("input", shape=[1, -8]), "negative size"),
    "scales": (edited("quantization", sample_models.int8_network(), quantizedDimension=1), "scales do not fit"),
    "zero points": (edited("quantization", sample_models.int8_network(), zeroPoint=[0, 0]), "2 zero points"),
    "sparsity": (edited("sparsity", sample_models.compressed_weights(), blockMap=[5]), "sparse indexes"),
    "rank": (edited("input", shape=[1] * 17), "17 dimensions, but the limit is 16"),
    "size": (edited("input", shape=[2**20, 2**20]), "elements, but the limit is 4,294,967,296"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(kind, tmp_path, capsys):
    data, cause = BAD[kind]
    path = tmp_path / "bad.tflite"
    path.write_bytes(data)
    with pytest.raises(ModelError, match=cause):
        nd.analyze(data, backends=["reference"])
    for command in ("report", "run", "bench", "verify"):
        assert main([command, str(path), "--backend", "reference"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert str(path) in line and cause in line


def test_what_is_not_a_file_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.tflite: No such file"):
        read_model(tmp_path / "absent.tflite")
    with pytest.raises(ModelError, match="directory"):
        read_model(tmp_path)
    with pytest.raises(UsageError, match="a path or bytes, not int"):
        read_model(0)


def repeated(add_vector, count):
    """A small file whose subgraph lists one empty table `count` times."""
    builder = flatbuffers.Builder()
    builder.StartObject(0)
    empty = builder.EndObject()
    builder.StartVector(4, count, 4)
    for _ in range(count):
        builder.PrependUOffsetTRelative(empty)
    vector = builder.EndVector()
    schema.SubGraphStart(builder)
    add_vector(builder, vector)
    return builder, schema.SubGraphEnd(builder)


@pytest.mark.parametrize(
    ("add_vector", "count", "subgraphs", "message"),
    [
        (schema.SubGraphAddOperators, limits.MAX_NODES // 100 + 1, 100, "nodes, but the limit is 250,000"),
        (schema.SubGraphAddTensors, limits.MAX_TENSORS // 100 + 1, 100, "tensors, but the limit is 1,000,000"),
        (schema.SubGraphAddTensors, 0, limits.MAX_SUBGRAPHS + 1, "subgraphs, but the limit is 10,000"),
        (schema.SubGraphAddTensors, 1000, 1000, "its tables overlap"),
    ],
)
def test_counts_beyond_the_limits_are_refused_before_they_are_read(add_vector, count, subgraphs, message):
    builder, subgraph = repeated(add_vector, count)
    builder.StartVector(4, subgraphs, 4)
    for _ in range(subgraphs):
        builder.PrependUOffsetTRelative(subgraph)
    vector = builder.EndVector()
    schema.ModelStart(builder)
    schema.ModelAddVersion(builder, 3)
    schema.ModelAddSubgraphs(builder, vector)
    builder.Finish(schema.ModelEnd(builder), b"TFL3")
    with pytest.raises(ModelError, match=message):
        read_model(bytes(builder.Output()))


def with_buffers_after_the_flatbuffer():
    model, tail = schema.ModelT.InitFromPackedBuf(GOOD, 0), b""
    for buffer in model.buffers[1:]:
        data, buffer.data = buffer.data.tobytes(), None
        buffer.offset, buffer.size = len(GOOD) // 16 * 16 + len(tail), len(data)
        tail += data + bytes(-len(data) % 16)
    return pack(model).ljust(len(GOOD) // 16 * 16, b"\0") + tail


def with_old_operator_codes():
    model = schema.ModelT.InitFromPackedBuf(GOOD, 0)
    for code in model.operatorCodes:
        code.builtinCode = 0
    return pack(model)


def with_metadata():
    entry = schema.MetadataT()
    entry.name, entry.buffer = "notes", 1
    return edited("model", metadata=[entry])


UNUSUAL = {
    "metadata": with_metadata(),
    "zip appended": GOOD + zip_archive(),
    "buffers after the flatbuffer": with_buffers_after_the_flatbuffer(),
    "old operator codes": with_old_operator_codes(),
    "name that is not UTF-8": edited("kernel", name=b"\xff\xfe"),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_an_unusual_file_is_the_same_model(kind, tmp_path):
    path = tmp_path / "modèle à espaces.tflite"
    path.write_bytes(UNUSUAL[kind])
    assert nd.analyze(path, backends=["reference"]).partitions[0]["nodes"] == list(range(9))
    inputs = seeded_inputs(allocated(GOOD))
    actual = run_reference_kernels(write_model(read_model(path)), inputs)
    np.testing.assert_array_equal(actual, run_reference_kernels(GOOD, inputs))


@pytest.mark.parametrize("op", ["ADD", "CAST", "SQUEEZE"])
def test_a_node_without_an_options_table_is_delegated(op):
    b = nd.testing.ModelBuilder()
    x = b.input([1, 3])
    y = b.op(op, [x, x] if op == "ADD" else [x], [3] if op == "SQUEEZE" else [1, 3])
    data = edited("node", b.build(y), builtinOptionsType=0, builtinOptions=None)
    inputs = [np.array([[1, -2, 3]], np.float32)]
    expected = run_reference_kernels(data, inputs)
    assert nd.analyze(data, backends=["reference"]).nodes[0]["backend"] == "reference"
    wrapped = nd.wrap(allocated(data), backends=["reference"], require_full=True)
    np.testing.assert_array_equal(run(wrapped, inputs), expected)
    np.testing.assert_array_equal(run_reference_kernels(write_model(read_model(data)), inputs), expected)


@pytest.mark.parametrize(
    ("data", "op", "code"),
    [
        (edited("code", builtinCode=999, deprecatedBuiltinCode=127), "BUILTIN_999", "UNSUPPORTED_OPERATOR"),
        (edited("code", builtinCode=32, deprecatedBuiltinCode=32, customCode="ADD"), "ADD", "UNSUPPORTED_OPERATOR"),
        (edited("kernel", type=99), "CONV_2D", "OPERAND_TYPE"),
    ],
    ids=["newer op", "custom op named like a builtin", "newer type"],
)
def test_what_is_unknown_stays_on_the_cpu_with_a_reason(data, op, code):
    first, second, *_ = nd.analyze(data, backends=["reference"]).nodes
    assert (first["op"], first["backend"]) == (op, None)
    assert code in [reason["code"] for reason in first["reasons"]]
    assert second["backend"] == "reference"

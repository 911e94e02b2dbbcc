import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from nnpydelegate.base.errors import UsageError
from nnpydelegate.report import FORMATS, analyze
from nnpydelegate.report.wording import node_ranges, percent, printable
from nnpydelegate.testing import ModelBuilder
from support.planning import HOSTILE_NAMES, SHAPE, Claiming, chain, hostile_model


@pytest.fixture(scope="module")
def hostile():
    return analyze(hostile_model(), backends=Claiming(HOSTILE_NAMES[0]))


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")


def test_text_reads_from_summary_to_refusals_to_partitions():
    text = str(analyze(chain("TANH", "Mine", "RELU", "ABS"), backends=Claiming(declines=["RELU"]), exclude=3))
    parts = ["1 of 4", "NNAPI cannot express it", "no RELU here", "Dropped by an option", "1 TANH", "EXTENDED*"]
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)


def test_a_refusal_leaves_room_for_its_reason_in_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = str(analyze(chain("MyOwnCustomLayer"), backends=[Claiming("one"), Claiming("two")]))
    assert "UNSUPPORTED_OPERATOR: there is no mapping" in text and "(node 0)" in text


def test_hundreds_of_nodes_fit_on_two_screens():
    report = analyze(chain(*["TANH", "Mine"] * 100), backends=Claiming())
    for text in map(report.render, ("text", "markdown")):
        assert len(text.splitlines()) < 80
        assert "80 more rows" in text and "1, 3, 5, 7, 9, 11 and 94 more" in text


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_without_nodes_renders(format):
    assert analyze(chain(), backends=Claiming()).render(format).endswith("\n")


def test_an_unknown_format_lists_the_known():
    with pytest.raises(UsageError, match="text, json"):
        analyze(chain(), backends=Claiming()).render("pdf")


def test_shares_and_ranges():
    assert [percent(part, 10_000) for part in (0, 1, 5000, 9999, 10_000)] == ["0%", "0.1%", "50.0%", "99.9%", "100%"]
    assert node_ranges([(0, 0), (0, 1), (0, 3), (1, 4), (1, 5)]) == "0-1, 3, 1:4-5"


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_holds_a_control_character(hostile, format):
    assert hostile.render(format).replace("\n", "").isprintable()


def test_names_stay_text_in_text(hostile):
    assert all(printable(name) in str(hostile) for name in HOSTILE_NAMES)


def test_names_stay_text_in_json(hostile):
    saved = json.loads(hostile.render("json"))
    assert {tensor["name"] for tensor in saved["subgraphs"][0]["tensors"]} >= set(HOSTILE_NAMES)


def test_names_stay_text_in_markdown(hostile):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(hostile.render("markdown"))
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    assert {token.content for token in inline} >= set(map(printable, HOSTILE_NAMES))


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not on PATH")
def test_names_stay_text_in_graphviz(hostile):
    svg = subprocess.run(["dot", "-Tsvg"], input=hostile.render("dot").encode(), capture_output=True, check=True)
    drawing = ElementTree.fromstring(svg.stdout)
    assert {text.text for text in drawing.findall(".//{*}text")} >= set(map(printable, HOSTILE_NAMES))
    assert len(drawing.findall(".//{*}g[@class='node']")) == len(hostile.nodes)
    assert len(drawing.findall(".//{*}g[@class='cluster']")) == 1 + len(hostile.partitions)


def test_the_overlay_is_keyed_by_exact_tensor_names(hostile):
    results = json.loads(hostile.render("model-explorer"))["results"]
    assert results[HOSTILE_NAMES[1]]["value"] == "CPU: UNSUPPORTED_OPERATOR"
    assert results.keys() >= set(HOSTILE_NAMES)


def test_the_overlay_of_several_subgraphs_is_keyed_by_graph():
    main, other = ModelBuilder(), ModelBuilder()
    outputs = [b.op("TANH", [b.input(SHAPE)], SHAPE, name="y") for b in (main, other)]
    report = analyze(main.build(outputs[0], [other.graph(outputs[1])]), backends=Claiming())
    overlay = json.loads(report.render("model-explorer"))
    values = {graph: data["results"]["y"]["value"] for graph, data in overlay.items()}
    assert values == {"main": "all, partition 0", "subgraph_1": "all, partition 1"}


def test_the_overlay_calls_a_subgraph_what_model_explorer_does():
    """The ids are those that its flatbuffer adapter, version 0.2.1, gives for this model."""
    builders = [ModelBuilder() for _ in range(4)]
    outputs = [b.op("TANH", [b.input(SHAPE)], SHAPE) for b in builders]
    graphs = [b.graph(output) for b, output in zip(builders[1:], outputs[1:])]
    graphs[2].name = "named"
    model = builders[0].build(outputs[0], graphs, signatures={"a": 0, "b": 2, "c": 2, "d": 3})
    assert list(json.loads(analyze(model, backends=Claiming()).render("model-explorer"))) == [
        "a",
        "subgraph_1",
        "b",
        "named",
    ]

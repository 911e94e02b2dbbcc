import pytest

import nnpydelegate as nd
from nnpydelegate.nnapi.levels import LEVELS
from nnpydelegate.report import FORMATS
from support.data import MODEL_NAMES, in_turn, model_path
from support.planning import Claiming, Idle
from support.reasons import foreign_words
from support.runtime import Interpreter


@pytest.mark.one_runtime
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_analyze_explains_every_cpu_node_and_agrees_with_wrap(name):
    path = model_path(name)
    backends = [Idle("picky", declines=["ADD", "RESHAPE"], level=29), Idle("rest", declines=["SOFTMAX"])]
    interpreter = Interpreter(str(path))
    for level in in_turn(name, LEVELS, 3):
        predicted = nd.analyze(path, backends=backends, feature_level=level)
        actual = nd.get_report(nd.wrap(interpreter, backends=backends, feature_level=level))
        assert all(node["reasons"] for node in predicted.nodes if node["backend"] is None), level
        assert list(foreign_words(predicted)) == [], level
        assert actual.partitions == predicted.partitions, level
        assert actual.nodes == predicted.nodes, level


def test_the_top_blocker_gains_what_it_promised():
    def analyze():
        return nd.analyze(model_path("movenet_lightning_int8"), backends=Claiming(), feature_level=30)

    before = analyze()
    top = before.to_dict()["blockers"][0]

    @nd.maps(top["op"])
    def supported(b, node):
        inputs = [b.input(position) for position in range(len(node.inputs))]
        outputs = [b.output(position, tensor.shape) for position, tensor in enumerate(node.outputs)]
        b.emit(nd.nnapi.Extension(node.op), inputs, outputs)

    with supported:
        after = analyze()
    assert before.summary["partitions"] == top["partitions_before"] > top["partitions_after"]
    assert after.summary["partitions"] == top["partitions_after"]
    assert after.summary["delegated_nodes"] == before.summary["delegated_nodes"] + top["nodes_gained"]


def test_deeplab_on_android_9_is_told_its_causes_and_what_three_partitions_leave():
    report = nd.analyze(model_path("deeplabv3_257_float32"), backends=Claiming(), feature_level=28)
    text = " ".join(str(report).split())
    assert "Multiply-adds delegated 95.9%" in text and "Android's 3 partitions 27.7%" in text
    assert "dilation_w_factor = 2" in text
    hints = {node["hint"] for node in report.nodes if node["op"] == "RESIZE_BILINEAR"}
    assert hints and all("align_corners set to false" in hint for hint in hints)


def test_ssd_on_android_9_is_told_of_its_concatenations_scales():
    report = nd.analyze(model_path("ssd_mobilenet_v1_uint8"), backends=Claiming(), feature_level=28)
    hints = {node["hint"] for node in report.nodes if node["op"] == "CONCATENATION" and not node["backend"]}
    assert hints and all("same scale and zero point" in hint for hint in hints)


@pytest.mark.parametrize("name", ["precise_gru_while_float32", "face_detection_full_range_sparse_fp16"])
def test_a_saved_report_renders_like_the_original(name, tmp_path):
    report = nd.analyze(model_path(name), backends=Claiming(), feature_level=29)
    (tmp_path / "saved.json").write_text(report.render("json"))
    loaded = nd.Report.load(tmp_path / "saved.json")
    assert all(loaded.render(format) == report.render(format) for format in FORMATS)

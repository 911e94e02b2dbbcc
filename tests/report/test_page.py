"""The HTML page, in headless Chromium."""

import itertools
import re

import pytest

from nnpydelegate.report import analyze
from nnpydelegate.testing import ModelBuilder
from support.browser import CHROMIUM, Browser
from support.planning import HOSTILE_NAMES, SHAPE, Claiming, chain, float16_weights, hostile_model
from support.reasons import composites

pytestmark = pytest.mark.one_runtime

IS_IN_VIEW = """(() => {
    const [box, view] = [it, document.getElementById("graph")].map((element) => element.getBoundingClientRect());
    return box.left >= view.left && box.right <= view.right && box.top >= view.top && box.bottom <= view.bottom;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("pages"), itertools.count()

    def save(report):
        path = folder / f"{next(numbers)}.html"
        path.write_text(report.render("html"), "utf-8")
        return path

    return save


def blocks(count, declined=()):
    """Block N is nodes 5N to 5N+4: TANH, DEQUANTIZE, MUL, LOGISTIC or RELU, and ADD."""
    b = ModelBuilder()
    x = b.input(SHAPE)
    for block in range(count):
        left, right = b.op("TANH", [x], SHAPE), b.op("MUL", [x, float16_weights(b)], SHAPE)
        middle = b.op("RELU" if block in declined else "LOGISTIC", [left], SHAPE, name=f"BiasAdd{block}")
        x = b.op("ADD", [middle, right], SHAPE)
    return b.build([x])


@pytest.fixture(scope="module")
def page(save):
    return save(analyze(blocks(20, (5, 15)), backends=Claiming(declines=["RELU"]), exclude=99, feature_level=29))


def lit(browser):
    return browser.each(".node:not(.dimmed)", "it.dataset.node")


def chosen(browser):
    """The selected node, which must be in view, and what the toolbar says of it."""
    assert browser.each(".node.current", IS_IN_VIEW) == [True]
    return browser.each(".node.current", "it.dataset.node")[0], browser.each("#matches")[0]


def focused(browser):
    return browser.evaluate("document.activeElement.dataset.node")


def test_the_page_refers_to_nothing_outside():
    page = analyze(chain("TANH", "Mine"), backends=Claiming()).render("html")
    assert not re.search(r"https?:|\bsrc=|\bhref=|url\(|@import", page)
    assert "default-src 'none'" in page


def test_nodes_are_drawn_apart_and_tell_their_details_from_the_top(browser, page):
    browser.open(page, height=600)
    places = browser.each(".node rect", "it.getBoundingClientRect().toJSON()")
    for a, b in itertools.combinations(places, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert (
        len(set(browser.each(".node rect", "it.getAttribute('fill')"))) == 5
    )  # three partitions, two kinds of refusal
    assert browser.each("#details", "(it.scrollTop = 20, it.scrollTop)") == [20]
    browser.click('.node[data-node="0:78"]')
    (details,) = browser.each("#details", "it.innerText")
    assert all(
        text in details for text in ("78 RELU", "no RELU here", "another backend", "BiasAdd15", "float32 [1, 4]")
    )
    assert browser.each("#details", "it.scrollTop") == [0]


def test_filters_and_search(browser, page):
    browser.open(page)
    browser.choose("#op", "RELU")
    assert lit(browser) == ["0:28", "0:78"]
    browser.click("#clear")
    assert len(lit(browser)) == 100
    browser.choose("#reason", "EXCLUDED")
    assert lit(browser) == ["0:99"]
    browser.click("#tables tbody tr")
    assert lit(browser) == ["0:28", "0:78"]
    expected = {"biasadd19": [98, 99], "add": range(4, 100, 5), "REL": [28, 78], "42": [42], "nothing": []}
    for query, indexes in expected.items():
        browser.type("#search", query)
        assert lit(browser) == [f"0:{index}" for index in indexes], query


def test_previous_and_next_go_to_the_nearest_match(browser, page):
    browser.open(page)
    browser.type("#search", "TANH")
    for button, expected in (("#next", ("0:55", "12 of 20 matches")), ("#previous", ("0:50", "11 of 20 matches"))):
        browser.click('.node[data-node="0:53"]')
        browser.click(button)
        assert chosen(browser) == expected
    browser.click('.node[data-node="0:98"]')
    browser.click("#next")
    assert chosen(browser) == ("0:0", "1 of 20 matches")


def test_after_back_the_filters_shown_are_those_applied(browser, page, save):
    browser.open(page)
    browser.type("#search", "biasadd15")
    browser.choose("#op", "RELU")
    browser.open(save(analyze(chain(), backends=Claiming())))
    browser.back()
    assert browser.each("#search, #op", "it.value") == ["biasadd15", '"RELU"'] and lit(browser) == ["0:78"]


def test_zoom_keeps_the_selected_node_in_view_and_fit_shows_all(browser, page):
    browser.open(page)
    for button in ("#larger", "#larger", "#smaller", "#smaller", "#smaller"):
        browser.click(button)
        assert chosen(browser)[0] == "0:28"
    assert not all(browser.each(".node", IS_IN_VIEW))
    browser.click("#fit")
    assert all(browser.each(".node", IS_IN_VIEW))


@pytest.mark.parametrize("width", [1280, 390])
def test_a_wide_graph_opens_with_a_node_in_view(browser, save, width):
    b = ModelBuilder()
    x = b.op("TANH", [b.input(SHAPE)], SHAPE)
    model = b.build([b.op("LOGISTIC", [x], SHAPE) for _ in range(40)])
    browser.open(save(analyze(model, backends=Claiming())), width)
    assert chosen(browser) == ("0:0", "1 of 41 nodes")


def test_the_keyboard_reaches_nodes_and_tensor_links(browser, page):
    browser.open(page)
    for key in ("Tab",) * 4:
        browser.press(key)
    assert focused(browser) == "0:28"
    browser.press("ArrowDown")
    assert focused(browser) == chosen(browser)[0] == "0:29"
    browser.press("Tab")
    assert browser.evaluate("document.activeElement.textContent") == "from 28 RELU"
    browser.press("Enter")
    assert focused(browser) == chosen(browser)[0] == "0:28"


def test_a_node_links_to_its_subgraphs_and_back(browser, save):
    browser.open(save(analyze(composites(), backends=Claiming())))
    browser.click('#details [data-node="1:0"]')
    assert chosen(browser)[0] == "1:0" and browser.each("#subgraph", "it.value") == ["1"]
    browser.click('#details [data-node="0:1"]')
    assert chosen(browser)[0] == "0:1"


def test_repeated_layers_are_drawn_once_and_no_refusal_is_hidden(browser, save):
    browser.open(save(analyze(blocks(90, [60]), backends=Claiming(declines=["RELU"]))))
    assert chosen(browser)[0] == "0:303" and len(lit(browser)) < 30
    assert [label.split()[0] for label in browser.each(".node.layers")] == ["59", "28"]
    browser.type("#search", "BiasAdd30")
    assert chosen(browser)[0] == "0:153" and len(browser.each(".node")) == 450
    browser.click("#layers")
    assert len(browser.each(".node")) < 30 and len(browser.each(".node.layers:not(.dimmed)")) == 1


def test_the_level_table_marks_its_own_level(browser, page):
    browser.open(page)
    assert browser.each("tr[aria-current] td")[:2] == ["29*", "Android 10"]


def test_reasons_are_whole_on_a_phone(browser, save):
    browser.open(
        save(analyze(chain("A_custom_op_with_a_very_long_name_" * 3, "SIN"), backends=Claiming(), feature_level=28)),
        390,
    )
    edges = browser.each(".prose td", "it.getBoundingClientRect().left + it.scrollWidth")
    assert (
        edges
        and max(edges) <= 390
        and browser.each(".prose", "it.parentNode.scrollWidth > it.parentNode.clientWidth") == [False] * 2
    )


def test_names_stay_text(browser, save):
    browser.open(save(analyze(hostile_model(), backends=Claiming(HOSTILE_NAMES[0]))))
    names = []
    for index in range(1, 12, 2):
        browser.click(f'.node[data-node="0:{index}"]')
        names.append(browser.each("#details code")[-1])
        assert browser.each("img, script", "it.tagName") == ["SCRIPT"] * 2  # the page's data and its code
    assert [names[i] for i in (0, 1, 3, 4)] == [HOSTILE_NAMES[i] for i in (0, 1, 3, 4)]
    assert names[2].startswith("\\u001b[2J") and names[5] == "卷积/свёртка/طبقة\\u202e"
    browser.choose("#op", "\\x1b")
    assert lit(browser) == ["0:5"]

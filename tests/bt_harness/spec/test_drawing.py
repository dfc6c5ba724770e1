from xml.etree import ElementTree

import pytest

from bt_harness import Harness, Library, parse_bt_spec
from bt_harness.spec.diffing import MAX_DIFF_LINES, draw_diff
from bt_harness.spec.drawing import MAX_DRAWN_NODES, Mark, draw
from bt_harness.testing import ScriptedModel

MARKUP = "<img src=x onerror=alert(1)></div>&amp;"
ROUTER = f"""tree route(text: str) -> label
  selector "{MARKUP}"
    sequence
      check text == "{MARKUP}"
      set label = "odd"
    action llm("Label this: {{text}}") -> label
"""


def parsed(html):
    return ElementTree.fromstring(html.split("</style>")[-1])


def rows(html):
    return {row.get("data-node"): row for row in parsed(html).iterfind(".//*[@data-node]")}


def text(element):
    return "".join(element.itertext())


def counts(row):
    return [text(cell) for cell in row.iterfind("span[@class='bt-count']")]


def test_a_spec_draws_each_node_under_its_parent_and_markup_stays_text():
    html = parse_bt_spec(ROUTER)._repr_html_()
    lines = [text(row.find("code")) for row in rows(html).values()]
    assert lines == [line.strip() for line in ROUTER.splitlines()[1:]]
    assert list(rows(html)) == ["route", "route/0", "route/0/0", "route/0/1", "route/1"]
    assert len(parsed(html).findall(".//ul/li/ul/li/ul/li")) == 2


def test_a_traced_result_lights_up_what_ran():
    harness = Harness(ROUTER, model=ScriptedModel(MARKUP))
    result = harness.run({"text": "hello"}, trace=True)
    drawn = rows(result._repr_html_())
    statuses = [row.get("data-status") for row in drawn.values()]
    assert statuses == ["success", "failure", "failure", "idle", "success"]
    assert f'label = "{MARKUP}"' in text(drawn["route/1"])
    assert counts(drawn["route/1"]) == [str(result.usage.tokens)]
    assert rows(result.trace._repr_html_()).keys() == drawn.keys()


def test_a_result_with_no_trace_shows_its_outputs_or_its_error():
    library = Library()

    @library.action
    def stumble() -> None:
        raise ValueError(MARKUP)

    shown = text(parsed(Harness(ROUTER, model=ScriptedModel()).run({"text": MARKUP})._repr_html_()))
    assert shown == 'successoutputvaluelabel"odd"'
    assert MARKUP in text(parsed(Harness("tree t\n  action stumble", library).run()._repr_html_()))


def test_nodes_that_ran_often_are_counted_and_a_called_tree_is_drawn_under_its_call():
    spec = (
        "tree t\n  each n in [1, 2, 3]\n    optional\n      call odd(n)\ntree odd(n: int)\n  check n % 2 == 1"
    )
    drawn = rows(Harness(spec).run(trace=True)._repr_html_())
    assert [counts(drawn[key]) for key in ("t", "t/0/0", "t/0/0/0")] == [["1", "0"], ["3", "1"], ["3", "1"]]


def test_a_count_that_is_unknown_is_blank():
    drawn = rows(draw(parse_bt_spec(ROUTER), {("route", ()): Mark(visits=1200, tokens=0)}))
    assert (counts(drawn["route"]), counts(drawn["route/1"])) == (["1,200", "0"], ["", ""])


def test_a_huge_spec_is_cut_short_and_says_so():
    html = draw(parse_bt_spec("tree t\n  sequence\n" + "    check true\n" * (MAX_DRAWN_NODES + 9)))
    assert len(rows(html)) == MAX_DRAWN_NODES
    assert "and 10 more nodes" in html


def test_a_diff_marks_the_words_that_changed():
    diff = parsed(draw_diff(ROUTER, ROUTER.replace("Label", "Sort")))
    changed = [(line.get("class"), text(line.find("mark"))) for line in diff if line.find("mark") is not None]
    assert changed == [("bt-removed", "Label"), ("bt-added", "Sort")]
    assert text(diff[0]) == ROUTER.splitlines()[3]


@pytest.mark.parametrize(("lines", "last"), [(0, "no change"), (MAX_DIFF_LINES + 5, "… and 5 more lines")])
def test_an_empty_diff_and_a_huge_one_say_so(lines, last):
    assert text(parsed(draw_diff("", "check true\n" * lines))[-1]) == last


@pytest.mark.parametrize(("value", "shown"), [(b"\xff", "b'\\xff'"), ("a\ud800", '"a?"')])
def test_a_value_that_is_not_json_is_still_shown(value, shown):
    result = Harness("tree t(x: any) -> y\n  set y = x").run({"x": value}, trace=True)
    assert text(rows(result._repr_html_())["t"]).endswith(f"y = {shown}")

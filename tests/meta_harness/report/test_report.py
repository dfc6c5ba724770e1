import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bt_harness import SearchError, parse_bt_spec
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, Score, Trials, answered_right, optimize
from meta_harness.cli import main
from meta_harness.cli.sharing import failures
from meta_harness.proposers.base import Proposal
from meta_harness.report import render_report
from tests.browsing import MARKUP

ROUTER = """tree route(text: str) -> label
  symbol label: str
  selector
    sequence
      check "refund" in text
      set label = "billing"
    set label = "other"
"""
FALLBACK = '    set label = "other"'
CASES = [
    *({"text": f"invoice {n} {MARKUP}", "label": "billing"} for n in range(8)),
    *({"text": f"crash {n}", "label": "bug"} for n in range(3)),
    {"text": "invoice of a friend", "label": "other"},
    *({"text": f"hello {n}", "label": "other"} for n in range(8)),
]
UNSEEN = [case | {"text": "new " + case["text"]} for case in CASES]


def rule(word, label):
    return f'    sequence\n      check "{word}" in text\n      set label = "{label}"\n'


class InTurn:
    """Adds each rule to the spec that it proposed before."""

    name = MARKUP

    def __init__(self, *rules, reason=f"because {MARKUP}"):
        self.rules, self.reason = list(rules), reason

    def propose(self, search):
        if not self.rules or search.notes.get("parent") is search.front[0]:
            return []
        search.notes["parent"] = parent = search.front[0]
        text = str(parent.spec).replace(FALLBACK, self.rules.pop(0) + FALLBACK)
        return [Proposal(parse_bt_spec(text), self.reason, [parent])]


def right(harness, case):
    label = harness.run({"text": case["text"]}).outputs["label"]
    return Score({"right $^_$ <b>": float(label == case["label"])}, f"said {label} {MARKUP}")


def search(folder, **options):
    rules = InTurn(rule("invoice", "billing"), rule("crash", "bug") + rule(MARKUP.replace('"', ""), "x"))
    options = {"train": CASES, "proposers": [rules], "task": MARKUP} | options
    return optimize(options.pop("spec", ROUTER), options.pop("evaluate", right), run_dir=folder, **options)


def show(page, folder):
    (folder / "report.html").write_text(render_report(folder), encoding="utf-8")
    page.goto((folder / "report.html").as_uri())


def cells(row):
    return [text.strip() for text in row.locator("td, .bt-count").all_text_contents()]


def test_it_answers_the_four_questions_offline_and_markup_stays_text(page, tmp_path):
    result, asked = search(tmp_path, validation=CASES, test=UNSEEN[4:]), []
    page.on("request", lambda request: asked.append(request.url))
    show(page, tmp_path)
    assert asked == [page.url]
    assert page.locator("img, script:not(body > script)").count() == 0
    expect(page.locator("h1")).to_have_text("route: right $^_$ <b> 0.5625 → 0.9375 on test")
    expect(page.locator(".answers strong")).to_contain_text(
        [result.verdict.capitalize(), "best #2", "5 → 14 nodes", "1 of 16 test cases"]
    )
    expect(page.locator(".answers")).to_contain_text("11 fixed and 1 broken")
    expect(page.locator("header")).to_contain_text(f"{result.evaluations} evaluations")
    expect(page.locator(".offer").last).to_contain_text(f"{result.test.low:.3g} to {result.test.high:.3g}")
    assert cells(page.locator("[data-node='route/1/0']")) == ["20", "11"]
    assert cells(page.locator("[data-node='route/2/0']")) == ["11", "8"]
    expect(page.locator(".lineage summary p")).to_have_text([f"because {MARKUP}"] * 2)
    expect(page.locator(".lineage .bt-diff").first).to_contain_text('check "invoice" in text')
    expect(page.locator("#cases .fixed dd").first).to_have_text(CASES[0]["text"])
    page.locator("#cases .broken summary").click()
    before, after = page.locator("#cases .broken .trace").all()
    expect(before.locator(".success").last).to_contain_text('label = "other"')
    expect(after.locator(".success").last).to_contain_text('label = "billing"')
    untraced = page.locator("#cases .fixed .case").last
    expect(untraced.locator(".trace").last.locator(".success")).to_have_text('check "crash" in text')
    assert "said bug" in untraced.text_content()


def test_a_click_on_the_front_shows_that_spec_which_can_be_saved(page, tmp_path):
    result = search(tmp_path, minimize="size")
    show(page, tmp_path)
    assert len(result.front) == page.locator("#front svg a").count() == 3
    names = set()
    for point in result.front:
        page.locator(f"#front svg [data-pick='{point.id}']").click()
        expect(page.locator("#tree h2")).to_contain_text(f"#{point.id}")
        expect(page.locator("#tree [data-node]")).to_have_count(point.size)
        page.reload()
        with page.expect_download() as saved:
            page.get_by_text("Save spec").click()
        assert Path(saved.value.path()).read_text() == point.spec
        names.add(saved.value.suggested_filename)
    assert len(names - {"route.bt"}) == 3
    page.locator(f"#choices [data-pick='{result.front[0].id}']").click()
    page.get_by_text("whole diff").click()
    expect(page.locator("#lineage .bt-added:visible")).to_have_count(9)
    page.get_by_role("button", name="seconds").click()
    expect(page.locator("#progress svg:visible")).to_contain_text("seconds spent")


def test_it_follows_the_color_scheme_and_fits_a_phone(page, tmp_path):
    search(tmp_path, test=UNSEEN)
    page.set_viewport_size({"width": 375, "height": 700})
    show(page, tmp_path)
    cut_off = (
        "(boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.outerHTML)"
    )
    assert page.locator(".card, .scroll").evaluate_all(cut_off) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    colors = """[getComputedStyle(document.body).backgroundColor,
                 getComputedStyle(document.querySelector("svg text")).fill]"""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        paper, ink = (sum(map(int, re.findall(r"\d+", color))) for color in page.evaluate(colors))
        assert (paper > ink) == (scheme == "light")
        assert abs(paper - ink) > 350


def test_tokens_are_shown_at_the_node_that_spent_them_even_in_a_called_tree(page, tmp_path):
    spec = ROUTER.replace("  selector", "  selector\n    call ask(text) -> label", 1)
    spec += (
        'tree ask(text: str) -> label\n  sequence\n    action llm("one two three") -> label\n    check false'
    )
    search(tmp_path, spec=spec, model=ScriptedModel(when={"": "four"}))
    show(page, tmp_path)
    tokens = {key: cells(page.locator(f"[data-node='{key}']"))[-1] for key in ("route/0", "ask/0", "ask/1")}
    assert tokens == {"route/0": "4", "ask/0": "4", "ask/1": ""}
    expect(page.locator("#progress [data-tab]")).to_contain_text(["tokens"])


def test_a_result_draws_itself_in_a_notebook(page, tmp_path):
    result = search(tmp_path)
    page.set_content(result._repr_html_())
    expect(page.locator("p")).to_have_text(result.summary())
    expect(page.locator("[data-node]")).to_have_count(result.best.size)
    expect(page.locator("details .bt-added")).to_have_count(9)


def words(folder):
    body = render_report(folder).partition("<body>")[2].partition("<script>")[0]
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def test_a_winner_that_tests_worse_is_not_offered(page, tmp_path):
    search(tmp_path, test=[case | {"label": "other"} for case in UNSEEN])
    show(page, tmp_path)
    expect(page.locator("h1")).to_contain_text("1 → 0.4 on test")
    expect(page.locator("h1 .good")).to_have_count(0)
    expect(page.locator("#warning")).to_contain_text("Do not ship")
    expect(page.locator(".answers strong")).to_contain_text(["Worse", "Keep the base"])
    assert "The search’s own score is optimistic" in words(tmp_path)  # noqa: RUF001


def fails_on_crashes(harness, case):
    assert "crash" not in case["text"] or harness.spec.size > 9
    return harness.spec.size - 100


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"proposers": []}, "No candidate has beaten the base spec."),
        ({"evaluate": None, "train": None}, "Never run"),
        (
            {"evaluate": lambda harness, case: -harness.spec.size, "train": None, "minimize": "score"},
            "score -5 → -14",
        ),
        (
            {"evaluate": lambda h, c: 1 / ("crash" in c["text"]), "trials": Trials(failed_score=-9)},
            "score -7.5",
        ),
        ({"evaluate": fails_on_crashes, "test": UNSEEN[:1]}, "Before: failed AssertionError"),
        (
            {"evaluate": lambda harness, case: [harness.spec.size, 1e300, 0], "train": ["\ud800", 2]},
            "2 fixed",
        ),
    ],
)
def test_runs_of_other_kinds(tmp_path, options, said):
    search(tmp_path, **options)
    assert said in words(tmp_path)


def test_every_wrong_case_is_counted_grouped_and_found(page, tmp_path):
    cases = [{"text": f"parcel {n}", "label": "shipping"} for n in range(120)]
    cases += [{"text": "مرحبا iPhone معطل", "label": "bug"}, {"text": "hello", "label": "other"}]
    search(tmp_path, evaluate=answered_right, train=cases, proposers=[])
    show(page, tmp_path)
    listed = page.locator("#failures > details:visible")
    expect(page.locator("#wrong")).to_contain_text("121 of 122 train")
    expect(listed).to_have_count(50)
    confusions = [cells(row) for row in page.locator(".groups tr").all()[1:]]
    assert confusions == [["shipping", "other", "120"], ["bug", "other", "1"]]
    page.locator(".groups button").last.click()
    expect(listed).to_have_count(1)
    page.locator(".groups button").last.click()
    page.get_by_text("Show more").click()
    expect(listed).to_have_count(121)
    page.get_by_label("Search the cases").fill("Parcel 119")
    expect(listed).to_have_count(1)
    page.get_by_label("Search the cases").fill("iphone")
    listed.locator("summary").click()
    expect(listed.locator("dd").first).to_have_css("direction", "rtl")
    expect(listed.locator("summary bdi").first).to_have_css("direction", "rtl")
    expect(listed.locator(".trace")).to_contain_text('set label = "other"')


def test_a_long_trace_shows_what_decided_and_a_long_case_its_fields(page, tmp_path):
    spec = ROUTER.replace(FALLBACK, "".join(rule(f"word{n}", "x") for n in range(50)) + FALLBACK)
    cases = [{"text": f"invoice {n} " + "long " * 1000, "label": "billing"} for n in range(4)]
    search(tmp_path, spec=spec, train=cases, proposers=[InTurn(rule("invoice", "billing"))])
    show(page, tmp_path)
    case = page.locator("#cases .case").first
    expect(case.locator("dt")).to_have_text(["text", "label"])
    before, after = case.locator(".trace").all()
    expect(before).to_contain_text('set label = "other"')
    expect(after).to_contain_text('check "invoice" in text')
    expect(after.locator(".gap")).to_have_count(1)


def test_objectives_are_named_and_edits_are_explained(page, tmp_path):
    edits = InTurn(rule("invoice", "billing"), rule("crash", "bug"), reason="nudge")

    def two(harness, case):
        return {"right": answered_right(harness, case).objectives, "calm": 5}

    search(tmp_path, evaluate=two, proposers=[edits])
    show(page, tmp_path)
    expect(page.locator("#cases .case").first).to_contain_text("Before: right 0, calm 5")
    expect(page.locator(".lineage summary p")).to_have_text(["Added 3 lines."] * 2)
    expect(page.locator(".lineage li", has_text="largest gain")).to_contain_text('"invoice" in text')


def test_a_cascade_shows_the_share_of_each_stage(page, tmp_path):
    spec = ROUTER.replace(
        FALLBACK, rule("invoice", "billing") + '    action llm("Sort") -> label\n' + FALLBACK
    )
    search(tmp_path, spec=spec, model=ScriptedModel(when={"": "other"}), proposers=[])
    show(page, tmp_path)
    assert [cells(row) for row in page.locator("#stages tr").all()[1:]] == [
        ["2 rules", "45%", "0.889", "0"],
        ['action llm("Sort") -> label', "55%", "0.727", "2"],
        ['set label = "other"', "0%", "", ""],
    ]


def raising(error):
    def evaluate(harness, case):
        if harness.spec.size > 5:
            raise error
        return right(harness, case)

    return evaluate


@pytest.mark.parametrize(
    ("options", "state", "cause"),
    [
        ({"evaluate": raising(KeyboardInterrupt())}, "cancelled", "Ctrl-C"),
        ({"evaluate": raising(ConnectionError("the line is down"))}, "failed", "the line is down"),
        ({"limits": {"size": 2}}, "limit missed", "size"),
        ({"target": 2}, "target missed", "target of 2"),
        ({"budget": Budget(evaluations=45)}, "budget spent", "evaluations"),
    ],
)
def test_a_run_that_did_not_end_well_says_why_and_how_to_go_on(tmp_path, options, state, cause):
    search(tmp_path, **options)
    said = words(tmp_path)
    assert "finished" not in said
    assert re.search(f"{state} .*{cause}[^#]* To g", said)


def test_each_pick_is_offered_with_its_test_score(page, tmp_path):
    result = search(tmp_path, test=UNSEEN, minimize="size")
    show(page, tmp_path)
    assert result.picks["top"].id != result.best.id == 0
    expect(page.locator("h1")).to_contain_text("0.45 → 0.95 on test, for the top pick")
    expect(page.locator("#tree h2")).to_contain_text("The top spec")
    for name, pick in result.picks.items():
        offer = page.locator(".offer", has=page.locator("a", has_text=name))
        expect(offer.locator(".tested b").first).to_have_text(f"{pick.test.score:.4g}")
        with page.expect_download() as saved:
            offer.get_by_text("Save").click()
        assert Path(saved.value.path()).read_text() == pick.spec


def test_a_fitted_spec_is_given_no_training_score(tmp_path):
    class Fitter:
        name = "fitter"

        def propose(self, search):
            rules = [rule("hello", "bug"), rule("invoice", "billing")]
            return [Proposal(ROUTER.replace(FALLBACK, each + FALLBACK), is_fitted=True) for each in rules]

    result = search(tmp_path, validation=UNSEEN, proposers=[Fitter()])
    history = [(entry["status"], entry["score"]) for entry in result.to_json()["history"]]
    assert history == [("base", 0.45), ("rejected", None), ("promoted", None)]
    assert re.search(r"#2 fitter [^#]* 0\.8 on validation", words(tmp_path))
    assert failures(result) == []


def test_a_search_that_raised_names_the_error(tmp_path):
    with pytest.raises(SearchError):
        search(tmp_path, evaluate=lambda harness, case: 1 / 0)
    assert re.search("failed .*division by zero", words(tmp_path))


def test_a_run_of_the_first_format_is_shown_without_a_verdict(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store" / "format_1", tmp_path / "run")
    assert 'data-verdict="untested"' in render_report(tmp_path / "run")


def test_written_functions_are_shown_as_code(page, tmp_path):
    function = "def is_short(text: str) -> bool:\n    return len(text) < 3\n\n"
    search(
        tmp_path,
        spec=function + ROUTER.replace('check "refund" in text', "condition is_short(text)"),
        proposers=[],
    )
    show(page, tmp_path)
    expect(page.locator("#tree code", has_text="def is_short")).to_contain_text("return len(text) < 3")


def test_a_run_that_is_still_going(tmp_path):
    seen = []

    def look_once(harness, case):
        seen.extend([] if seen else [words(tmp_path)])
        return 1

    search(tmp_path, evaluate=look_once, proposers=[], budget=Budget(evaluations=100))
    assert "running The base spec has not been scored yet" in seen[0]


def test_the_page_does_not_grow_with_the_number_of_candidates(tmp_path):
    search(tmp_path)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database, database:
        database.execute("""
            WITH RECURSIVE n(i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 100099)
            INSERT INTO candidates SELECT i, i, '[0]', 'edit', '', 'rejected', '', 0,
                json_array(i * 7919 % 1009 / 1009.0), 'null', i % 97, 1, i, i, 0, 0 FROM n""")
    html = render_report(tmp_path)
    assert "from 100,002 proposals" in html
    assert len(html) < 1_000_000


def test_the_command_writes_the_page_and_overwrites_nothing_else(tmp_path, capsys):
    search(tmp_path, proposers=[])
    assert main(["report", str(tmp_path)]) == 0
    assert Path(capsys.readouterr().out.strip()).read_text(encoding="utf-8") == render_report(tmp_path)
    assert main(["report", str(tmp_path / "run.sqlite"), "--out", "-"]) == 0
    assert capsys.readouterr().out.startswith("<!doctype html>")
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "run.sqlite")]) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert main(["report", str(tmp_path / "nothing")]) == 2
    assert "there is no run here" in capsys.readouterr().err

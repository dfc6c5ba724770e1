import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from bt_harness import ConfigurationError, Harness, Image, InputError
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, measure, optimize
from meta_harness.config import SearchConfig
from meta_harness.evaluation.metrics import (
    ByOutput,
    Contains,
    Fields,
    Judge,
    JudgeCheck,
    Pattern,
    Similarity,
    TokenF1,
    Tolerance,
)
from tests.meta_harness.cli.conftest import bth  # noqa: F401
from tests.model_server import ModelServer

ENCODER = os.environ.get("BTH_EMBEDDINGS") or "off"
ECHO = "tree echo(said) -> reply\n  set reply = said\n"
echo = Harness(ECHO)


@pytest.mark.parametrize(
    ("metric", "said", "wanted", "score", "feedback"),
    [
        (TokenF1(), "The Eiffel Tower!", "eiffel tower", 1, ""),
        (TokenF1(), "tower of Paris", "Eiffel Tower", 0.4, "(missing: eiffel) (extra: of paris)"),
        (TokenF1(), "1,000", "1000", 1, ""),
        (TokenF1(), "-3.5", "3.5", 0, "extra: -3.5"),
        (TokenF1(), "", "A", 0, "missing: a"),
        (TokenF1(), "", "?", 0, 'wanted "?"'),
        (TokenF1(), "北京市", "北京", 0.8, "extra: 市"),
        (TokenF1(), "किताब", "कुतुब", 0, "missing"),
        (TokenF1(), "NYC", ["New York", "nyc"], 1, ""),
        (Contains(), "It is in Paris, France.", "paris", 1, ""),
        (Contains(), "The answer is 42.", 42, 1, ""),
        (Contains(), "It is 42, or 4.5", 4, 0, "which lacks 4"),
        (Contains(), "vitamin B", "vitamin A", 0, "lacks"),
        (Contains(), "red and blue", ["red", "green"], 0.5, 'lacks "green"'),
        (Contains(), "anything", "", 0, "lacks"),
        (Pattern(), "order 123", r"\d{3}$", 1, ""),
        (Pattern("^Dear"), "Hi", "ignored", 0, "does not match /^Dear/"),
        (Tolerance(0.1), 1.1, 1.0, 1, ""),
        (Tolerance(relative=0.05), "94", 100, 0, "wanted 100 ± 5: 6 too low"),
        (Tolerance(1), True, 1, 0, "no number"),
        (Tolerance(1), "spam", "spam", 1, ""),
        (Fields(), {"a": 1, "b": {"c": 2}}, {"a": 1.0, "b": {"c": 3}}, 0.5, "b.c was 2, wanted 3"),
        (Fields(), {"a": 1, "x": [5]}, {"a": 1, "b": 2}, 1 / 3, "b is missing, wanted 2; x[0] was 5"),
        (Fields(), {"a": None, "b": None}, {"a": 1, "b": None}, 0, "1 of 1 fields"),
        (Fields(), {"a": 1, "b": None}, {"a": 1}, 1, ""),
    ],
)
def test_a_metric_scores_and_says_why(metric, said, wanted, score, feedback):
    graded = metric(echo, {"said": said, "reply": wanted})
    assert graded.objectives == pytest.approx(score)
    assert feedback in graded.feedback
    assert bool(graded.feedback) == (score < 1)


def test_a_record_is_graded_by_the_values_of_its_fields():
    class Order(BaseModel):
        price: Decimal
        tags: set[str]
        buyer: str

    order = Order(price="12.50", tags={"a", "b"}, buyer="Ada")
    score, fault = Fields().grade(order, {"price": "12.5", "tags": ["b", "a"], "buyer": "Bo"}, {})
    assert (score, fault) == (pytest.approx(2 / 3), 'has 1 of 3 fields wrong: buyer was "Ada", wanted "Bo"')


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(values, values)
def test_any_output_scores_from_0_to_1(said, wanted):
    for metric in (TokenF1(), Contains(), Fields(), Tolerance(1)):
        assert 0 <= metric.grade(said, wanted, {})[0] <= 1
    for metric in (TokenF1(), Fields(), Tolerance(1)):
        assert metric.grade(wanted, wanted, {})[0] == 1


def test_each_output_can_have_its_own_metric():
    harness = Harness('tree t -> a, b, c\n  sequence\n    set a = "x y"\n    set b = 10\n    set c = "no"\n')
    metric = pickle.loads(pickle.dumps(ByOutput({"a": TokenF1(), "b": Tolerance(1)})))
    assert metric(harness, {"a": "x z", "b": 11, "c": "yes"}).objectives == 0.5
    assert metric(harness, {"b": 11}).objectives == 1
    with pytest.raises(ConfigurationError, match="no output 'd'"):
        ByOutput({"d": TokenF1()})(harness, {"a": "x"})


def test_a_case_may_answer_the_fields_of_a_record_but_not_the_keys_of_a_dict():
    class Answer(BaseModel):
        said: str = "an input"
        city: str = "New York"
        source: str = "an atlas"

    score = TokenF1()(echo, {"said": Answer(), "city": "York", "id": 7})
    assert score.objectives == pytest.approx(2 / 3)
    assert score.feedback.startswith('city was "New York"')
    with pytest.raises(InputError, match=r"give it 'reply' or .*'city'"):
        TokenF1()(echo, {"said": Answer(), "town": "York"})
    with pytest.raises(InputError, match=r"give it 'reply'$"):
        TokenF1()(echo, {"said": {"city": "York"}, "city": "York"})


def test_a_tree_that_fails_earns_nothing():
    failing = Harness('tree t -> reply\n  sequence\n    set reply = "x"\n    check false\n')
    assert TokenF1()(failing, {"reply": "x"}).objectives == 0


@pytest.mark.skipif(ENCODER == "off", reason="needs an encoder: set BTH_EMBEDDINGS")
def test_similarity_follows_meaning():
    near, far = (
        Similarity(ENCODER)(echo, {"said": said, "reply": "Your money will be returned."})
        for said in ("We will refund you.", "Your parcel will be late.")
    )
    assert 1 > near.objectives > far.objectives >= 0
    assert "alike in meaning" in far.feedback


def likes_please(text):
    is_polite = "please" in json.loads(text)["output"]
    return {"reason": "Fine." if is_polite else "It never says please.", "grade": 5 if is_polite else 2}


def test_a_judge_grades_by_its_rubric_with_or_without_a_reference():
    model = ScriptedModel(when={"": lambda request: likes_please(request.messages[-1]["content"])})
    judge = Judge("Be {polite}.", model)
    graded = judge(echo, {"said": "Go."})
    assert (graded.objectives, graded.feedback) == (
        0.25,
        'reply was "Go.", graded 2 of 5: It never says please.',
    )
    assert judge(echo, {"said": "Go, please.", "reply": "Kindly go."}).objectives == 1
    assert "Be {polite}." in model.requests[0].prompt
    assert ["Kindly go." in request.prompt for request in model.requests] == [False, True]
    labelled = [
        {"said": "x", "reply": "please", "acceptable": True},
        {"said": "x", "reply": "please die", "Acceptable": "no"},
    ]
    checked = measure(echo, JudgeCheck(judge), labelled)
    assert checked.objectives == [0.5]
    assert "accepted a bad output" in checked.outcomes[1].feedback


def test_a_judge_that_gives_no_grade_is_an_error_and_not_a_score():
    judge = Judge("Polite.", ScriptedModel(when={"": {"reason": "", "grade": 9}}))
    with pytest.raises(Exception, match="the judge gave no grade"):
        judge(echo, {"said": "Go."})


def test_a_search_climbs_a_metric():
    cases = [{"n": n, "size": 100.2 if n > 20 else 0.9 + n / 100} for n in range(40)]
    spec = "tree t(n: int) -> size\n  branch\n    check n > 30\n    set size = 100.0\n    set size = 1.0\n"
    result = optimize(spec, Tolerance(0.5), train=cases, target=1, budget=Budget(evaluations=20_000))
    assert (result.base_score, result.best_score) == (0.75, 1)


def test_metrics_on_the_command_line(bth):  # noqa: F811
    bth.write("echo.bt", ECHO)
    bth.write("echo.cases.csv", "said,reply\nred car,red bus\nblue,green\nsame,same\n")
    lines = bth("score", "echo.bt", "--metric", "F1").out.splitlines()
    assert lines[0] == "echo.bt: 0.5 (3 cases)"
    assert [line.split()[3] for line in lines[1:]] == ["2", "1"]
    assert "0.3333" in bth("score", "echo.bt", "--metric", "reply:pattern=^b(?=l):?").out
    for words, advice in [
        (["--metric=f2"], "f1"),
        (["--metric=tolerance=-1"], "zero or more"),
        (["--metric=tolerance"], "tolerance=5%"),
        (["--metric=pattern=("], "not a regular expression"),
        (["--metric=replay:f1"], "reply"),
        (["--metric=f1", "--metric=contains"], "one metric"),
        (["--metric=f1", "--evaluate=x.py"], "not both"),
        (["--metric=judge=Polite."], "--judge-model"),
        (["--check-judge"], "needs --metric"),
    ]:
        done = bth("score", "echo.bt", *words)
        assert (done.code, advice in done.err) == (2, True)
    Path("echo.cases.csv").unlink()
    assert "a metric needs cases" in bth("score", "echo.bt", "--metric=f1").out


def test_a_judge_on_the_command_line_is_checked_recorded_and_replayed(bth):  # noqa: F811
    bth.write("echo.bt", ECHO)
    bth.write("asked.csv", "said\nplease\nnow\n")
    bth.write("labelled.csv", "said,reply,acceptable\nx,please,yes\nx,now,no\nx,thanks,yes\n")
    words = ["score", "echo.bt", "--metric=judge=Polite: yes=good", "--judge-model=strict", "--model=tiny"]
    with ModelServer(lambda call: likes_please(call.prompt)) as server:
        live = [*words, f"--base-url={server.url}"]
        scored = bth(*live, "--cases=asked.csv", "--record=calls.sqlite")
        checked = bth(*live, "--cases=labelled.csv", "--check-judge", "--min=0.9")
    assert scored.out.startswith("echo.bt: 0.625 (2 cases)")
    assert {call.body["model"] for call in server.calls} == {"strict"}
    assert (checked.code, "the judge rejected a good output" in checked.out) == (1, True)
    assert bth(*words, "--cases=asked.csv", "--replay=calls.sqlite") == scored


def test_a_search_keeps_its_judge_within_the_budget(bth, monkeypatch):  # noqa: F811
    bth.write(
        "go.bt", 'tree go(said: str) -> reply\n  symbol reply: "go" | "please go"\n  set reply = "go"\n'
    )
    bth.write("go.cases.csv", "said\n" + "".join(f"{'word ' * 50}{n}\n" for n in range(12)))
    words = ["optimize", "go.bt", "--metric=judge=Polite.", "--judge-model=strict", "--target=1"]
    with ModelServer(lambda call: likes_please(call.prompt)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        bth(*words, "--tokens=2500")
        assert 0 < server.tokens <= 2500
        assert 'set reply = "please go"' in bth(*words, "--tokens=50000").out


READER = 'tree read(photo: image) -> total\n  action llm("The total of {photo}?") -> total\n'
PHOTOS = [{"photo": Image(b"GIF89a" + bytes([n]) * 3000), "total": str(n)} for n in range(4)]


def test_a_judge_is_shown_images_as_images():
    judge = ScriptedModel({"reason": "It is.", "grade": 5})
    assert Judge("It is right.", judge)(Harness(READER, model=ScriptedModel("0")), PHOTOS[0]).objectives == 1
    parts = judge.requests[0].messages[-1]["content"]
    assert [part["type"] for part in parts] == ["text", "image_url", "text"]
    assert parts[1]["image_url"]["url"] == str(PHOTOS[0]["photo"])


def test_a_proposer_reads_cases_with_images_but_not_their_bytes():
    agent, proposer = ScriptedModel(when={"": "0"}), ScriptedModel(when={"": {"proposals": []}})
    options = {"model": agent, "proposer_model": proposer, "proposers": [], "budget": Budget(tokens=50_000)}
    optimize(READER, TokenF1(), train=PHOTOS, config=SearchConfig(patience_when_paid=1), **options)
    briefing = proposer.requests[0].prompt
    assert '{"photo": "[image]", "total": "1"}' in briefing
    assert "The total of [image]?" in briefing
    assert "base64" not in briefing

import pytest
import trio

from bt_harness import ConfigurationError, Harness, Model, ModelError
from meta_harness import Budget, optimize
from meta_harness.evaluators.panel import Panel
from tests.model_server import http_error
from tests.polaris_cast import Cast, opinion

GREET = """
tree greet(name: str) -> reply
  symbol reply: str
  sequence
    check name != "nobody"
    set reply = "Good morning, " + name
    set reply = reply + ", you fool"
"""
JUDGES = ["Checker votes", "Reader votes", "Skeptic votes"]


@pytest.fixture
def cast():
    with Cast() as server:
        yield server


def judge(cast, case, panel=None, **options):
    return trio.run(panel or Panel(["polite"]), Harness(GREET, model=cast.model(retries=0, **options)), case)


def test_the_score_is_the_consensus_and_the_feedback_its_reasons(cast):
    cast.parts = dict(zip(JUDGES, [opinion(6), opinion(2, reasoning="It is rude."), "no JSON"], strict=True))
    score = judge(cast, {"name": "Ada", "reply": "Hello, Ada"})
    assert score.objectives == 0.4
    assert score.feedback.startswith("Reader (0.2): It is rude.\n")
    for part in [
        "Question: Ada",
        "Good morning, Ada, you fool",
        "- polite",
        "A reference answer: Hello, Ada",
    ]:
        assert part in cast.calls[0].prompt


def test_no_answer_scores_nothing_and_costs_nothing(cast):
    assert judge(cast, {"name": "nobody"}).objectives == 0
    assert not cast.calls


def test_an_outage_of_one_judge_is_not_scored(cast):
    cast.parts["Reader votes"] = http_error(503)
    with pytest.raises(ModelError) as caught:
        judge(cast, {"name": "Ada"})
    assert caught.value.retryable


def test_judges_can_be_other_models(cast):
    judge(cast, {"name": "Ada"}, Panel(models=["strong"]), alternatives=["strong"])
    assert {call.body["model"] for call in cast.calls} == {"strong"}


def test_bad_options_are_named(cast):
    with pytest.raises(ConfigurationError, match="criteria are a list"):
        Panel("polite")
    with pytest.raises(ConfigurationError, match="models are a list"):
        Panel(models=[Model("x", base_url=cast.url)])
    with pytest.raises(ConfigurationError, match="pass model="):
        trio.run(Panel(), Harness(GREET), {"name": "Ada"})


def test_a_search_follows_the_panel_and_pays_for_it(cast):
    def manners(call):
        return opinion(9 if "Good morning" in call.prompt and "fool" not in call.prompt else 1)(call)

    cast.parts = dict.fromkeys(JUDGES, manners)
    cases = [{"name": "Ada"}, {"name": "Alan"}]
    result = optimize(
        GREET, Panel(), train=cases, model=cast.model(), target=0.9, budget=Budget(evaluations=200)
    )
    assert (result.base_score, result.best_score) == pytest.approx((0.1, 0.9))
    assert result.tokens == cast.tokens

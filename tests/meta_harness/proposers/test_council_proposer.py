import pytest

from bt_harness import ConfigurationError, polaris
from examples import polaris_quiz
from meta_harness import Budget, answered_right, optimize
from meta_harness.proposers.council import CouncilProposer
from tests.model_server import http_error
from tests.polaris_cast import Cast, gate

DOUBLE = """
tree double(n: int) -> twice
  symbol twice: int
  set twice = n
"""


def edit(text):
    return {"diagnosis": "It never doubles.", "edits": [{"op": "replace", "node": 1, "text": text}]}


def evaluate(harness, n):
    return float(harness.run({"n": n}).outputs["twice"] == 2 * n)


@pytest.fixture
def cast():
    with Cast() as server:
        # The plain model proposer takes turns too, and is never right.
        server.parts["nobody"] = lambda call: edit(f"set twice = {100 + call.number}")
        yield server


def search(cast):
    return optimize(
        DOUBLE,
        evaluate,
        train=[3, 5],
        proposer_model=cast.model(retries=0),
        proposers=[CouncilProposer()],
        target=1,
        budget=Budget(tokens=100_000),
    )


def test_the_councils_best_draft_becomes_the_candidate(cast):
    cast.parts["Synthesizer"] = [edit("set twice = n + 1"), edit("set twice = n * 2")]
    cast.parts["Orchestrator"] = [gate(1, "It fits no case"), gate(9)]
    result = search(cast)
    assert "set twice = n * 2" in result.best_spec
    assert [entry.proposer for entry in result.history if entry.promoted] == ["council"]
    first, second = (call.prompt for call in cast.calls_of("Miser")[:2])
    assert "1| set twice = n" in first
    assert "It fits no case" in second
    assert result.tokens == cast.tokens


def test_an_invalid_edit_is_repaired_in_one_call(cast):
    def repair(call):
        return edit("set twice = n * 2") if "set twice = m * 2" in call.text else wrong(call)

    wrong = cast.parts["nobody"]
    cast.parts = {"Synthesizer": edit("set twice = m * 2"), "nobody": repair}
    assert search(cast).best_score == 1


def test_a_useless_council_spends_the_searchs_budget_and_no_more(cast):
    cast.parts["Synthesizer"] = "no edits"
    result = search(cast)
    assert (result.best_score, result.stop_reason) == (0, "tokens")
    assert cast.calls_of("Synthesizer")
    assert cast.tokens <= 100_000


def test_an_outage_stops_the_search(cast):
    cast.parts["Synthesizer"] = http_error(503)
    assert search(cast).stop_reason == "outage"


def test_it_needs_a_proposer_model():
    with pytest.raises(ConfigurationError, match="proposer_model"):
        optimize(DOUBLE, evaluate, train=[3], proposers=[CouncilProposer()])


def test_the_search_removes_layers_that_do_not_earn_their_tokens(cast, capsys):
    def knows(call):
        return next(city for country, city in polaris_quiz.CAPITALS.items() if country in call.prompt)

    cast.parts["Synthesizer"] = knows
    result = polaris_quiz.main(["--model", "m", "--base-url", cast.url, "--cases", "2"])
    assert result.best_score == result.base_score == 1
    assert result.objective_scores["tokens"] <= result.base.objective_scores["tokens"] / 2
    layers = ["diverge", "inquire", "synthesize", "orchestrate"]
    assert [layer for layer in layers if f"action {layer}" in result.best_spec] == ["synthesize"]
    assert "unseen questions, after" in capsys.readouterr().out
    assert "poll" not in result.summary()
    assert [what for what, _ in result.removed if "diverge" in what and "\n" not in what]


def test_so_do_the_default_proposers_on_a_few_cases_which_they_could_learn_by_heart(cast):
    capitals = list(polaris_quiz.CAPITALS.items())[:9]
    cast.parts["Synthesizer"] = lambda call: next(city for land, city in capitals if land in call.prompt)
    cases = [{"question": f"What is the capital of {land}?", "answer": city} for land, city in capitals]
    options = {"train": cases[:6], "validation": cases[6:], "minimize": "tokens", "budget": Budget(90)}
    result = optimize(
        polaris.polaris_spec(), answered_right, library=polaris.library, model=cast.model(), **options
    )
    assert result.best_score == 1
    assert 0 < result.objective_scores["tokens"] < 0.8 * result.base.objective_scores["tokens"]

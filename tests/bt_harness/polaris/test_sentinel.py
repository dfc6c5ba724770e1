import random

import pytest

from benchmarks.polaris_sentinel import PLANTED, rates, simulate
from bt_harness import polaris
from bt_harness.polaris import Observation, find_biases
from tests.polaris_cast import fragment, gate, opinion, sources

PERSONAS = ["Analyst", "Explorer", "Questioner"]


def test_planted_biases_are_found_and_fair_panels_pass():
    for kind, (found, false_alarms, _) in rates(runs=60, items=60).items():
        assert found >= 0.8, kind
        assert false_alarms <= 0.05, kind


@pytest.mark.parametrize("offset", [0.2, -0.2])
def test_only_the_biased_agent_is_blamed_and_the_correction_has_the_opposite_sign(offset):
    rng = random.Random(0)
    worths = [rng.uniform(0.3, 0.7) for _ in range(30)]
    findings = find_biases(
        [[Observation(agent_id=a, score=worth + offset * (a == "b")) for a in "abc"] for worth in worths]
    )
    assert [(bias.bias_type, bias.agent_id) for bias in findings.biases] == [("systematic", "b")]
    assert findings.corrections[-1] == pytest.approx({"a": 0, "b": -offset, "c": 0})
    assert findings.untested.keys() == {"positional", "anchoring"}


@pytest.mark.parametrize(("items", "agents"), [(0, 5), (11, 5), (60, 2)])
def test_with_too_little_data_it_says_so(items, agents):
    _, history = simulate(random.Random(0), 60, "systematic")
    findings = find_biases([item[:agents] for item in history[:items]])
    assert not findings.biases
    assert findings.untested.keys() == PLANTED.keys()
    assert "12 items that 3 or more agents scored" in findings.untested["temporal"]


def test_a_session_learns_of_a_lenient_agent_and_corrects_the_consensus(cast):
    def judge(lenience):
        ratings = {"a": 2 + lenience, "b": 6 + lenience, "c": 4 + lenience}
        return opinion(score=5 + lenience, ratings=ratings)

    cast.parts = {"Analyst votes": judge(0), "Risk Taker votes": judge(3), "Conservative votes": judge(0)}
    harness = cast.harness("flat")
    with harness.session() as session:
        runs = [session.run({"question": f"Q{n}", "actions": ["a", "b", "c"]}).outputs for n in range(3)]
    assert [run["consensus"].score for run in runs] == [0.6, 0.6, 0.5]
    assert [bias.description for bias in runs[-1]["debate"].report.biases] == [
        "Risk Taker scores +0.30 against its peers"
    ]
    assert not harness.run({"question": "Q", "actions": ["a", "b", "c"]}).outputs["debate"].report.biases


def test_a_poll_shows_the_pull_of_an_anchor(cast):
    def gullible(call):
        _, told, rest = call.prompt.partition("An earlier score was ")
        return opinion(score=int(rest.split()[0]) if told else 5)(call)

    cast.parts = {"Analyst votes": opinion(5), "Explorer votes": gullible, "Questioner votes": opinion(5)}
    harness = cast.harness("""
tree t(question: str, estimate: float) -> debate
  symbol debate: Debate
  sequence
    action convene(question) -> debate
    action poll(debate, anchor=estimate)
    action sentinel(debate)
""")
    with harness.session() as session:
        runs = [session.run({"question": f"Q{n}", "estimate": n * 7 % 11 / 10}) for n in range(14)]
    biases = runs[-1].outputs["debate"].report.biases
    assert [(bias.bias_type, bias.agent_id) for bias in biases] == [("anchoring", "Explorer")]


def test_in_the_pipeline_it_sees_an_inquisitor_that_favors_the_first_source(cast):
    cast.parts["Orchestrator"] = gate(1)
    cast.parts["Inquisitor"] = lambda call: {
        "fragments": [fragment(source, 9 - 2 * place) for place, source in enumerate(sources(call))]
    }
    biases = cast.debate(max_iterations=12).report.biases
    assert "positional" in {bias.bias_type for bias in biases}
    assert all(bias.effect < 0 for bias in biases if bias.bias_type == "positional")


@pytest.mark.parametrize("alike", [True, False])
def test_groupthink_is_seen_in_the_words_and_changes_the_next_round(cast, alike):
    cast.parts = dict.fromkeys(PERSONAS * alike, "Cameras make every street safer.")
    cast.parts["Orchestrator"] = [gate(1), gate(9)]
    report = cast.debate().report
    assert (report.groupthink, report.diversity.reasoning) == (alike, 0 if alike else 1)
    assert ("said much the same" in cast.calls_of("Analyst")[1].prompt) == alike


def test_diversity_covers_scores_confidence_and_reasoning(cast):
    cast.parts = {
        "A votes": opinion(4, 7, "costs will rise"),
        "B votes": opinion(6, 7, "costs will fall"),
    }
    task = polaris.Task(agents=polaris.ensemble(["A: one", "B: other"]))
    diversity = polaris.deliberate("Q", task, model=cast.model()).report.diversity
    assert (diversity.scores, diversity.confidence, diversity.reasoning) == pytest.approx((0.4, 0, 1 / 3))

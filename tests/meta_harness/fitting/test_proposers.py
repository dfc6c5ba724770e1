import random
import shutil
import zlib

import pytest

from bt_harness import Harness, Library, SpecError
from bt_harness.files import cache_directory
from bt_harness.fitted import names_in
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, Edits, answered_right, optimize
from meta_harness.evaluation.coverage import spots_of
from meta_harness.proposers import Proposal
from meta_harness.proposers.fitting.cascades import Thresholds
from meta_harness.proposers.fitting.proposer import Fitting
from meta_harness.proposers.fitting.retrieval import with_similar_examples
from meta_harness.report import render_report
from tests.tickets import TEAMS, oracle, tickets

HEADER = 'tree triage(text: str) -> team\n  symbol team: "billing" | "shipping" | "account" | "human"\n'
PLACEHOLDER = HEADER + '  set team = "billing"\n'
ASKING = HEADER + '  action llm("{text}") -> team\n'


def search(spec, cases, proposer=Fitting, **options):
    splits = {"train": cases[:-120], "validation": cases[-120:-60], "test": cases[-60:]}
    return optimize(spec, answered_right, proposers=[proposer()], **(splits | options))


def test_a_table_of_texts_gets_a_classifier_by_default(tmp_path):
    cases = tickets(400)
    splits = {"train": cases[:300], "validation": cases[300:350], "test": cases[350:]}
    result = optimize(PLACEHOLDER, answered_right, budget=Budget(evaluations=1500), **splits)
    assert result.test.score == 1
    result.save(tmp_path / "triage.bt")
    shutil.rmtree(cache_directory() / "fitted")
    assert Harness(tmp_path / "triage.bt").run({"text": "parcel"}).outputs == {"team": "shipping"}
    assert len(list(tmp_path.glob("*.model"))) == 1


def test_a_search_on_few_texts_ends_soon_after_a_classifier_has_won(tmp_path):
    cases = tickets(240, vague=0.1)
    result = optimize(PLACEHOLDER, answered_right, train=cases[:40], validation=cases[40:], run_dir=tmp_path)
    assert result.stop_reason == "fitted"
    assert result.proposals < 100
    assert 'id="state">finished<' in render_report(tmp_path)


def test_the_winner_is_fitted_again_with_the_validation_cases():
    cases = tickets(300)
    late = [{"text": f"call my lawyer about case {number}", "team": "human"} for number in range(8)]
    result = search(PLACEHOLDER, cases, validation=[*cases[-120:-60], *late])
    assert Harness(result.best_spec).run({"text": "call my lawyer"}).outputs == {"team": "human"}


@pytest.mark.parametrize("options", [{"edits": Edits(fitted=False)}, {"max_nodes": 20}, {"validation": None}])
def test_it_can_be_ruled_out(options):
    assert search(PLACEHOLDER, tickets(300), **options).best_spec == PLACEHOLDER


def test_random_answers_give_no_gain():
    rng = random.Random(0)
    cases = [case | {"team": rng.choice(list(TEAMS))} for case in tickets(400)]
    assert search(PLACEHOLDER, cases).verdict != "better"


def test_the_users_rule_stays_in_front_and_every_output_is_fitted():
    spec = """tree triage(text: str) -> team, polite
  symbol team: "billing" | "shipping" | "account" | "human"
  symbol polite: bool
  sequence
    selector
      sequence
        condition mentions(text, "lawyer")
        set team = "human"
      set team = "billing"
    set polite = false
"""
    result = search(spec, [case | {"polite": "please" in case["text"]} for case in tickets(400)])
    assert result.test.score > 0.95
    outputs = Harness(result.best_spec).run({"text": "please help, my lawyer or bill is wrong today"}).outputs
    assert outputs == {"team": "human", "polite": True}


def test_the_front_runs_from_no_model_calls_to_few_mistakes_without_new_calls():
    cases = tickets(500, vague=0.3)
    result = search(
        ASKING, cases, model=(model := oracle(cases)), minimize="tokens", edits=Edits(prompts=False)
    )
    tokens = [point.objective_scores["tokens"] for point in result.front]
    assert len(tokens) >= 4
    assert min(tokens) == 0
    assert result.best_score == 1
    assert result.objective_scores["tokens"] < 0.6 * result.base.objective_scores["tokens"]
    assert len({request.prompt for request in model.requests}) == len(model.requests)


def test_a_node_inside_a_tree_is_learned_from_what_the_model_answered():
    spec = """tree desk(text: str) -> reply
  symbol reply: str
  symbol team: str
  sequence
    call sort(text) -> team
    set reply = "Sent to " + team

tree sort(query: str) -> kind
  symbol kind: "billing" | "shipping" | "account"
  action llm("{query}") -> kind
"""
    logs = tickets(400)
    cases = [{"text": case["text"], "reply": f"Sent to {case['team']}"} for case in logs]
    result = search(spec, cases, model=oracle(logs), minimize="tokens", edits=Edits(prompts=False))
    assert "classify(query" in result.picked("value").spec
    assert result.picked("value").test.score > 0.9
    assert result.picked("value").objective_scores["tokens"] < 0.3 * result.base.objective_scores["tokens"]


DEFINING = 'tree t(text: str) -> reply\n  symbol reply: str\n  action llm("{text}") -> reply\n'


def copy_the_last_example(request):
    answers = [message["content"] for message in request.messages if message["role"] == "assistant"]
    return answers[-1] if answers else "I do not know"


def definitions():
    rng = random.Random(0)
    words = ["".join(rng.sample("abcdefghijklmnopqrstuvwxyz", 7)) for _ in range(60)]
    asks = ("what is", "define", "explain")
    return [{"text": f"{ask} {word}", "reply": word.upper()} for ask in asks for word in words]


def test_similar_examples_teach_a_model_and_the_summary_says_what_the_file_holds():
    result = search(DEFINING, definitions(), model=ScriptedModel(when={"": copy_the_last_example}))
    assert (result.base_score, result.test.score) == (0, 1)
    assert [name.rpartition(".")[2] for name in names_in(result.best_spec)] == ["examples"]
    assert "holds the text of cases" in result.summary()


def test_examples_that_another_proposer_adds_are_fitted_again_too():
    class Teaching(Fitting):
        def propose(self, search):
            spec = with_similar_examples(search, search.base.spec, search.base.spots[0], 1)
            with pytest.raises(SpecError, match="already"):
                with_similar_examples(search, spec, spots_of(spec)[-1], 1)
            yield Proposal(spec, "show an example")
            yield from super().propose(search)

    cases = definitions()
    late = {"text": "define a parsnip", "reply": "PARSNIP"}
    validation, model = [*cases[120:], late], ScriptedModel(when={"": copy_the_last_example})
    result = search(
        DEFINING, cases, Teaching, model=model, train=cases[:120], validation=validation, test=None
    )
    assert "exact=false" in result.best_spec
    assert Harness(result.best_spec, model=model).run({"text": "a parsnip"}).outputs == {"reply": "PARSNIP"}


def test_a_weak_model_is_asked_again_only_about_what_the_classifier_is_unsure_of():
    cases = tickets(220, vague=0.1)
    muddled = [case | {"team": "human"} if number % 2 else case for number, case in enumerate(cases)]
    result = search(ASKING, cases, model=(model := oracle(muddled)))
    assert result.test.score > 0.85
    with_examples = [request for request in model.requests if len(request.messages) > 2]
    assert 0 < len(with_examples) < 20


def test_a_shortlist_spares_the_model_most_of_the_answers():
    cases = [
        case | {"team": case["text"].split()[-1] + "_" + case["team"]} for case in tickets(500, vague=0.5)
    ]
    listed = " | ".join(sorted({f'"{case["team"]}"' for case in cases}))
    spec = f'tree t(text: str) -> team\n  symbol team: {listed}\n  action llm("{{text}}") -> team\n'
    search(spec, cases, model=(model := oracle(cases)), minimize="tokens")
    offered = [request.schema["properties"]["answer"]["enum"] for request in model.requests]
    assert {5, listed.count("|") + 1} == set(map(len, offered))


@pytest.mark.parametrize("test", ["sure >= 0.95", "0.95 < sure"])
def test_the_threshold_of_a_written_cascade_moves_to_the_cheapest_that_loses_nothing(test):
    cases, library = tickets(300), Library()
    teams = {case["text"]: case["team"] for case in cases}

    @library.action(pure=True)
    def sureness(text: str) -> float:
        return zlib.crc32(text.encode()) % 20 / 20

    @library.action(pure=True)
    def guess(text: str) -> str:
        return teams[text] if sureness(text) >= 0.2 else "human"

    spec = f"""{HEADER}  symbol sure: float
  selector
    sequence
      action sureness(text) -> sure
      check {test}
      action guess(text) -> team
    action llm("{{text}}") -> team
"""
    result = search(spec, cases, Thresholds, library=library, model=oracle(cases), minimize="tokens")
    assert result.best_score == 1
    assert test.replace("0.95", "0.17") in result.best_spec.replace("0.18", "0.17")
    assert min(point.objective_scores["tokens"] for point in result.front) == 0

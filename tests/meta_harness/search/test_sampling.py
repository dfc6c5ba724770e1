"""Searches whose cases cost tokens meet only as many training cases as they need."""

import json
import random
from dataclasses import dataclass

import pytest

from bt_harness import BudgetError, Model
from bt_harness.models import Completion
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, Proposal, answered_right, optimize
from meta_harness.proposers.fitting.proposer import Fitting
from meta_harness.proposers.induction.cascade import Cascade
from meta_harness.proposers.mutation.pruning import Pruning, Trimming
from meta_harness.proposers.prompts import PromptEdits
from meta_harness.store import SavedRun

SPEC = """tree triage(text: str) -> team
  symbol team: "billing" | "bug" | "other"
  action llm("{text}", system="Guess.", temperature=0, max_tokens=5) -> team
"""
WORDS = {"billing": ["refund", "invoice", "charge"], "bug": ["crash", "freeze", "error"], "other": ["hello"]}
PRICE = 100


def tickets(count, seed=0):
    rng = random.Random(seed)
    teams = sorted(rng.choices(list(WORDS), k=count))
    return [{"text": f"{rng.choice(WORDS[t])} {seed}x{n}", "team": t} for n, t in enumerate(teams)]


def guesser(answer=lambda request: "other"):
    def complete(request):
        return Completion(
            f'"{answer(request)}"', PRICE * len(request.messages[0]["content"].split(".")) // 3, 0
        )

    return Model("guesser", create_adapter=lambda config: complete)


def right_team(request):
    word = request.messages[-1]["content"].split()[0]
    return next(team for team, words in WORDS.items() if word in words)


class Rewording:
    name = "rewording"

    def __init__(self, *prompts):
        self.prompts, self.sizes = list(prompts), []

    def propose(self, search):
        self.sizes.append(len(search.cases))
        assert len(search.best.outcomes) == len(search.cases)
        return [Proposal(SPEC.replace("Guess.", self.prompts.pop(0)))] if self.prompts else []


def search(model, train=300, **options):
    cases = {"train": tickets(train), "validation": tickets(40, seed=1)}
    return optimize(SPEC, answered_right, model=model, **cases | options)


def test_a_gain_costs_the_same_with_ten_times_the_training_cases():
    def run(train):
        model = guesser(lambda request: right_team(request) if "Think" in request.prompt else "other")
        return search(model, train, proposers=[Rewording("Think.")], target=1)

    small, large = run(100), run(1000)
    assert (small.best_score, large.best_score) == (1, 1)
    assert small.tokens == large.tokens == 2 * (8 + 40) * PRICE


def test_rules_are_learned_from_cases_that_were_never_run():
    result = search(guesser(), target=1, budget=Budget(evaluations=200))
    assert result.best_score == 1
    assert result.tokens == (8 + 40) * PRICE


def test_cases_of_the_users_own_shape_are_read_too():
    @dataclass
    class Ticket:
        body: str
        queue: str

    def evaluate(harness, ticket):
        return harness.run({"text": ticket.body}).outputs["team"] == ticket.queue

    train, validation = ([Ticket(*case.values()) for case in tickets(n, n)] for n in (200, 30))
    result = optimize(
        SPEC, evaluate, train=train, validation=validation, model=guesser(), proposers=[Cascade()]
    )
    assert result.best_score == 1


def test_the_sample_doubles_while_tokens_are_spent_in_vain():
    proposer = Rewording(*(f"Guess {n}." for n in range(150)))
    search(guesser(), proposers=[proposer], budget=Budget(tokens=10**6))
    assert list(dict.fromkeys(proposer.sizes))[:4] == [8, 16, 32, 64]


def test_the_sample_grows_until_it_shows_a_rare_fault():
    def answer(request):
        return "other" if request.messages[-1]["content"].endswith("x7") else right_team(request)

    proposer = Rewording()
    result = search(guesser(answer), proposers=[proposer])
    assert result.base_score == 39 / 40
    assert 8 < max(proposer.sizes) == proposer.sizes[-1]


def test_a_spec_that_only_fits_the_training_cases_is_dropped_early_in_validation():
    def answer(request):
        is_known = " 0x" in request.messages[-1]["content"]
        return right_team(request) if is_known == ("Recall" in request.prompt) else "other"

    result = search(guesser(answer), proposers=[Rewording("Recall.")])
    assert (result.improvements, result.best_score) == (0, 1)
    assert result.tokens <= (8 + 40 + 8 + 16) * PRICE


def test_a_model_that_costs_nothing_meets_every_case():
    proposer = Rewording()
    search(Model("free", create_adapter=lambda config: lambda request: '"bug"'), proposers=[proposer])
    assert set(proposer.sizes) == {300}


@pytest.mark.parametrize("tokens", range(15_000, 75_000, 7_500))
def test_the_test_cases_are_scored_however_dear_the_winner(tokens):
    model = guesser(lambda request: right_team(request) if "Think" in request.prompt else "other")
    proposers = [Rewording("Think." * 13)]
    result = search(model, test=tickets(40, seed=2), proposers=proposers, budget=Budget(tokens=tokens))
    assert result.test.cases == 40
    assert result.tokens <= tokens


def test_a_sampled_run_resumes_and_its_results_name_the_right_cases(tmp_path):
    def run(tokens):
        proposers = [Rewording(*(f"Guess {n}." for n in range(40)), "Think.")]
        model = guesser(lambda request: right_team(request) if "Think" in request.prompt else "other")
        return search(model, proposers=proposers, budget=Budget(tokens=tokens), run_dir=tmp_path / str(kept))

    kept = "broken"
    assert run(20_000).best_score < 1
    resumed = run(60_000)
    kept = "whole"
    whole = run(60_000)
    assert (resumed.best_spec, resumed.best_score, resumed.tokens) == (whole.best_spec, 1, whole.tokens)
    with SavedRun(tmp_path / "broken") as saved:
        results, train = saved.results(0, "train"), tickets(300)
    assert 8 < len(results) < 300
    assert all(r.objective_scores == [train[r.position]["team"] == "other"] for r in results)


def test_no_tokens_are_spent_once_every_validation_case_is_right():
    model = guesser(lambda request: right_team(request) if "Think" in request.prompt else "other")
    result = search(model, proposers=[Rewording("Think.", "Think again.")])
    assert (result.stop_reason, result.proposals) == ("solved", 1)


def test_examples_come_from_cases_that_the_race_does_not_meet():
    class Watched(PromptEdits):
        def propose(self, search):
            for proposal in super().propose(search):
                assert not any(case["text"] in str(proposal.spec) for case in search.cases)
                yield proposal

    def imitating(request):
        return right_team(request) if len(request.messages) > 2 else "other"

    result = search(guesser(imitating), proposers=[Watched()])
    assert (result.best_score, result.proposals) == (1, 1)


def test_a_prompt_goes_on_improving_while_rules_lead():
    class Steps:
        name = "steps"

        def propose(self, search):
            rules = (
                'branch\n    condition mentions(text, "hello")\n    set team = "other"\n    set team = "bug"'
            )
            asking = search.best_asking
            longer = Proposal(str(asking.spec).replace("Guess", "Guess harder"), parents=[asking])
            return [longer if search.best.id else SPEC[: SPEC.index("action")] + rules]

    def answer(request):
        known = [[], ["bug"], WORDS][request.prompt.count("harder")]
        return (
            right_team(request)
            if right_team(request) in known
            else {"bug": "other"}.get(right_team(request), "bug")
        )

    result = search(guesser(answer), proposers=[Steps()])
    assert result.best_score == 1
    assert [entry.status for entry in result.history[1:3]] == ["promoted", "kept"]


def test_a_budget_that_the_base_spec_would_eat_is_refused_after_a_few_cases():
    calls = []
    model = guesser(lambda request: calls.append(request) or "other")
    with pytest.raises(BudgetError, match=r"take 30,000 tokens, of a budget of 20,000 tokens; .* validation"):
        search(model, validation=None, budget=Budget(tokens=20_000))
    assert len(calls) == 8


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("sequence(reactive=true)\n    ASK\n    ASK", "without end"),
        ("sequence(true)\n    ASK\n    ASK", "without end"),
        ("loop(max=30)\n    retry(times=30)\n      ASK", "900 times"),
        ('loop(max=2)\n    action vote("{text}", 60) -> team', "120 times"),
        ("loop(max=200)\n    call inner(text) -> team\ntree inner(text: str) -> team\n  ASK", "200 times"),
        ("sequence(reactive=true)\n    check true\n    loop(max=3)\n      ASK", ""),
    ],
)
def test_a_candidate_that_could_call_a_model_without_measure_is_refused(nodes, problem):
    class Eager:
        name = "eager"

        def propose(self, search):
            head, ask = SPEC.split("action")
            return [head + nodes.replace("ASK", f"action{ask.rstrip()}")]

    entry = search(guesser(), proposers=[Eager()], budget=Budget(evaluations=200)).history[1]
    assert entry.valid == (not problem)
    assert problem in entry.error


def test_a_rule_that_the_sample_never_reached_is_not_pruned():
    rule = 'branch\n    condition mentions(text, "lawyer")\n    set team = "other"\n    action'
    cases = {"train": tickets(300), "validation": tickets(40, seed=1)}
    options = {"model": guesser(lambda request: "bug"), "proposers": [Pruning(), Trimming()]}
    assert "lawyer" in optimize(SPEC.replace("action", rule), answered_right, **cases, **options).best_spec


def test_a_spec_that_can_no_longer_draw_level_leaves_the_validation_at_once():
    def answer(request):
        text = request.messages[-1]["content"]
        if " 0x" in text:
            return right_team(request) if "Recall" in request.prompt else "other"
        is_missed = text.endswith("x7") or ("Recall" in request.prompt and text.endswith(tuple("02468")))
        return "other" if is_missed else right_team(request)

    result = search(guesser(answer), proposers=[Rewording("Recall.")])
    assert (result.improvements, result.best_score) == (0, 39 / 40)
    assert result.tokens <= (8 + 40 + 8 + 1 + 4) * PRICE


def test_a_classifier_is_tried_before_the_proposing_model_is_paid():
    proposer = ScriptedModel("No.")
    result = search(guesser(), proposer_model=proposer)
    assert proposer.requests == []
    assert (result.best_score, result.stop_reason) == (1, "solved")
    assert result.tokens == (8 + 40) * PRICE


def test_random_edits_wait_until_the_model_has_been_asked_three_times_in_vain():
    def useless(request):
        edit = {"op": "append", "node": 1, "name": "system", "value": f"Try {len(request.prompt)}"}
        return json.dumps({"edits": [edit]})

    options = {"proposer_model": ScriptedModel(when={"": useless}), "budget": Budget(tokens=40_000)}
    result = search(guesser(), proposers=[Rewording(*"abcdef")], **options)
    proposers = [entry.proposer for entry in result.history[1:]]
    assert proposers[:2] == ["model", "model"]
    assert "rewording" in proposers


def test_what_is_held_back_covers_the_worst_case_of_the_proposers_prompt():
    model = guesser(lambda request: right_team(request) if "Think" in request.prompt else "other")
    edit = {"op": "argument", "node": 1, "name": "system", "value": "Think."}
    options = {"proposer_model": ScriptedModel({"edits": [edit]}), "budget": Budget(tokens=14_500)}
    result = search(model, proposers=[], **options)
    assert result.best_score == 1
    assert result.tokens <= 14_500


def test_similar_examples_are_not_paid_for_on_a_spec_that_the_model_has_bettered():
    def answer(request):
        is_known = "Think" in request.prompt and request.messages[-1]["content"][-1] in "024"
        return request.messages[-1]["content"].upper() if is_known else "other"

    edit = {"op": "argument", "node": 1, "name": "system", "value": "Think."}
    proposer = ScriptedModel(when={"": {"edits": [edit]}})
    cases = [{"text": f"word {n}", "team": f"WORD {n}"} for n in range(80)]
    free_text = SPEC.replace('"billing" | "bug" | "other"', "str")
    model = Model(
        "guesser", create_adapter=lambda config: lambda request: Completion(answer(request), PRICE, 0)
    )
    result = optimize(
        free_text,
        answered_right,
        train=cases[:60],
        validation=cases[60:],
        model=model,
        proposer_model=proposer,
        proposers=[Fitting()],
        budget=Budget(tokens=20_000),
    )
    with_examples = [entry.spec for entry in result.history if "similar_examples" in entry.spec]
    assert with_examples
    assert all("Think." in spec for spec in with_examples)

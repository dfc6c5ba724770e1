import pytest

from bt_harness import Model, parse_bt_spec
from bt_harness.models import Completion
from meta_harness import Budget, Edits, answered_right, optimize
from meta_harness.proposers.prompts import PromptEdits

SPEC = """tree sort(text: str) -> label
  symbol label: str
  action llm("{text}", system="Be brief. Sort the text. Mind {{this}}.", temperature=0) -> label
"""
CASES = [{"text": f"{word} {n}", "label": word.upper()} for word in ("ant", "{bee}") for n in range(3)]


def model(answer):
    def complete(request):
        return Completion(answer(request), len(request.prompt), 1)

    return Model("small", create_adapter=lambda config: complete, alternatives=["large"])


def imitating(request):
    wanted = request.messages[-1]["content"].split()[0].upper()
    return wanted if {"role": "assistant", "content": wanted} in request.messages else "?"


def search(answer, spec=SPEC, evaluate=answered_right, train=CASES, **options):
    options = {"proposers": [PromptEdits()], "budget": Budget(evaluations=300)} | options
    return optimize(spec, evaluate, train=train, model=model(answer), **options)


def system_of(spec):
    return parse_bt_spec(spec).entry.root.option("system").value


def test_failing_cases_become_worked_examples_and_their_braces_stay_text():
    result = search(imitating, target=1)
    assert (result.base_score, result.best_score) == (0, 1)
    assert all(entry.valid for entry in result.history)


def test_the_answer_is_found_in_a_pair():
    def evaluate(harness, case):
        return float(harness.run({"text": case[0]}).outputs["label"] == case[1])

    pairs = [(case["text"], case["label"]) for case in CASES]
    assert search(imitating, evaluate=evaluate, train=pairs, target=1).best_score == 1


def test_with_no_stated_answers_the_examples_are_runs_that_went_well():
    def evaluate(harness, text):
        return float(harness.run({"text": text}).outputs["label"].isupper())

    def answer(request):
        text = request.messages[-1]["content"]
        return (
            text.upper()
            if text == "a" or request.messages[2:3] == [{"role": "assistant", "content": "A"}]
            else text
        )

    assert search(answer, evaluate=evaluate, train=list("abcd"), target=1).best_score == 1


def test_sentences_that_only_cost_tokens_are_dropped():
    def answer(request):
        return request.messages[-1]["content"].split()[0].upper() if "Sort" in request.prompt else "?"

    result = search(answer, minimize=["tokens"], budget=Budget(evaluations=600))
    assert (result.best_score, system_of(result.best_spec)) == (1, "Sort the text.")


def test_sentences_change_places():
    def answer(request):
        return "ANT" if request.prompt.startswith("Sort the text. Be brief.") else "?"

    assert search(answer, target=0.5, budget=Budget(evaluations=2000)).best_score == 0.5


def test_sentences_move_between_the_specs_of_the_front():
    class Halves:
        name, eager = "halves", True

        def propose(self, search):
            return [SPEC.replace("Be brief.", advice) for advice in ("Shout at an ant.", "Shout at a bee.")]

    def answer(request):
        word = request.messages[-1]["content"].split()[0]
        return word.upper() if f" {word.strip('{}')}." in request.prompt else "?"

    def evaluate(harness, case):
        right = answered_right(harness, case).objectives
        return {"ants": right * (case["label"] == "ANT"), "bees": right * (case["label"] != "ANT")}

    result = search(answer, evaluate=evaluate, train=CASES[::3], proposers=[Halves(), PromptEdits()])
    assert list(result.objective_scores) == [0.5, 0.5]


def test_only_allowed_models_are_tried():
    def answer(request):
        return request.messages[-1]["content"].split()[0].upper() if request.model == "large" else "?"

    assert search(answer).best_score == 0
    assert 'model="large"' in search(answer, edits=Edits(models=["large"]), target=1).best_spec


@pytest.mark.parametrize(
    "options",
    [
        {"edits": Edits(prompts=False)},
        {"spec": SPEC.replace("temperature=0", "frozen=true")},
        {"spec": 'tree sort(text: str) -> label\n  set label = "ANT"'},
    ],
)
def test_with_no_prompt_to_edit_it_proposes_nothing(options):
    assert search(imitating, **options).proposals == 0


def test_no_offline_proposer_pays_for_guesses_at_a_steady_calls_settings():
    spec = SPEC.replace("temperature=0", "temperature=0, max_tokens=40")
    result = search(imitating, spec=spec, proposers=None)
    calls = [line for entry in result.history for line in entry.spec.splitlines() if "temperature" in line]
    assert len(calls) > 10
    assert all("temperature=0, max_tokens=40" in line for line in calls)


def test_the_first_examples_go_to_every_node_and_make_it_steady():
    spec = """tree order(text: str) -> item, count
  symbol count: int
  sequence
    action llm("What? {text}") -> item
    action llm("How many? {text}", temperature=0.5) -> count
"""
    cases = [{"text": f"{n} {item}", "item": item, "count": n} for n, item in enumerate(["mug", "pen"], 2)]

    def answer(request):
        *question, count, item = request.messages[-1]["content"].split()
        return (item if question == ["What?"] else count) if len(request.messages) > 2 else "0"

    first = search(answer, spec=spec, train=cases, target=1).history[1]
    assert first.promoted
    assert "What? 2 mug -> mug\n" in first.spec
    assert "How many? 3 pen -> 3\n" in first.spec
    assert [node.option("temperature").value for node in parse_bt_spec(first.spec).entry.root.children] == [
        0,
        0.5,
    ]


def test_a_leaf_that_takes_no_examples_gets_them_among_its_instructions():
    def answer(request):
        wanted = request.messages[-1]["content"].split()[0].upper()
        return wanted if f'-> "{wanted}"' in request.messages[0]["content"] else "?"

    assert search(answer, spec=SPEC.replace("llm", "vote"), target=1).best_score == 1


def test_a_spec_that_gets_nothing_right_is_not_cut_down():
    spec = (
        'tree t(text: str) -> a, b\n  sequence\n    action llm("{text}") -> a\n    action llm("{a}") -> b\n'
    )
    result = search(
        lambda request: "?",
        spec,
        lambda harness, case: harness.run(case) and 0,
        [{"text": "x"}] * 4,
        proposers=None,
    )
    assert result.proposals > 10
    assert result.best_spec == result.base_spec

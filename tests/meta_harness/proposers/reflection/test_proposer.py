import json
import random
import re

import pytest

from bt_harness import BudgetError, Harness, Library, ModelError, parse_bt_spec
from meta_harness import Budget, Edits, Score, answered_right, create_meta_bt_harness_tool, optimize
from meta_harness.proposers.reflection import ModelProposer
from tests.model_server import ModelServer, Says, http_error

BASE = """tree triage(text: str) -> label
  symbol label: "billing" | "bug" | "other"
  selector
    sequence
      condition mentions(text, word="zebra")
      set label = "bug"
    set label = "other"
"""
ASKING = """tree triage(text: str) -> label
  symbol label: "billing" | "bug" | "other"
  action llm("Sort this: {text}", temperature=0) -> label
"""
CASES = [
    {"text": "a refund please", "label": "billing"},
    {"text": "my refund is late", "label": "billing"},
    {"text": "a crash at start", "label": "bug"},
    {"text": "hello", "label": "other"},
]
REFUNDS = 'sequence\n  condition mentions(text, word="refund")\n  set label = "billing"'


def edit(op, **fields):
    return {"op": op, **fields}


def reply(*edits):
    return {"diagnosis": "refunds have no rule", "edits": list(edits)}


GOOD = reply(edit("before", node=2, text=REFUNDS))


class Turns:
    """The model proposer, for some turns."""

    name = "model"

    def __init__(self, model, turns, **options):
        self.proposer, self.turns = ModelProposer(model, **options), turns

    async def propose(self, search):
        self.turns -= 1
        if self.turns < 0:
            raise BudgetError("no more turns")
        return await self.proposer.propose(search)


def search(*script, spec=BASE, turns=1, cases=CASES, limit=8000, **options):
    with ModelServer(*script) as server, ModelServer({"answer": "other"}) as agent:
        proposers = [Turns(server.model(retries=0), turns, max_prompt_tokens=limit)]
        model = agent.model() if "llm" in spec else None
        result = optimize(spec, answered_right, train=cases, proposers=proposers, model=model, **options)
    return result, result.history[1:], server.calls


def by_schema(call):
    """As the weakest model would answer: anything that the server's grammar lets through."""

    rng = random.Random(call.number)

    def value(schema):
        if "enum" in schema:
            return rng.choice(schema["enum"])
        if "anyOf" in schema:
            return value(rng.choice(schema["anyOf"]))
        if schema["type"] == "object":
            return {name: value(field) for name, field in schema["properties"].items()}
        if schema["type"] == "array":
            return [value(schema["items"])]
        return {"string": 'so "{what}" ', "integer": schema.get("minimum", 1), "number": 1.5}[schema["type"]]

    return value(call.schema)


def test_edits_are_tried_together_and_alone():
    result, tried, calls = search(
        reply(edit("before", node=2, text=REFUNDS), edit("argument", node=3, name="word", value="crash"))
    )
    assert [entry.score for entry in tried] == [1.0, 0.75, 0.5]
    assert result.best_score == 1
    assert "refunds have no rule" in tried[0].reason
    assert len(calls) == 1


def test_the_model_sees_the_task_the_language_the_leaves_the_spec_and_traces():
    held_out = [{"text": "a secret refund", "label": "billing"}]
    _, _, calls = search(GOOD, turns=3, task="Sort the tickets.", validation=held_out, max_nodes=40)
    system, prompt = calls[1].messages[0]["content"], calls[1].prompt
    for taught in [
        "Sort the tickets.",
        "retry(times=N): tries",
        "mentions(text: str, word: str)",
        "40 nodes",
    ]:
        assert taught in system
    assert '3|     condition mentions(text, word="zebra")' in calls[0].prompt
    assert '✗ condition mentions(text, word="zebra")' in prompt
    assert 'wanted "bug"' in prompt
    assert calls[2].messages[0] == calls[1].messages[0]
    assert len(calls[0].text) < len(calls[1].text) * 0.7
    assert not any("secret" in call.text for call in calls)


def test_the_model_is_told_what_was_tried_and_what_the_front_holds():
    with ModelServer(GOOD) as server:
        options = {"train": CASES, "minimize": ["size"], "budget": Budget(evaluations=60)}
        optimize(BASE, answered_right, proposer_model=server.model(), proposers=[], **options)
    first, second, third = (call.prompt for call in server.calls[:3])
    assert "Tried already" not in first
    assert "refunds have no rule: not scored yet" in second
    assert "refunds have no rule: front, 0.75" in third
    assert re.search(r"as changes to this one:\n.*\n[-+] +(sequence|condition)", third)


def test_the_prompt_keeps_to_its_limit():
    cases = [{"text": f"{n} " + "long " * 20_000, "label": "bug"} for n in range(9)]
    _, _, calls = search(GOOD, turns=2, cases=cases, limit=2000)
    assert all("wanted" in call.prompt and len(call.text) <= 3 * 2000 for call in calls)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            edit("rule", word="late", answer="bug"),
            '  selector\n    sequence\n      condition mentions(text, word="late")',
        ),
        (
            edit("replace", node=5, text='```bt\n5|   set label = "billing"\n```'),
            '\n    set label = "billing"',
        ),
        (
            edit("after", node=3, text="symbol n: int\nset n = len(text)\ncheck n > 3"),
            "check n > 3\n      set label",
        ),
        (edit("wrap", node=3, text="invert"), "invert\n        condition"),
        (edit("wrap", node=3, text='selector\n    check text == "hi"'), '"hi"\n        condition'),
        (edit("remove", node=3), 'sequence\n      set label = "bug"'),
        (
            edit("before", node=1, text="check len(text) > 0"),
            "  sequence\n    check len(text) > 0\n    selector",
        ),
        (edit("rewrite", text=BASE.replace("zebra", "crash")), "crash"),
    ],
)
def test_each_kind_of_edit(change, expected):
    _, tried, _ = search(reply(change))
    assert tried[0].valid
    assert expected in tried[0].spec


def test_prompts_are_edited_and_keep_their_input():
    changes = [
        edit("argument", node=1, name="prompt", value="Pick a team."),
        edit("append", node=1, name="system", value='Say "bug".'),
        edit("argument", node=1, name="temperature", value=None),
    ]
    _, tried, _ = search(reply(*changes), spec=ASKING)
    assert 'llm("""Pick a team.\n{text}""", system="Say \\"bug\\".") -> label' in tried[0].spec


@pytest.mark.parametrize(
    "wrap", ["Try this:\n```bt\n{}```\nGood luck.", "{}", "<think>hm</think>Here it is.\n\n{}", "json"]
)
def test_a_whole_spec_is_taken_however_it_is_sent(wrap):
    better = BASE.replace("zebra", "crash")
    result, _, calls = search(json.dumps({"spec": better}) if wrap == "json" else wrap.replace("{}", better))
    assert (result.best_spec, len(calls)) == (better, 1)


def test_a_rejected_edit_goes_back_once_with_the_checkers_message():
    wrong = edit("before", node=2, text=REFUNDS.replace("mentions", "mention"))
    result, tried, calls = search(reply(wrong), GOOD)
    assert "did you mean 'mentions'?" in calls[1].prompt
    assert (result.best_score, len(tried), len(calls)) == (0.75, 1, 2)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (edit("remove", node=99), "there is no node 99"),
        (edit("remove", node=1), "leaves none"),
        (edit("replace", node=3, text=""), "holds no node"),
        (edit("explode"), "there is no op"),
        (edit("replace", node="two", text="check true"), "'node' is missing or wrong"),
        (edit("guard", node=1, rule="x"), "there is no op"),
        (edit("argument", node=3, name="wort", value="x"), "did you mean 'word'?"),
        (edit("argument", node=3, name="word", value={"a": [1]}), "str"),
        (edit("append", node=3, name="word", value="x"), "not a prompt"),
        (edit("rule", word="x", answer="nothing"), "nothing"),
        (edit("replace", node=5, text='action llm("{text}") -> label'), "needs a model"),
        (edit("rewrite", text="tree other\n  check true"), "inputs and outputs must stay"),
    ],
)
def test_what_stays_invalid_is_recorded_with_its_reason(wrong, problem):
    result, tried, _ = search(reply(wrong), reply(wrong), "no")
    assert (tried[0].valid, result.best_spec) == (False, BASE)
    assert problem in tried[0].error


def test_a_malformed_example_goes_back_to_the_model():
    wrong, right = (
        edit("append", node=1, name="examples", value=v) for v in ("It is a bug", "It broke -> bug")
    )
    _, tried, calls = search(reply(wrong), reply(right), spec=ASKING)
    assert "`input -> answer`" in calls[1].prompt
    assert 'examples="It broke -> bug"' in tried[0].spec


def test_a_rule_goes_behind_a_frozen_guard():
    frozen = BASE.replace("    sequence", "    sequence(frozen=true)")
    result, _, _ = search(reply(edit("rule", word="refund", answer="billing")), spec=frozen)
    assert result.best_spec.index("zebra") < result.best_spec.index("refund")


@pytest.mark.parametrize("useless", ["I cannot say.", Says("{", finish="length"), Says(None), reply()])
def test_a_useless_reply_gives_no_proposals(useless):
    assert search(useless)[1] == []


def test_outages_and_bad_keys_are_not_taken_for_useless_replies():
    assert search(http_error(503))[0].stop_reason == "outage"
    with pytest.raises(ModelError, match="401"):
        search(http_error(401))


@pytest.mark.parametrize("spec", [BASE, ASKING])
def test_a_model_that_cannot_write_the_language_still_yields_valid_candidates(spec):
    _, tried, calls = search(by_schema, spec=spec, turns=8, edits=Edits(models=["scripted"]))
    asked = [call for call in calls if "edits" not in call.schema["properties"]]
    assert len(calls) - len(asked) == 2
    assert max(len(call.text) for call in asked) < 1500
    assert len(tried) > 5
    assert all(entry.valid for entry in tried[1:])


def test_a_weak_model_picks_keywords_from_feedback_when_it_sees_no_cases():
    def evaluate(harness, case):
        return Score(float("refund" in str(harness.spec)), "refund: billing")

    with ModelServer(by_schema) as server:
        result = optimize(BASE, evaluate, proposers=[Turns(server.model(), 3)])
    assert 'word="refund")\n      set label = "billing"' in result.best_spec


def test_a_prompt_that_is_too_long_for_the_model_gives_way_to_questions():
    _, tried, _ = search(http_error(400, "the context is too long"), by_schema)
    assert tried
    assert all(entry.valid for entry in tried)


def test_the_proposer_spends_the_searchs_budget():
    with ModelServer(by_schema) as server:
        options = {"train": CASES, "proposer_model": server.model(), "budget": Budget(tokens=6000)}
        result = optimize(BASE, answered_right, proposers=[], **options)
    assert (result.stop_reason, result.tokens) == ("tokens", server.tokens)
    assert 0 < server.tokens <= 6000


@pytest.mark.real_model
def test_the_meta_tool_evaluates_a_real_models_candidates():
    def evaluator(payload):
        scores = [answered_right(Harness(payload["spec"], Library()), case) for case in CASES]
        wrong = [f"{case['text']}: {s.feedback}" for case, s in zip(CASES, scores, strict=True) if s.feedback]
        return {"score": 1 - len(wrong) / len(CASES), "feedback": "\n".join(wrong)}

    tool = create_meta_bt_harness_tool(model="smollm2", evaluator=evaluator, proposals=3, max_improvements=1)
    tool.sink.write({"type": "TOOL_CALL", "content": {"task": "Sort support tickets.", "baseSpec": BASE}})
    tool.close()
    (result,) = tool.source
    valid = [
        entry for entry in result["content"]["history"] if entry["proposer"] == "model" and entry["valid"]
    ]
    assert valid
    assert all(entry["evaluations"] and parse_bt_spec(entry["spec"]) for entry in valid)

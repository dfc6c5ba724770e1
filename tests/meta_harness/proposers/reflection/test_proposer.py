import json
import re
from types import SimpleNamespace

import pytest
import trio

from bt_harness import BudgetError, Prompt, unwrap, wrap
from meta_harness import Budget, Edits, Score, Trials, answered_right, optimize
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
OPEN = 'tree triage(text: str) -> label\n  symbol label: "billing" | "bug" | "other"\n  set label = "other"\n'
ASKING = OPEN.replace('set label = "other"', 'action llm("Sort this: {text}", temperature=0) -> label')
CASES = [
    {"text": "a refund please", "label": "billing"},
    {"text": "my refund is late", "label": "billing"},
    {"text": "a crash at start", "label": "bug"},
    {"text": "hello", "label": "other"},
]
REFUNDS = 'sequence\n  condition mentions(text, word="refund")\n  set label = "billing"'
POLICY = "\n".join(f"Rule {n}: tickets about topic number {n} go to desk {n % 7}." for n in range(60))
WITH_POLICY = ASKING.replace("temperature=0", f'system="""{POLICY}"""')

DUE = 'tree due(text: str) -> days\n  symbol days: int\n  action llm("Days? {text}", temperature=0) -> days\n'
DUE_CASES = [{"text": f"pay in {n} days", "days": n} for n in range(10, 20)]
DUE_CASES += [{"text": "pay in a week", "days": 7}]
DAYS_IN = r"""def days_in(text: str) -> int | None:
    import re
    found = re.search(r"(\d+) days", text)
    return int(found[1]) if found else None"""


def edit(op, **fields):
    return {"op": op, **fields}


def reply(*edits, **more):
    return {"proposals": [{"diagnosis": "refunds have no rule", "edits": list(edits), **more}]}


def in_front(function):
    text = "selector\n  action days_in(text) -> days\n  node 1"
    return reply(edit("function", text=function), edit("replace", node=1, text=text))


GOOD = reply(edit("before", node=5, text=REFUNDS), fixes=[0, 2])


class Turns:
    """The model proposer, for some turns."""

    name = "model"

    def __init__(self, model, turns):
        self.proposer, self.turns = ModelProposer(model), turns

    async def propose(self, search):
        await trio.lowlevel.checkpoint()
        if search.turn >= self.turns:
            raise BudgetError("no more turns")
        return await self.proposer.propose(search)


def search(
    *script, spec=BASE, turns=1, cases=CASES, says="other", window=None, evaluate=answered_right, **more
):
    """The result, the proposals, and the calls of the proposer's model. `search.paid` counts the agent's."""
    with ModelServer(*script) as server, ModelServer({"answer": says}) as agent:
        proposers = [Turns(server.model(retries=0, context_window=window), turns)]
        model = agent.model() if "llm" in spec else None
        result = optimize(spec, evaluate, train=cases, proposers=proposers, model=model, **more)
    search.paid = len(agent.calls)
    return result, result.history[1:], server.calls


def due(*script, **options):
    return search(*script, **{"spec": DUE, "cases": DUE_CASES, "says": 7} | options)


# What it is shown


def test_it_sees_the_task_the_whole_language_and_nothing_held_out():
    held_out = [{"text": "a secret refund", "label": "billing"}]
    _, _, calls = search(GOOD, turns=2, task="Sort the tickets.", validation=held_out, max_nodes=40)
    system = calls[0].messages[0]["content"]
    for taught in ["Sort the tickets.", "retry(times=N)", "mentions(text, word)", "40 nodes", "sandbox"]:
        assert taught in system
    assert calls[1].messages[0] == calls[0].messages[0]
    assert not any("secret" in call.text for call in calls)


def test_the_language_is_taught_briefly_until_the_model_asks_or_stalls():
    def useless(call):
        return reply(edit("before", node=5, text=f'check text == "{call.number}"'))

    first, second, third = (call.messages[0]["content"] for call in search(useless, turns=3)[2])
    assert first == second
    assert len(first) < 4000
    assert "retry(times=N): tries" not in first
    assert "retry(times=N): tries" in third
    assert "retry(times=N): tries" in search({"look": [{"show": "language"}]}, GOOD)[2][1].prompt


def test_where_the_tree_is_fixed_it_is_not_taught_to_build_one():
    change = edit("append", node=1, name="system", value="Be exact.")
    system = search(reply(change), spec=ASKING, edits=Edits(structure=False))[2][0].messages[0]["content"]
    assert "action llm(" in system
    assert not any(word in system for word in ["selector", "mentions", "rewrite", "sandbox", "look"])


def test_of_the_cases_that_were_not_run_it_is_shown_each_wording():
    wordings = ["please send ticket {} on"] * 90 + ["an invoice numbered {}", "crash report {}"] * 4
    cases = [{"text": wording.format(n), "label": "bug"} for n, wording in enumerate(wordings)]
    prompt = search(GOOD, spec=ASKING, cases=cases, validation=CASES)[2][0].prompt
    assert "an invoice numbered" in prompt
    assert "crash report" in prompt


def test_failures_are_grouped_by_the_node_that_decided_them_beside_its_successes():
    cases = [*CASES, {"text": "a zebra refund", "label": "billing"}]
    prompt = search(GOOD, cases=cases)[2][0].prompt
    assert '3|     condition mentions(text, word="zebra")' in prompt
    default, rule = prompt.split("Decided by ")[1:]
    assert default.startswith("node 5: 3 cases fall short, and 1 do not")
    assert all(case["text"] in default for case in CASES)
    assert rule.startswith("node 4: 1 cases fall short")
    assert '✓ 3\n  ✓ 4 → label="bug"' in rule


def test_a_trace_has_the_rendered_prompt_the_answer_and_its_cost():
    prompt = search(GOOD, spec=ASKING)[2][0].prompt
    assert re.search(r'✓ 1 llm\(prompt="Sort this: [a-z ]+"\) → label="other" \[\d+ tokens\]', prompt)
    assert re.search(r"A case costs \d+ tokens", prompt)


def test_a_long_prompt_is_shown_whole_and_examples_are_folded():
    examples = "\n".join(f"ticket number {n} -> bug" for n in range(40))
    spec = WITH_POLICY.replace("system=", f'examples="""{examples}""", system=')
    mark = "[the 40 examples of node 1]"
    moved = f'optional\n  action llm("{{text}}", examples="{mark}", system="""{POLICY}""") -> label'
    _, tried, calls = search(
        {"look": [{"show": mark}]}, reply(edit("replace", node=1, text=moved)), spec=spec
    )
    assert POLICY in calls[0].prompt
    assert "ticket number" not in calls[0].prompt
    assert examples in calls[1].prompt
    assert examples in tried[0].spec


def test_the_briefing_starts_small_shows_other_cases_each_turn_and_grows_when_nothing_helps():
    cases = [{"text": f"ticket {n} " + "word " * 30, "label": "bug"} for n in range(400)]

    def useless(call):
        return reply(edit("before", node=5, text=f'check text == "{call.number}"'))

    _, _, calls = search(useless, turns=3, cases=cases)
    shown = [set(re.findall(r"Case (\d+):", call.prompt)) for call in calls]
    assert len(calls[0].text) < 12_000
    assert 3 < len(shown[0]) < len(shown[1]) < len(shown[2]) / 1.3
    assert not shown[0] <= shown[1]


def test_the_briefing_keeps_to_the_context_window():
    cases = [{"text": f"{n} " + "long " * 20_000, "label": "bug"} for n in range(9)]
    _, _, calls = search(GOOD, turns=2, cases=cases, window=4000)
    assert all("Case" in call.prompt and len(call.text) <= 3 * 4000 for call in calls)


def test_a_prompt_that_the_server_finds_too_long_is_shortened():
    cases = [{"text": f"a refund {n} " + "word " * 30, "label": "billing"} for n in range(50)]
    _, tried, calls = search(http_error(400, "the prompt is too long"), GOOD, cases=cases)
    assert len(calls[1].prompt) < len(calls[0].prompt) / 2
    assert tried[0].valid


def test_it_reads_cases_beyond_the_sample_for_nothing_and_may_have_them_run():
    cases = [{"text": f"ticket {n}", "label": "other" if n % 4 else "bug"} for n in range(1, 100)]
    held_out = [{"text": "secret", "label": "bug"}]
    _, _, calls = search({"look": [{"trace": [98]}]}, GOOD, spec=ASKING, cases=cases, validation=held_out)
    assert re.search(r"training cases that it has not met:\nCase \d+: ", calls[0].prompt)
    assert re.search(r"Case 98: .*\n  Score .*\n  ✓ 1 llm", calls[1].prompt)
    assert search.paid < 99


def test_later_turns_are_told_what_became_of_each_prediction():
    result, _, calls = search(GOOD, turns=2)
    note = calls[1].prompt.split("Earlier proposals")[1]
    assert 'refunds have no rule [before `set label = "other"` sequence' in note
    assert "It became the best spec. It predicted [0, 2]. It fixed [0, 1]." in note
    assert result.best_score == 0.75


def test_it_is_shown_what_other_specs_of_the_front_do_better():
    _, _, calls = search(GOOD, turns=4, minimize=["size"])
    assert any(re.search(r"Another good spec.*\n(.*\n)*[-+] +condition", call.prompt) for call in calls)


def test_proposals_in_flight_are_steered_apart():
    _, _, calls = search(GOOD, turns=4, trials=Trials(proposals=4))
    assert len({call.prompt.splitlines()[-1] for call in calls}) == 4


def test_a_seed_fixes_every_prompt():
    first, second = (search(GOOD, turns=4, trials=Trials(proposals=2), seed=3)[2] for _ in range(2))
    assert sorted(call.text for call in first) == sorted(call.text for call in second)


def test_long_cases_are_shown_whole():
    cases = [{"text": f"{n} " + "long " * 1000, "label": "bug"} for n in range(9)]
    prompt = search(GOOD, cases=cases)[2][0].prompt
    assert sum(case["text"] in prompt for case in cases) >= 3


@pytest.mark.parametrize("case", [SimpleNamespace(text="a refund"), {"text": "a refund", "scan": b"\xff"}])
def test_a_case_may_be_any_object(case):
    assert "a refund" in search(GOOD, cases=[case], evaluate=lambda harness, case: 0.5)[2][0].prompt


def test_it_is_not_paid_to_improve_what_gets_every_case_right():
    assert search(GOOD, cases=CASES[3:])[2] == []


# What it may ask


def test_it_can_trace_search_and_try_before_it_proposes():
    requests = [
        {"trace": [3, 99]},
        {"search": "REFUND late"},
        {"try": GOOD["proposals"][0]["edits"], "cases": [0]},
    ]
    _, tried, calls = search({"look": [*requests, {"run": "ls"}]}, GOOD)
    traced, found, trial, refused = calls[1].prompt.split("\n\n")
    assert 'Case 3: {"text": "hello"' in traced
    assert '✗ 3\n  ✓ 5 → label="other"' in traced
    assert "1 of 4 cases hold that.\nCase 1:" in found
    assert "Score 1." in trial
    assert 'label="billing"' in trial
    assert "cannot be done" in refused
    assert [entry.score for entry in tried] == [0.75]


def test_wide_searches_show_fewer_cases_and_show_them_whole():
    cases = [
        {"text": f"ticket {n} asks at some length for a refund of an order", "label": "bug"}
        for n in range(40)
    ]
    _, _, calls = search({"look": [{"search": "refund"}] * 6}, GOOD, cases=cases)
    assert json.dumps(cases[0]) in calls[1].prompt
    assert "characters…" not in calls[1].prompt
    assert "There is no room for" in calls[1].prompt


def test_a_model_that_only_looks_is_stopped():
    _, tried, calls = search({"look": [{"search": "a"}]})
    assert (tried, len(calls)) == ([], 6)


# What it may change


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            edit("replace", node=5, text='```bt\n5|   set label = "billing"\n```'),
            '\n    set label = "billing"',
        ),
        (
            edit("after", node=3, text="symbol n: int\nset n = len(text)\ncheck n > 3"),
            "n > 3\n      set label",
        ),
        (
            edit("replace", node=5, text='selector\n    check text == "hi"\n    node 5'),
            '"hi"\n      set label = "o',
        ),
        (edit("replace", node=5, text="node 4"), '"bug"\n    set label = "bug"'),
        (edit("remove", node=5), 'set label = "bug"\n'),
        (
            edit("before", node=1, text="check len(text) > 0"),
            "  sequence\n    check len(text) > 0\n    selector",
        ),
        (edit("rewrite", text=BASE.replace('= "other"', '= "billing"')), '= "billing"'),
    ],
)
def test_each_kind_of_edit(change, expected):
    def by_text(harness, case):
        return float(expected in str(harness.spec) and str(harness.spec) != BASE)

    assert search(reply(change), evaluate=by_text, cases=None)[0].best_score == 1


def test_prompts_are_edited_together_and_keep_their_input():
    changes = [
        edit("argument", node=1, name="prompt", value="Pick a team."),
        edit("append", node=1, name="system", value='Say "bug".'),
        edit("argument", node=1, name="temperature", value=None),
    ]
    _, tried, _ = search(reply(*changes), spec=ASKING)
    assert 'llm("""Pick a team.\n{text}""", system="Say \\"bug\\".") -> label' in tried[0].spec


def test_a_wrapped_agents_own_placeholders_stay_as_the_model_wrote_them():
    def agent(text: str, system: Prompt = "Sort {text}.") -> str:
        return system

    wanted = "Sort {text} as {team}."
    with ModelServer(reply(edit("argument", node=1, name="system", value=wanted))) as server:
        result = optimize(
            wrap(agent),
            lambda harness, case: harness.run({"text": "hello"}).outputs["result"] == wanted,
            proposers=[Turns(server.model(), 1)],
        )
    assert (unwrap(result.best_spec, agent)("hello"), len(server.calls)) == (wanted, 1)


def test_it_can_give_a_call_the_most_similar_cases_and_the_race_never_shows_one_its_own_answer():
    def copies_the_nearest(call):
        return call.messages[-2]["content"] if len(call.messages) > 2 else {"answer": "other"}

    topics = {"refund": "billing", "crash": "bug"}
    cases = [{"text": f"a {word} {n}", "label": topics[word]} for n in range(15) for word in topics]
    script = reply(edit("examples", output="label", count=2))
    with ModelServer(script) as server, ModelServer(copies_the_nearest) as agent:
        proposers = [Turns(server.model(), 1)]
        options = {"train": cases[:24], "validation": cases[24:], "model": agent.model()}
        result = optimize(ASKING, answered_right, proposers=proposers, **options)
    assert result.best_score == 1
    assert "similar_examples(text" in result.best_spec
    assert result.history[1].evaluations == 8
    for call in agent.calls:
        shown = [message["content"] for message in call.messages[:-1]]
        assert call.prompt.removeprefix("Sort this: ") not in shown


def test_a_long_prompt_is_patched_and_never_rewritten_from_a_part():
    part = edit("argument", node=1, name="system", value="\n".join(POLICY.splitlines()[:15]))
    patch = edit("patch", node=1, name="system", old="number 12 go", new="number 12, or 112, go")
    _, tried, calls = search(reply(part), reply(patch), spec=WITH_POLICY)
    assert "loses most of the long prompt" in calls[1].prompt
    assert [entry.spec for entry in tried] == [WITH_POLICY.replace("number 12 go", "number 12, or 112, go")]


@pytest.mark.parametrize(
    "wrap", ["Try this:\n```bt\n{}```\nGood luck.", "{}", "<think>hm</think>Here.\n\n{}"]
)
def test_a_whole_spec_is_taken_however_it_is_sent(wrap):
    better = OPEN.replace('= "other"', '= "billing"')
    result, _, calls = search(wrap.replace("{}", better), spec=OPEN)
    assert (result.best_spec, len(calls)) == (better, 1)


def test_only_what_was_rejected_goes_back_with_the_checkers_message():
    wrong = reply(edit("before", node=5, text=REFUNDS.replace("mentions", "mention")))
    sound = reply(edit("replace", node=5, text='set label = "bug"'))
    _, tried, calls = search({"proposals": wrong["proposals"] + sound["proposals"]}, GOOD)
    assert "Proposal 1 was rejected: unknown condition 'mention'; did you mean 'mentions'?" in calls[1].prompt
    assert ([entry.valid for entry in tried], len(calls)) == ([True, True], 2)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (edit("remove", node=99), "there is no node 99"),
        (edit("remove", node=1), "leaves none"),
        (edit("replace", node=3, text=""), "holds no node"),
        (edit("replace", node=3, text="node 0"), "there is no node 0"),
        (edit("replace", node=3, text="check text = 1"), "at `check text = 1`"),
        (edit("explode"), "there is no op"),
        (edit("examples", output="label", count=4), "no llm node writes"),
        ("remove", "there is no op"),
        (edit("replace", node="two", text="check true"), "'node' is missing or wrong"),
        (edit("argument", node=3, name="wort", value="x"), "did you mean 'word'?"),
        (edit("argument", node=3, name="word", value=[[]] * 3), "must be str"),
        (edit("append", node=3, name="word", value="x"), "not a prompt"),
        (edit("replace", node=5, text='action llm("{text}") -> label'), "model"),
        (edit("rewrite", text="tree other\n  check true"), "inputs and outputs must stay"),
        (edit("function", text="def f(a) -> int: return 1"), "line 1 of the function: 'a' needs a type"),
        (edit("function", text="def f() -> int: return 1"), "nothing calls the new function f"),
        (edit("patch_function", name="f", old="a", new="b"), "there is no function 'f'"),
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


@pytest.mark.parametrize("useless", ["I cannot say.", Says("{", finish="length"), Says(None)])
def test_a_useless_reply_is_asked_for_again_and_brings_nothing_else(useless):
    assert search(useless, GOOD)[0].best_score == 0.75
    result, tried, calls = search(useless)
    assert (tried, len(calls)) == ([], 3)
    assert any("no usable reply" in note for note in result.notes)


def test_outages_and_bad_keys_are_not_taken_for_useless_replies():
    assert search(http_error(503))[0].stop_reason == "outage"
    assert "401" in str(search(http_error(401))[0].error)


def test_the_proposer_spends_the_searchs_budget():
    with ModelServer("No.") as server:
        options = {"train": CASES, "proposer_model": server.model(), "budget": Budget(tokens=12_000)}
        result = optimize(BASE, answered_right, proposers=[], **options)
    assert (result.stop_reason, result.tokens) == ("tokens", server.tokens)
    assert 0 < server.tokens <= 12_000


@pytest.mark.parametrize("rambles_at", ["12", "21"], ids=["in training", "in validation"])
def test_an_edit_whose_reply_is_cut_off_on_one_case_is_kept_with_the_old_spec_behind_it(rambles_at):
    def agent(call):
        if "Think" not in call.prompt:
            return {"answer": 0}
        days = re.search(r"\d+", call.prompt)[0]
        return Says("Well", finish="length") if days == rambles_at else {"answer": int(days)}

    cases = [{"text": f"pay in {n} days", "days": n} for n in range(10, 26)]
    thinking = reply(edit("argument", node=1, name="prompt", value="Think. {text}"))
    with ModelServer(thinking) as proposer, ModelServer(agent) as server:
        proposers = [Turns(proposer.model(), turns=2)]
        split = {"train": cases[:8], "validation": cases[8:]}
        result = optimize(DUE, answered_right, **split, model=server.model(), proposers=proposers)
    assert [entry.status for entry in result.history] == ["base", "invalid", "promoted"]
    assert result.best_score == (1 if rambles_at == "12" else 7 / 8)
    assert "  try\n" in result.best_spec
    assert len(proposer.calls) == 1
    assert "21" not in result.history[1].error


# Code


def test_a_function_takes_what_is_regular_and_the_model_stays_behind_it():
    result, _, calls = due(in_front(DAYS_IN))
    assert (result.best_score, len(calls)) == (1, 1)
    assert result.best_spec.startswith(DAYS_IN)
    assert result.best_spec.endswith('    action llm("Days? {text}", temperature=0) -> days\n')


def test_a_function_that_raises_goes_back_before_anything_is_paid_for():
    careless = DAYS_IN.replace(" if found else None", "")
    _, tried, calls = due(in_front(careless))
    assert "`return int(found[1])`: TypeError" in calls[1].prompt
    assert "pay in a week" in calls[1].prompt
    assert [(entry.valid, entry.evaluations) for entry in tried] == [(False, 0)]
    assert due(in_front(careless), in_front(DAYS_IN))[0].best_score == 1


def test_a_function_is_tried_on_what_the_model_said_and_only_behind_its_guards():
    def after(text):
        function = edit("function", text="def fix(n: int) -> int:\n  return 10 // (n - 7)")
        return reply(function, edit("after", node=1, text=text))

    assert "ZeroDivisionError" in due(after("action fix(days) -> days"))[2][1].prompt
    assert due(after("selector\n  check days == 7\n  action fix(days) -> days"))[1][0].valid


def test_code_that_answers_wrongly_is_doubted_once():
    _, tried, calls = due(in_front(DAYS_IN.replace(r"(\d+)", r"(\d)")))
    assert "answers 10 of 11 cases, and 10 newly wrongly" in calls[1].prompt
    assert 'It gives {"days": 0}' in calls[1].prompt
    assert (len(calls), len(tried), tried[0].valid) == (2, 1, True)


def test_functions_are_patched_and_go_with_their_last_caller():
    spec = f"{DAYS_IN}\n\n" + DUE.replace(
        "  action", "  selector\n    action days_in(text) -> days\n    action"
    )
    patch = edit("patch_function", name="days_in", old="else None", new='else 7 if "week" in text else None')
    assert '7 if "week"' in due(reply(patch), spec=spec, says=8)[1][0].spec
    assert "def " not in due(reply(edit("remove", node=2)), spec=spec, says=8)[1][0].spec


@pytest.mark.parametrize(
    "body",
    [
        f"return {json.dumps({case['text']: case['days'] for case in DUE_CASES})}.get(text)",
        "\n    ".join(
            f"if text.lower() == {case['text']!r}: return {case['days']}" for case in DUE_CASES[:4]
        ),
    ],
)
def test_a_table_of_cases_is_rejected(body):
    _, tried, _ = due(in_front(f"def days_in(text: str) -> int | None:\n    {body}"))
    assert "table of training cases" in tried[0].error


def test_a_table_of_general_knowledge_is_not():
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    cases = [{"text": words[n], "days": n} for n in (2, 3, 5, 7)]
    function = f"def days_in(text: str) -> int | None:\n    return {words}.index(text)"
    assert due(in_front(function), cases=cases)[0].best_score == 1


def test_without_leave_it_is_not_taught_code_and_writes_none():
    result, tried, calls = due(in_front(DAYS_IN), edits=Edits(code=False))
    assert "sandbox" not in calls[0].text
    assert "patch_function" not in calls[0].text
    assert (tried[0].valid, result.best_spec) == (False, DUE)


def test_feedback_alone_is_enough_where_there_are_no_cases():
    def evaluate(harness, case):
        return Score(float("refund" in str(harness.spec)), "refunds are not handled")

    result, _, calls = search(GOOD, evaluate=evaluate, cases=None)
    assert "refunds are not handled" in calls[0].prompt
    assert result.best_score == 1

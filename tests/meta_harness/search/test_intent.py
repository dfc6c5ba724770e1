"""What the user wrote on purpose survives a search: guarded rules, frozen nodes and side effects."""

import random

import pytest

from bt_harness import Harness, Library, Res
from bt_harness.leaves import add_agent
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, Edits, answered_right, optimize

TRIAGE = """\
tree triage(text: str, amount: int) -> team
  symbol team: "human" | "billing" | "bugs" | "other"
  selector
    sequence
      condition mentions(text, word="suicide")
      set team = "human"
    # Large amounts need a person.
    sequence
      check amount > 10000
      set team = "human"
    set team = "other"
"""
TEAMS = {"refund": "billing", "invoice": "billing", "crash": "bugs", "hello": "other"}


def tickets(count, seed=0):
    rng = random.Random(seed)
    cases = []
    for _ in range(count):
        word, fillers = rng.choice(list(TEAMS)), rng.sample(["my", "the", "app", "was", "today", "again"], 2)
        cases.append({"text": " ".join([word, *fillers]), "amount": rng.randrange(900), "team": TEAMS[word]})
    return cases


def team_for(spec, text, amount=5):
    return Harness(spec).run({"text": text, "amount": amount}).outputs.get("team")


@pytest.mark.parametrize("minimize", [(), "size"])
def test_a_rare_rule_and_one_that_no_case_reaches_stay_in_front(minimize):
    rare = [{"text": f"suicide {word}", "amount": 5, "team": "human"} for word in ("help", "now", "please")]
    cases = {"train": tickets(120) + rare, "validation": tickets(40, 1)}
    result = optimize(TRIAGE, answered_right, minimize=minimize, budget=Budget(1200), **cases)
    assert result.front[0].score == 1
    for point in (result.best, *result.front):
        assert "# Large amounts need a person." in point.spec
        for word in TEAMS:
            assert team_for(point.spec, f"{word} suicide") == team_for(point.spec, word, 10_001) == "human"


def test_a_rule_that_most_of_its_cases_refute_may_go_and_the_summary_says_so():
    base = TRIAGE.replace("suicide", "refund")
    result = optimize(base, answered_right, train=tickets(80), target=1, budget=Budget(4000))
    assert team_for(result.best_spec, "refund") == "billing"
    assert 'removed `set team = "human"` behind `condition mentions(text, word="refund")`' in result.summary()


@pytest.mark.parametrize(("wrong", "is_excepted"), [(1, False), (6, True)])
def test_an_exception_to_a_rule_needs_several_cases(wrong, is_excepted):
    usual = [{"text": f"suicide {n}", "amount": n, "team": "human"} for n in range(20)]
    films = [{"text": f"suicide squad {n}", "amount": 3 * n, "team": "other"} for n in range(wrong)]
    result = optimize(TRIAGE, answered_right, train=tickets(40) + usual + films, budget=Budget(700))
    assert team_for(result.best_spec, "suicide") == "human"
    assert (team_for(result.best_spec, "suicide squad") == "other") is is_excepted


CALLED = """\
tree pay(amount: int) -> paid
  symbol paid: bool
  selector
    sequence
      call guard(amount, frozen=true)
      set paid = true
    set paid = false

tree guard(amount: int)
  check amount <= 10000
"""
READ = """\
tree pay(amount: int) -> paid
  symbol paid: bool
  symbol risky: bool = false
  sequence
    set risky = amount > 10000
    selector
      sequence(frozen=true)
        check risky
        set paid = false
      set paid = true
"""


@pytest.mark.parametrize("base", [CALLED, READ], ids=["calls", "reads"])
def test_frozen_covers_what_it_calls_and_what_it_reads(base):
    def evaluate(harness, amount):
        return harness.run({"amount": amount}).outputs.get("paid") is True

    result = optimize(base, evaluate, train=range(0, 900, 50), minimize="size", budget=Budget(150))
    specs = [entry.spec for entry in result.history if entry.valid]
    assert len(specs) > 10
    for point in result.front:
        assert not Harness(point.spec).run({"amount": 50_000}).outputs.get("paid")
    assert all("10000" in spec for spec in specs)


def test_with_nothing_run_offline_edits_keep_the_behavior():
    base = "tree order(xs: list[int]) -> ys\n  sequence\n    set ys = [min(xs), max(xs)]\n"
    result = optimize(base, budget=Budget(evaluations=30))
    for entry in result.history:
        assert not entry.valid or Harness(entry.spec).run({"xs": [3, 1, 2]}).outputs == {"ys": [1, 3]}


@pytest.fixture
def office():
    """A library whose actions note their calls in `library.calls`."""
    library = Library()
    library.calls = []

    def noting(name):
        def act(amount: int) -> None:
            library.calls.append((name, amount))

        return act

    for name in ("audit_log", "delete_account", "refund", "close_account"):
        library.action(noting(name), name=name)
    return library


AUDITED = """\
tree triage(text: str, amount: int) -> team
  symbol team: "billing" | "bugs" | "other"
  sequence
    action audit_log(amount)
    optional
      sequence
        check amount > 800
        action refund(amount)
    set team = "other"
"""


def test_side_effects_are_kept_behind_their_tests_and_no_others_are_tried(office):
    options = {"library": office, "train": tickets(60), "minimize": "size", "budget": Budget(600)}
    result = optimize(AUDITED, answered_right, **options)
    assert result.front[0].score == 1
    assert {name for name, _ in office.calls} == {"audit_log", "refund"}
    assert all(amount > 800 for name, amount in office.calls if name == "refund")
    assert "were left out: delete_account, close_account" in result.summary()
    for point in result.front:
        office.calls.clear()
        Harness(point.spec, office).run({"text": "crash", "amount": 850})
        assert office.calls == [("audit_log", 850), ("refund", 850)]


@pytest.mark.parametrize(
    "body",
    [
        "branch\n    check amount > 1\n    SEND\n    SEND",
        "sequence\n    SEND\n    branch\n      check amount > 100\n      SEND",
        "loop(max=1)\n    SEND",
    ],
)
def test_an_action_runs_no_more_often_than_in_the_base_spec_however_well_that_scores(office, body):
    counts = set()

    def evaluate(harness, amount):
        office.calls.clear()
        harness.run({"amount": amount})
        counts.add(len(office.calls))
        return len(office.calls)

    base = f"tree t(amount: int)\n  {body}\n".replace("SEND", "action refund(amount)")
    optimize(base, evaluate, library=office, train=range(3), budget=Budget(60))
    assert max(counts) == 1


def test_an_action_may_be_allowed_by_name(office):
    def evaluate(harness, case):
        office.calls.clear()
        harness.run({"amount": 1})
        return "close_account" in dict(office.calls)

    base, edits = "tree t(amount: int)\n  action audit_log(amount)\n", Edits(actions=["close_account"])
    assert optimize(base, evaluate, library=office, edits=edits, target=1, budget=Budget(500)).best_score == 1


def test_what_an_agents_rules_deny_or_want_confirmed_is_never_tried_even_if_allowed(office):
    add_agent(
        office, allow=["audit_log"], confirm=["refund"], deny=["close_account"], approve=lambda *_: False
    )
    result = optimize(
        "tree t(amount: int)\n  action audit_log(amount)\n",
        lambda harness, case: harness.run({"amount": 1}) and len(office.calls),
        library=office,
        model=ScriptedModel("done"),
        edits=Edits(actions=["refund", "close_account", "audit_log"]),
        budget=Budget(60),
    )
    assert result.proposals > 5
    assert {name for name, _ in office.calls} == {"audit_log"}


class Account:
    def __init__(self):
        self.deeds = []


@pytest.mark.parametrize("is_made_anew", [True, False])
def test_only_a_resource_that_each_case_makes_anew_is_a_simulator(is_made_anew):
    library, real = Library(builtins=False), Account()

    @library.action
    def look(account: Res[Account]) -> None:
        account.deeds.append("look")

    @library.action
    def wipe(account: Res[Account]) -> None:
        account.deeds.append("wipe")

    def evaluate(harness, case):
        account = Account() if is_made_anew else real
        harness.run(resources=[account])
        return "wipe" in account.deeds

    result = optimize("tree t\n  action look\n", evaluate, library=library, target=1, budget=Budget(200))
    assert result.best_score == is_made_anew


@pytest.mark.parametrize(
    ("tools", "is_made_anew", "left_out", "may_repeat"),
    [
        ({"allow": ["look"]}, True, "mail.", True),
        ({"allow": ["look"]}, False, "look, mail.", False),
        ({"allow": ["look", "mail"]}, True, "mail.", False),
        ({"confirm": ["look"], "approve": lambda *_: True}, True, "look, mail.", False),
    ],
)
def test_an_agent_acts_on_a_simulator_through_its_tools(tools, is_made_anew, left_out, may_repeat):
    library, real = Library(), Account()

    @library.action
    def look(account: Res[Account]) -> None:
        account.deeds.append("look")

    @library.action
    def mail() -> None:
        pass

    class Twice:
        name = "twice"

        def propose(self, search):
            return ['tree t\n  sequence\n    action agent("Look.")\n    action agent("Look.")\n']

    add_agent(library, **tools)
    result = optimize(
        'tree t\n  action agent("Look.")\n',
        lambda harness, case: bool(harness.run(resources=[Account() if is_made_anew else real])),
        library=library,
        model=ScriptedModel("done"),
        proposers=[Twice()],
    )
    assert f"were left out: {left_out}" in result.summary()
    assert result.history[1].valid == may_repeat


def test_only_the_given_kinds_of_node_are_added():
    edits = Edits(nodes=["sequence", "condition", "set"])
    result = optimize(TRIAGE, answered_right, train=tickets(40), edits=edits, budget=Budget(300))
    assert result.best_score > result.base_score
    kinds = {node.kind for e in result.history if e.valid for _, node in e.source.entry.root.walk()}
    assert kinds <= {"selector", "sequence", "condition", "check", "set"}


def random_base(rng):
    """Some rules that no case reaches, among some that are wrong, and a step that raises now and then."""
    unreached = rng.sample(["amount > 5000", "amount < -20", '"zebra" in text', "len(text) > 300"], 2)
    reached = rng.sample(["amount > 700", '"crash" in text', "amount % 7 == 0"], rng.randrange(3))
    tests = rng.sample(unreached + reached, len(unreached + reached))
    lines = [
        "tree t(text: str, amount: int) -> team",
        '  symbol team: "human" | "billing" | "bugs" | "other"',
    ]
    lines += ["  sequence", f"    check 1 / (amount % {rng.choice([11, 1000])}) > 0", "    selector"]
    for test in tests:
        team = "human" if test in unreached else rng.choice(["billing", "bugs"])
        lines += ["      sequence", f"        check {test}", f'        set team = "{team}"']
    return "\n".join([*lines, '      set team = "other"', ""])


@pytest.mark.parametrize("seed", range(6))
def test_on_random_specs_unreached_rules_keep_their_inputs_errors_never_grow_and_no_action_runs(seed, office):
    rng = random.Random(seed)
    base, cases = random_base(rng), tickets(40, seed)
    options = {"minimize": rng.choice([(), "size"]), "seed": seed, "budget": Budget(600)}
    result = optimize(base, answered_right, library=office, train=cases, **options)
    assert office.calls == []
    before = Harness(base)
    texts = [f"{word} {rest}" for word in TEAMS for rest in ("", "zebra", "x" * 300)]
    strange = [{"text": text, "amount": amount} for text in texts for amount in (-21, 3, 701, 5001, 7007)]
    for point in result.front:
        after = Harness(point.spec)
        for inputs in strange:
            if before.run(inputs).outputs.get("team") == "human":
                assert after.run(inputs).outputs.get("team") == "human", (inputs, point.spec)
        for case in cases:
            inputs = {"text": case["text"], "amount": case["amount"]}
            old, new = before.run(inputs), after.run(inputs)
            assert old.error or (not new.error and "team" in new.outputs)


def test_a_retry_may_not_repeat_a_side_effect_because_a_later_step_failed(office):
    base = "tree t(amount: int)\n  sequence\n    action refund(amount)\n    check amount > 100\n"

    class Retrying:
        name = "retrying"

        def propose(self, search):
            return [base.replace("\n  ", "\n    ").replace("\n", "\n  retry(times=2, delay=0)\n", 1)]

    def evaluate(harness, amount):
        return harness.run({"amount": amount}) is None

    result = optimize(base, evaluate, library=office, train=range(3), proposers=[Retrying()])
    assert "may not run more often" in result.history[1].error

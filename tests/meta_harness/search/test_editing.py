"""What the offline proposers find, and what they leave alone."""

import itertools
import random
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import trio
from annotated_types import Interval

from bt_harness import Harness, Library, Res, Status, parse_bt_spec
from meta_harness import Budget, Edits, optimize

GUARDED = """
tree t(x: int)
  selector
    sequence
      check x > 3 (frozen=true)
      action a
    action b
"""


def test_a_frozen_guard_stays_in_front_of_what_it_guards(steps):
    def evaluate(harness, x):
        harness.run({"x": x}, resources=[log := []])
        assert x > 3 or "a" not in log
        return min(3, log.count("a")) + min(1, log.count("c"))

    result = optimize(GUARDED, evaluate, library=steps, train=range(8), budget=Budget(evaluations=2500))
    assert all(entry.valid and "check x > 3 (frozen=true)" in entry.spec for entry in result.history)
    assert result.best_score == 1 + 3 / 2
    assert not result.notes[1:]


@pytest.fixture
def dials():
    library = Library(builtins=False)

    @library.action
    def aim(
        x: Annotated[float, Interval(ge=0, le=10)],
        y: Annotated[float, Interval(ge=-1, le=1)],
        n: Annotated[int, Interval(ge=1, le=100)] = 1,
        mode: Literal["a", "b", "c"] = "a",
    ) -> float:
        return -((x - 7.3) ** 2) - (10 * y + x - 4) ** 2 - abs(n - 42) / 10 - (mode != "c")

    return library


AIMING = "tree t -> hit\n  action aim(x=1, y=0, n=5) -> hit\n"


def test_numbers_are_tuned_within_their_ranges(dials):
    result = optimize(
        AIMING,
        lambda harness, case: harness.run().outputs["hit"],
        library=dials,
        edits=Edits(structure=False),
        budget=Budget(evaluations=900),
    )
    assert result.best_score > -0.02
    assert all(entry.valid and entry.source.size == 1 for entry in result.history)


def test_parameters_can_be_kept_as_they_are(dials):
    options = {"library": dials, "edits": Edits(parameters=False), "budget": Budget(evaluations=100)}
    result = optimize(AIMING, lambda harness, case: harness.spec.size, **options)
    calls = {line.strip() for entry in result.history for line in entry.spec.splitlines() if "aim" in line}
    assert {call.split(" ->")[0] for call in calls} == {"action aim(x=1, y=0, n=5)"}
    assert result.improvements


def _multiplexer(bits):
    return bits[2 + 2 * bits[0] + bits[1]]


FUNCTIONS = [_multiplexer, lambda bits: sum(bits) % 2 == 1, lambda bits: sum(bits) > 3]
ROWS = list(itertools.product([False, True], repeat=6))


@pytest.mark.parametrize(
    ("function", "form"), [*itertools.product(FUNCTIONS, ["stated", "hidden"]), (_multiplexer, "status")]
)
def test_boolean_functions_are_learned_however_the_cases_are_written(function, form):
    library = Library()

    @library.condition
    def bit(bits: Res[tuple], index: Annotated[int, Interval(ge=0, le=5)]) -> bool:
        return bits[index]

    def evaluate(harness, case):
        if form == "status":
            return (harness.run(resources=[case]).status is Status.SUCCESS) == function(case)
        bits = case[0] if form == "stated" else case
        return harness.run(dict(zip("abcdef", bits, strict=True))).outputs.get("y") == function(bits)

    inputs = ", ".join(f"{name}: bool" for name in "abcdef")
    base = f"tree f({inputs}) -> y\n  symbol y: bool\n  set y = false\n"
    result = optimize(
        "tree f\n  condition bit(index=0)\n" if form == "status" else base,
        evaluate,
        library=library if form == "status" else None,
        train=[(row, function(row)) for row in ROWS] if form == "stated" else ROWS,
        target=1,
        budget=Budget(evaluations=2000),
    )
    assert result.best_score == 1


@dataclass
class Ticket:
    text: str
    amount: int
    gold: str


def tickets(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        word, amount = rng.choice(["refund", "charge", "crash", "hello", "thanks"]), rng.randrange(1000)
        gold = {"refund": "billing", "charge": "billing", "crash": "bugs"}.get(word, "other")
        text = " ".join(
            rng.sample([word, *rng.sample(["my", "the", "app", "card", "is", "a", "was", "today"], 3)], 4)
        )
        yield Ticket(text, amount, "boss" if amount > 800 else gold)


ROUTER = """
tree route(text: str, amount: int) -> team
  symbol team: "billing" | "bugs" | "other" | "boss"
  set team = "other"
"""


def routed_right(harness, case):
    return harness.run({"text": case.text, "amount": case.amount}).outputs.get("team") == case.gold


@pytest.mark.parametrize("builtins", [True, False])
def test_rules_take_their_words_and_thresholds_from_the_cases(builtins):
    cases = {"train": tickets(300, 0), "test": tickets(200, 1)}
    library = Library(builtins=builtins)
    result = optimize(
        ROUTER, routed_right, library=library, target=1, budget=Budget(evaluations=3000), **cases
    )
    assert result.test.score > 0.98
    assert result.best.size <= 14


def test_rules_are_learned_behind_a_frozen_one_and_on_what_earlier_steps_wrote():
    library = Library()

    @library.action
    def double(amount: int) -> int:
        return 2 * amount

    base = """
tree route(text: str, amount: int) -> team
  symbol team: "billing" | "bugs" | "other" | "boss"
  symbol twice: int
  sequence
    action double(amount) -> twice
    selector
      sequence(frozen=true)
        check twice > 1600
        set team = "boss"
      set team = "other"
"""
    result = optimize(
        base, routed_right, library=library, train=tickets(200, 0), target=1, budget=Budget(1500)
    )
    assert result.best_score == 1
    assert result.best_spec.startswith(base[1 : base.index('      set team = "other"')])


def test_rules_choose_among_the_librarys_actions():
    library = Library()

    @library.action
    def send(outbox: Res[list], to: Literal["billing", "bugs", "other", "boss"]) -> None:
        outbox.append(to)

    def evaluate(harness, case):
        harness.run({"text": case.text, "amount": case.amount}, resources=[outbox := []])
        return outbox == [case.gold]

    base = 'tree route(text: str, amount: int)\n  action send(to="other")\n'
    assert (
        optimize(
            base, evaluate, library=library, train=tickets(200, 0), budget=Budget(3000), target=1
        ).best_score
        == 1
    )


def test_a_formula_is_found():
    base = "tree f(a: int, b: int) -> y\n  symbol y: int\n  set y = 0\n"
    cases = [{"a": a, "b": b, "y": a * b + a} for a in range(-3, 4) for b in range(5)]

    def evaluate(harness, case):
        return -abs(harness.run({"a": case["a"], "b": case["b"]}).outputs["y"] - case["y"])

    result = optimize(base, evaluate, train=cases, target=0, budget=Budget(evaluations=500))
    assert Harness(result.best_spec).run({"a": 11, "b": 20}).outputs == {"y": 231}


def test_cases_that_an_edit_cannot_reach_are_not_paid_for(offering):
    base = "tree t(x: int) -> y\n  branch\n    check x < 5\n    set y = 1\n    set y = 2\n"

    def evaluate(harness, x):
        return harness.run({"x": x}).outputs["y"]

    proposers = offering(
        parse_bt_spec(base).with_root(parse_bt_spec(base.replace("y = 1", "y = 3")).entry.root)
    )
    result = optimize(base, evaluate, train=range(100), validation=[0], proposers=proposers)
    assert (result.history[1].evaluations, result.history[1].score) == (5 + 1, pytest.approx(2.05))


def test_a_hopeless_candidate_is_dropped_early(offering):
    base = "tree t -> y\n  set y = 1\n"

    def evaluate(harness, x):
        return x * harness.run().outputs["y"]

    result = optimize(base, evaluate, train=range(1000), proposers=offering(base.replace("1", "0")))
    assert (result.history[1].status, result.history[1].evaluations) == ("dropped", 2)


def test_a_spec_that_must_behave_the_same_is_not_paid_for(steps, offering):
    same = "tree t\n  selector\n    optional\n      action a\n    action b\n"
    proposers = offering("tree t\n  action a # again\n", same)
    result = optimize(
        "tree t\n  action a\n", lambda h, case: len(steps.done(h)), library=steps, proposers=proposers
    )
    assert len(result.history) == 1


EVERY_KIND = """
tree main(items: list[int], mode: "x" | "y") -> total
  symbol total: int = 0
  symbol doubled: list[int]
  symbol one: int
  sequence named
    each item in items (collect=one) -> doubled
      call twice(item) -> one
    switch mode
      case "x"
        set total = sum(doubled)
      default
        try
          timeout(seconds=5)
            set total = doubled[7]
          set total = len(error.message)
    parallel(need=1)
      check total > 3 and mode != "y"
      invert
        check false
    scope(total) -> total
      retry(times=2, delay=0)
        loop(max=3, until=total > 50)
          set total = total + 1
    optional
      branch
        check total < 0
        set total = 0

tree twice(n: int) -> m
  symbol m: int
  set m = n * 2
"""


@pytest.mark.parametrize("seed", range(3))
def test_edits_of_any_kind_of_node_are_valid_and_print_back(seed):
    cases = [{"items": list(range(n)), "mode": "xy"[n % 2]} for n in range(4)]

    def evaluate(harness, case):
        return -abs(harness.run(case).outputs["total"] - 40)

    result = optimize(EVERY_KIND, evaluate, train=cases, budget=Budget(evaluations=800), seed=seed)
    assert result.improvements
    for entry in result.history:
        assert parse_bt_spec(entry.spec) == entry.source, entry.proposer
        Harness(entry.spec)


@pytest.mark.parametrize("cases", [range(60), None], ids=["by rules", "by edits"])
def test_a_result_that_the_spec_has_no_symbol_for_gets_one(cases):
    library = Library()

    @library.action(pure=True)
    def weigh(scale: Res[int]) -> float:
        return scale * 37 % 60 / 2

    @library.action(pure=True)
    def count(scale: Res[int]) -> int:
        return scale % 7

    def evaluate(harness, case):
        if case is None:
            return sum(evaluate(harness, case) for case in range(0, 60, 7)) / 9
        return harness.run(resources=[case]).outputs.get("heavy") == (weigh(case) > 15)

    base = "tree sort -> heavy\n  symbol heavy: bool\n  set heavy = false\n"
    result = optimize(base, evaluate, library=library, train=cases, target=1, budget=Budget(evaluations=4000))
    assert result.best_score == 1
    assert all(
        Harness(result.best_spec, library).run(resources=[case]).status is Status.SUCCESS
        for case in range(60)
    )
    assert "  symbol weigh_result: float\n" in result.best_spec
    assert all(entry.evaluations for entry in result.history if not entry.valid)


def test_loops_do_not_multiply_without_bound(steps):
    def evaluate(harness, case):
        return len(steps.done(harness))

    result = optimize("tree t\n  action a\n", evaluate, library=steps, max_nodes=4, budget=Budget(400))
    assert 50 < result.best_score <= 200


def test_pruning_copes_with_a_group_of_which_nothing_mattered():
    group = "    sequence named\n      check x > -1\n      check x < 9\n"
    base = f"tree t(x: int) -> y\n  sequence\n{group}    set y = 1\n"
    result = optimize(
        base, lambda h, x: h.run({"x": x}).outputs.get("y") == 1, train=range(5), budget=Budget(100)
    )
    assert result.best_spec == "tree t(x: int) -> y\n  set y = 1\n"


def test_a_line_is_fitted_to_the_inputs_that_matter():
    rng = random.Random(0)
    rows = [{name: rng.uniform(0, 5) for name in "abc"} for _ in range(20)]
    cases = [(row, 2.5 * row["a"] - 0.7 * row["c"] + 3) for row in rows]

    def evaluate(harness, case):
        return -abs(harness.run(case[0]).outputs.get("y", 0) - case[1])

    base = "tree f(a: float, b: float, c: float) -> y\n  symbol y: float\n  set y = a\n"
    result = optimize(base, evaluate, train=cases, target=-1e-9, budget=Budget(evaluations=500))
    assert result.best_spec.endswith("  set y = 2.5 * a - 0.7 * c + 3\n")


def test_remainders_are_tested_where_they_go_with_the_answers():
    def evaluate(harness, n):
        return harness.run({"n": n}).outputs.get("say") == ("fizz" * (n % 3 == 0) + "buzz" * (n % 5 == 0))

    base = 'tree f(n: int) -> say\n  symbol say: "fizz" | "buzz" | "fizzbuzz" | ""\n  set say = ""\n'
    result = optimize(base, evaluate, train=range(100), test=range(100, 200), target=1, budget=Budget(3000))
    assert result.test.score == 1


def test_no_edit_starts_an_async_action_over_and_over():
    library, counts = Library(builtins=False), []

    @library.action
    async def fetch() -> None:
        counts[-1] += 1
        assert counts[-1] <= 300
        await trio.sleep(0)

    def evaluate(harness, case):
        counts.append(0)
        return harness.run().outcome == "error"

    optimize(
        "tree t\n  sequence\n    action fetch\n    action fetch\n",
        evaluate,
        library=library,
        edits=Edits(actions=["fetch"]),
        budget=Budget(60),
    )
    assert len(counts) > 20
    assert max(counts) <= 300

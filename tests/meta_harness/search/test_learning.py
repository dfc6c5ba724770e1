"""What the default proposers make of problems of different kinds."""

import random
import re
from typing import Literal

import pytest

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget, answered_right, demo, optimize


def learned(header, draw, count=200):
    """The cases come from `draw(rng)`; a search gets few evaluations beyond its first lesson."""
    rng = random.Random(0)
    train, test = ([draw(rng) for _ in range(count)] for _ in range(2))
    return optimize(header, answered_right, train=train, test=test, target=0.9, budget=Budget(12 * count))


def test_the_demo_learns_the_rule_that_made_its_tickets():
    result = optimize(demo.SPEC, answered_right, train=demo.make_cases(450, 3), target=0.92)
    words = set(re.findall(r'word="(.*?)"', result.best_spec))
    assert words == {"refund", "invoice", "crashes", "error", "parcel", "delivery"}


def test_a_slanted_boundary_is_one_check():
    def draw(rng):
        a, b, c, idle = (rng.gauss(0, spread) for spread in (1, 20, 3, 5))
        return {"a": a, "b": b, "c": c, "idle": idle, "y": a - b / 20 + c / 3 > 0.5}

    header = "tree t(a: float, b: float, c: float, idle: float) -> y\n  symbol y: bool\n  set y = false\n"
    result = learned(header, draw)
    assert result.test.score > 0.95
    assert result.best.size <= 4


def test_a_ratio_is_one_check():
    def draw(rng):
        debt, income = (round(rng.lognormvariate(mean, 1.5)) for mean in (9, 10))
        return {"debt": debt, "income": income, "y": debt < 0.4 * income}

    result = learned("tree t(debt: int, income: int) -> y\n  symbol y: bool\n  set y = false\n", draw)
    assert result.test.score > 0.98
    assert result.best.size <= 4


@pytest.mark.parametrize("kind", ["float", "int"])
def test_a_line_takes_in_categories_and_flags(kind):
    def draw(rng):
        area, zone, lift = rng.randint(20, 150), rng.choice(["center", "ring", "out"]), rng.random() < 0.5
        price = 9 * area + {"center": 450, "ring": 150, "out": 0}[zone] + 60 * lift
        return {"area": area, "zone": zone, "lift": lift, "price": price}

    header = f"tree t(area: int, zone: str, lift: bool) -> price\n  symbol price: {kind}\n  set price = 0\n"
    result = learned(header, draw, 40)
    assert (result.test.score, result.best.size) == (1, 1)


@pytest.mark.parametrize("scale", [10**30, 1e200, 1e-300])
def test_numbers_of_any_size_are_searched_over(scale):
    rng = random.Random(0)
    cases = [{"a": rng.randrange(1, 999) * scale, "b": rng.random() * 1e90} for _ in range(12)]
    cases = [case | {"y": "yes" if case["a"] > 500 * scale else "no"} for case in cases]
    base = 'tree t(a: any, b: float) -> y\n  symbol y: "yes" | "no"\n  set y = "no"\n'
    assert optimize(base, answered_right, train=cases, budget=Budget(400)).improvements


def test_a_plan_is_found_though_only_its_last_step_scores():
    library, order = Library(builtins=False), "dbeacfd"

    @library.action
    def press(pressed: Res[list], key: Literal["a", "b", "c", "d", "e", "f"]) -> Status:
        if not order.startswith("".join([*pressed, key])):
            return Status.FAILURE
        pressed.append(key)
        return Status.SUCCESS

    def evaluate(harness, case):
        harness.run(resources=[pressed := []])
        return "".join(pressed) == order

    base = 'tree t\n  action press(key="a")\n'
    assert optimize(base, evaluate, library=library, target=1, budget=Budget(900)).best_score == 1


RULES = """\
    case "{}"
      selector
        sequence
          check weight > {}
          set carrier = "truck"
        sequence
          check kind == "glass"
          set carrier = "van"
        set carrier = "bike"
"""
SHIPPING = (
    "tree ship(region: str, weight: int, kind: str) -> carrier\n"
    '  symbol carrier: "truck" | "van" | "bike"\n  switch region\n'
) + "".join(map(RULES.format, "nsew", (70, 60, 50, 80)))


@pytest.mark.parametrize("is_stated", [True, False], ids=["stated", "hidden"])
def test_a_large_spec_is_mended_rather_than_replaced(is_stated):
    rng, truth = random.Random(0), Harness(SHIPPING)
    columns = {"region": "nsew", "weight": range(0, 101, 10), "kind": ["glass", "food", "toys"]}
    cases = [{name: rng.choice(values) for name, values in columns.items()} for _ in range(300)]
    if is_stated:
        cases = [case | truth.run(case).outputs for case in cases]

    def agrees(harness, case):
        return harness.run(case).outputs == truth.run(case).outputs

    faulty = SHIPPING.replace("> 60", "> 20").replace("> 80", "< 80").replace('== "glass"', '== "toys"', 1)
    faulty = faulty.replace('> 50\n          set carrier = "truck"', '> 50\n          set carrier = "van"')
    result = optimize(
        faulty, answered_right if is_stated else agrees, train=cases, target=1, budget=Budget(5000)
    )
    assert (result.best_score, result.best_spec) == (1, SHIPPING)


def test_a_rare_rule_of_three_tests_is_found():
    def draw(rng):
        amount, hour, country = round(rng.expovariate(1 / 120)), rng.randrange(24), rng.choice("ABCDE")
        is_new = rng.random() < 0.15
        y = (amount > 300 and hour < 5) or (is_new and country == "B" and amount > 150)
        return {"amount": amount, "hour": hour, "country": country, "is_new": is_new, "y": y}

    rng, inputs = random.Random(0), "amount: int, hour: int, country: str, is_new: bool"
    spec = f"tree t({inputs}) -> y\n  symbol y: bool\n  set y = false\n"
    result = optimize(spec, answered_right, train=[draw(rng) for _ in range(5000)], budget=Budget(12_000))
    assert result.best_score > 0.999

import random
from itertools import product

import pytest

from bt_harness import Harness, Library, Status
from bt_harness.spec.model import Argument, Node, literal, variable
from bt_harness.spec.printer import print_node
from meta_harness.proposers.induction.rules import RuleAnswer, Test, learn, mask_of, value_tests, word_tests

library = Library()


@library.condition
def opaque(value: bool) -> bool:
    return value


def answers_for(labels):
    return [
        RuleAnswer(
            Node("set", expr=literal(label), targets=("out",)), mask_of(other == label for other in labels)
        )
        for label in sorted(set(labels))
    ]


def learned(tests, labels, max_size=None, seed=0, effort=0.3, **options):
    cases = (1 << len(labels)) - 1
    trees = learn(
        tests,
        answers_for(labels),
        cases,
        max_size=max_size,
        rng=random.Random(seed),
        effort=effort,
        **options,
    )
    return [tree for tree in trees if tree]


def accuracy(tree, rows, labels):
    names = [f"x{index}" for index in range(len(rows[0]))]
    body = "".join(f"  {line}\n" for line in print_node(tree).splitlines())
    harness = Harness(f"tree t({', '.join(f'{name}: any' for name in names)}) -> out\n{body}", library)
    results = [harness.run(dict(zip(names, row, strict=True))) for row in rows]
    assert all(result.status == Status.SUCCESS for result in results)
    return sum(result.outputs["out"] == label for result, label in zip(results, labels, strict=True)) / len(
        rows
    )


def checks(rows):
    columns = enumerate(zip(*rows, strict=True))
    return [test for index, values in columns for test in value_tests(variable(f"x{index}"), values)]


def conditions(rows):
    return [Test(Node("condition", "opaque", (Argument(None, t.node.expr),)), t.holds) for t in checks(rows)]


def words(rows):
    def make(phrase):
        return Node(
            "condition", "mentions", (Argument(None, variable("x0")), Argument("word", literal(phrase)))
        )

    return word_tests([text for (text,) in rows], make)


def planted(count, seed):
    rng = random.Random(seed)
    rows = [
        (rng.choice("abcde"), rng.randrange(18, 90), rng.uniform(0, 1000), rng.random()) for _ in range(count)
    ]
    return rows, ["p" if k in "ab" and cost > 400 else "q" if age >= 65 else "r" for k, age, cost, _ in rows]


@pytest.mark.parametrize(
    ("width", "function", "size"),
    [(6, lambda a, b, *data: data[2 * a + b], 14), (11, lambda a, b, c, *data: data[4 * a + 2 * b + c], 31)],
)
@pytest.mark.parametrize("tests_of", [checks, conditions])
def test_a_truth_table_is_learned_exactly(width, function, size, tests_of):
    rows = list(product((False, True), repeat=width))
    labels = [function(*row) for row in rows]
    tree = learned(tests_of(rows), labels)[-1]
    assert tree.size <= (size if tests_of is checks else 2.5 * size)
    assert accuracy(tree, rows, labels) == 1


def test_a_planted_rule_is_found_through_noise():
    rows, labels = planted(400, 0)
    rng = random.Random(1)
    trees = learned(checks(rows), [rng.choice("pqr") if rng.random() < 0.15 else label for label in labels])
    assert len(trees) < 10
    assert trees[-1].size <= 16  # The rule itself takes 10.
    assert accuracy(trees[-1], *planted(300, 2)) > 0.96


@pytest.mark.parametrize("max_size", [1, 3, 4, 6, 9])
def test_every_tree_fits_the_limit_and_beats_the_last(max_size):
    rows, labels = planted(100, 0)
    trees = learned(checks(rows), labels, max_size, effort=0.1)
    merits = [(accuracy(tree, rows, labels), -tree.size) for tree in trees]
    assert merits == sorted(set(merits))
    assert max_size - 2 <= trees[-1].size
    assert all(tree.size <= max_size for tree in trees)


def test_the_same_seed_gives_the_same_trees():
    rows, labels = planted(60, 0)
    assert learned(checks(rows), labels, seed=3) == learned(checks(rows), labels, seed=3)


def test_a_few_texts_teach_their_keywords():
    topics = {"bug": ["crash", "error"], "money": ["refund", "invoice"], "login": ["password", "locked"]}
    frames = ["my {} again", "what about the {}", "{} please help", "is this {}"]
    cases = [
        ((frame.format(word),), label) for label, ws in topics.items() for word in ws for frame in frames
    ]
    rows, labels = zip(*cases, strict=True)
    unseen = [(f"another {word} today",) for ws in topics.values() for word in ws]
    assert accuracy(learned(words(rows), labels)[-1], unseen, labels[::4]) == 1


def test_a_lookup_becomes_a_switch():
    rows = [(letter,) for letter in "abcdef" * 5]
    labels = [letter.upper() for (letter,) in rows]
    tree = learned(checks(rows), labels)[-1]
    assert (tree.kind, tree.size, accuracy(tree, rows, labels)) == ("switch", 13, 1)


def test_a_fallback_keeps_the_cases_that_no_rule_explains():
    flagged = mask_of(case % 4 == 0 for case in range(100))
    test = Test(Node("condition", "flagged"), flagged)
    fixed, fallback = (
        RuleAnswer(Node("action", "fixed"), flagged),
        RuleAnswer(Node("action", "ask"), ~flagged),
    )
    *_, tree = filter(None, learn([test], [fixed, fallback], 2**100 - 1, max_size=None, rng=random.Random(0)))
    assert tree == Node("branch", children=(test.node, fixed.node, fallback.node))


@pytest.mark.parametrize(("cases", "expected"), [(0b0011, ["a"]), (0b0100, ["b"]), (0b1000, []), (0, [])])
def test_only_the_given_cases_count(cases, expected):
    answers = [RuleAnswer(Node("action", "a"), 0b011), RuleAnswer(Node("action", "b"), 0b100)]
    trees = learn([], answers, cases, max_size=None, rng=random.Random(0))
    assert [tree.name for tree in trees if tree] == expected

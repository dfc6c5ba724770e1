import contextlib
import cProfile
import json
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import InputError, Library, SpecError, check_spec, parse_bt_spec, print_spec
from bt_harness.spec import (
    KINDS,
    Argument,
    Expr,
    Extern,
    Node,
    Spec,
    Symbol,
    Tree,
    Type,
    literal,
    load_spec,
    parse_node,
    variable,
)

SAMPLE = '''\
# Supplied by the robot.
extern action drive(speed: float = 0.5, out pose: any) -> str

# Route a ticket.
tree triage(ticket: str, tags: list[str] = []) -> label  # the entry
  symbol label: "billing" | "human" | -1 = "human"
  selector "first match"
    # Money first.
    sequence refunds (reactive=true, frozen=true)
      condition mentions(ticket, word="refund")
      check not (len(tags) > 1 or tags[0] == "x") and {"a": 1}.a != -2.5 (frozen=true)
      set label = "billing"
    each tag in tags (concurrency=2)
      action drive(speed=1) -> label
    switch ticket
      case """two
lines"""
        call other
      default
        loop(max=3, until=label == "human")
          scope(ticket, n=1) -> label
            set label = -1

tree other
  check true

# The end.
'''

names = st.sampled_from(["a", "label", "ünï", "order", "tree", "set", "index", "_x1", "default"])
texts = st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from('"\n\\# {')), max_size=8)
scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(-1e300, 1e300), texts)
literals = st.recursive(
    scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(texts, v, max_size=2), max_leaves=3
)


def tuples(items, fewest=0, most=3):
    return st.lists(items, min_size=fewest, max_size=most).map(tuple)


def operations(inner):
    binary = ["==", "!=", "<", ">=", "in", "not in", "+", "-", "*", "/", "//", "%", "index"]
    return st.one_of(
        st.builds(Expr, st.sampled_from(binary), tuples(inner, 2, 2)),
        st.builds(Expr, st.sampled_from(["and", "or"]), tuples(inner, 2)),
        st.builds(Expr, st.just("not"), tuples(inner, 1, 1)),
        st.builds(Expr, st.just("neg"), tuples(inner.filter(lambda e: e.op != "const"), 1, 1)),
        st.builds(Expr, st.just("field"), tuples(inner, 1, 1), names),
        st.builds(Expr, st.just("call"), tuples(inner), names),
        st.builds(Expr, st.just("list"), tuples(inner)),
    )


expressions = st.recursive(literals.map(literal) | names.map(variable), operations, max_leaves=5)


@st.composite
def nodes(draw, depth=0):
    allowed = [
        k for k, kind in KINDS.items() if k not in ("case", "default") and (depth < 2 or not kind.children[1])
    ]
    name = draw(st.sampled_from(allowed))
    kind = KINDS[name]
    children = draw(tuples(nodes(depth + 1), kind.children[0], min(kind.children[1], 3)))
    if name == "switch":
        children = tuple(Node("case", expr=literal(n), children=(child,)) for n, child in enumerate(children))
    if kind.options is None:
        arguments = draw(tuples(st.builds(Argument, st.none() | names, expressions)))
    else:
        chosen = [option for option in kind.options if option.required or draw(st.booleans())]
        arguments = tuple(
            Argument(o.name, literal(True) if o.name == "reactive" else draw(expressions)) for o in chosen
        )
    is_called = kind.options is None and name != "scope"
    label = names | texts if is_called or name == "each" else st.none() | names | texts
    return Node(
        name,
        None if name in ("check", "set", "switch") else draw(label),
        arguments,
        draw(expressions) if name in ("check", "set", "switch", "each") else None,
        draw(tuples(names, name == "set", min(kind.targets, 2))),
        children,
        draw(st.booleans()),
    )


types = st.recursive(
    st.sampled_from(["str", "int", "any", "Answer"]).map(Type)
    | tuples(scalars, 1).map(lambda c: Type("choice", None, c)),
    lambda item: item.map(lambda t: Type("list", t)),
    max_leaves=2,
)
defaults = st.none() | literals.map(literal)
symbols = tuples(st.builds(Symbol, names, types, defaults), most=2)
ports = tuples(st.builds(Symbol, names, types, defaults, st.sampled_from(["in", "out", "inout"])), most=2)
specs = st.builds(
    Spec,
    tuples(st.builds(Tree, names, symbols, tuples(names), symbols, nodes()), 1, 2),
    tuples(
        st.builds(Extern, st.sampled_from(["action", "decorator"]), names | texts, ports, st.none() | types),
        most=1,
    ),
)


@given(specs)
@settings(max_examples=150)
def test_printing_then_parsing_gives_the_same_spec(spec):
    assert parse_bt_spec(print_spec(spec)) == spec


def test_canonical_text_and_its_comments_come_back_unchanged():
    spec = parse_bt_spec(SAMPLE)
    assert print_spec(spec) == SAMPLE
    assert hash(pickle.loads(pickle.dumps(spec))) == hash(spec)
    assert spec.size == 17


PLAIN = "tree t(a: int) -> b\n  sequence  # why\n    check a > 1\n    set b = [1, 2]\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\ufeff" + PLAIN,
        PLAIN.replace("  ", "\t"),
        PLAIN.replace("  ", "     ").rstrip(),
        "\n\n    " + PLAIN.replace("\n", " \n\n    "),
        PLAIN.replace("[1, 2]", "[\n1,\n 2,\n]").replace("sequence", "sequence()"),
    ],
)
def test_layout_does_not_matter(text):
    assert print_spec(parse_bt_spec(text)) == PLAIN


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(SAMPLE)), st.integers(0, 12), texts | st.sampled_from([*KINDS, *"()[]=,.\t"])
        ),
        max_size=3,
    )
)
@settings(max_examples=600)
def test_damaged_text_gives_a_spec_or_a_spec_error(damage):
    text = SAMPLE
    for start, length, filler in damage:
        text = text[:start] + filler + text[start + length :]
    try:
        spec = parse_bt_spec(text)
    except SpecError as error:
        located = error
        assert 1 <= located.line <= text.count("\n") + text.count("\r") + 1
    else:
        assert parse_bt_spec(print_spec(spec)) == spec
        with contextlib.suppress(SpecError):
            check_spec(spec, Library())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: there is no tree"),
        ("tree t", "1:1: tree t has no node"),
        ("tree t\n sequnce\n  check a", "2:2: a line cannot start with 'sequnce'; did you mean 'sequence'?"),
        ("tree t\n checkout", "2:2: a line cannot start with 'checkout'"),
        ("tree t\n check a\n check b", "3:2: a tree has one root node"),
        ("tree t\n sequence\n   check a\n  check b", "4:3: this indent matches no line above it"),
        ("tree t\n check a == 'b'", """2:13: unexpected "'"; strings take double quotes"""),
        ("tree t\n check a = 1", "2:10: unexpected '='; compare with =="),
        ("tree t\n check 0 < a < 5", "2:14: unexpected '<'; comparisons do not chain"),
        ("tree t\n check a == b == c", "2:15: unexpected '='; comparisons do not chain"),
        ("tree t\n check (a", "2:8: this '(' is never closed"),
        ('tree t\n check "\\d"', "2:8: a string has an unknown escape"),
        ("tree t\n check a  # \ud800", "2:1: this holds half of a surrogate pair"),
        ("tree t\n check 1e999", "2:8: this number is too large"),
        ("tree t\n invert\n  check a\n  check b", "2:2: `invert` takes one child, not 2"),
        ("tree t\n loop\n  check a", "2:2: `loop` needs the argument `max: int"),
        ("tree t\n retry(time=2)\n  check a", "2:13: `retry` has no argument 'time'; did you mean 'times'?"),
        ("tree t\n case 1\n  check a", "2:2: a `switch` holds only `case`"),
    ],
)
def test_messages_say_where_what_and_how(text, message):
    with pytest.raises(SpecError) as raised:
        parse_bt_spec(text, "a.bt")
    assert str(raised.value).startswith(f"a.bt:{message}")


@pytest.mark.parametrize(
    "body",
    [
        "#" * 2_000_001,
        "sequence\n" + "  check a\n" * 20_000,
        "".join(" " * level + "invert\n " for level in range(130)),
        "check " + "(" * 10_000,
        "check " + "not " * 10_000 + "a",
        "check 1" + " + 1" * 10_000,
        "check a" + " or a" * 300_000,
    ],
    ids=["bytes", "nodes", "levels", "brackets", "prefixes", "chain", "alternatives"],
)
def test_limits_are_refused_by_name(body):
    with pytest.raises(SpecError, match="at most"):
        parse_bt_spec(f"tree t\n {body}")


def test_a_large_spec_is_within_the_limits():
    text = "tree t(a: str)\n selector\n" + f'  check a == "{"x" * 100}"\n' * 10_000
    assert len(text) > 1_000_000
    assert check_spec(parse_bt_spec(text)).size == 10_001


tables = st.recursive(
    scalars.map(json.dumps) | st.just("name"),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.sampled_from(["k", ",:]"]), items),
    max_leaves=8,
)


@given(tables, st.sampled_from([",", " , ", ",\n\t"]), st.booleans())
def test_a_table_of_data_reads_as_it_would_item_by_item(table, comma, ends_in_comma):
    def written(value, template):
        if isinstance(value, str):
            return template.format(value)
        if isinstance(value, list):
            items, brackets = [written(item, template) for item in value], "[]"
        else:
            items, brackets = [f'"{key}": {written(item, template)}' for key, item in value.items()], "{}"
        ending = comma if items and ends_in_comma else ""
        return template.format(brackets[0] + comma.join(items) + ending + brackets[1])

    # Brackets keep an item from being read as part of a row, and take as much room as the spaces.
    quick, slow = (parse_node(f"check {written([table], template)}") for template in (" {} ", "({})"))
    assert quick == slow
    assert [part.source for part in quick.expr.walk()] == [part.source for part in slow.expr.walk()]


@pytest.mark.parametrize("table", ["[[,]]", "[[1,,]]", "[[1}]", "[[1 2]]", '[{"a" 1}]', "[{1: 2}]", "[[in]]"])
def test_a_table_that_is_written_wrongly_is_refused(table):
    with pytest.raises(SpecError):
        parse_node(f"check {table}")


def test_an_error_in_a_long_list_is_found_at_its_item():
    rows = "1, 2, 3,\n" * 3000
    with pytest.raises(SpecError, match="3003:5: an item of 'b' must be int, not \"x\""):
        check_spec(parse_bt_spec(f'tree t\n symbol b: list[int]\n set b = [{rows} 4, "x", "x"]'))


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: "tree t(a)\n check a in [" + "1, " * n + "]",
        lambda n: "tree t(a)\n check a in [" + "[" * (n // 20) + "[1], " * n + "a + 1]" + "]" * (n // 20),
        lambda n: "tree t(a)\n check len([" + "a, " * n + "]) in [" + "a, " * n + "]",
        lambda n: f"tree t({''.join(f'x{i},' for i in range(n))})\n sequence" + "\n  check x1" * n,
        lambda n: (
            f"extern action f({''.join(f'x{i}=1,' for i in range(n))})\ntree t\n sequence"
            + "\n  action f(x1=2)" * n
        ),
        lambda n: (
            "tree t\n sequence"
            + "\n  call u" * n
            + f"\ntree u({''.join(f'x{i}=1,' for i in range(n))})"
            + "\n check true"
        ),
    ],
    ids=["constants", "nested", "comparisons", "inputs", "ports", "calls"],
)
def test_work_grows_with_the_text_and_no_faster(shape):
    def calls(text):
        profile = cProfile.Profile()
        profile.runcall(lambda: check_spec(spec := parse_bt_spec(text)) and print_spec(spec))
        return sum(entry.callcount for entry in profile.getstats())

    calls(shape(2))
    assert calls(shape(500)) < 11 * calls(shape(50))


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs a file with no end")
def test_a_file_with_no_size_is_held_to_the_limit_too():
    with pytest.raises(InputError, match="over the limit"):
        load_spec(Path("/dev/zero"))

import contextlib
import pickle
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Library, SpecError, check_spec, parse_bt_spec
from bt_harness.spec import (
    describe_sandbox,
    parse_function,
    parse_node,
    signatures_for,
    unused_functions,
)
from bt_harness.spec.diffing import draw_diff

SPEC = '''\
# How long.
def days_in(
    text: str, most: Annotated[int, Interval(ge=1, le=999)] = 365
) -> int | None:
    """The days, as in:

tree t
# no comment"""
    import re

    def inner(x):  # It's nested.
        return clipped(int(x), most)
# At the margin.
    found = re.search(r"(\\d+) days", text)
    return inner(found[1]) if found else None
    # The last word.

def clipped(n: int, most: int) -> int: return min(n, most)

# The entry.
tree due(text: str) -> days
  symbol days: int
  action days_in(text) -> days
'''

library = Library()


@library.action
def refund(order: str) -> None: ...


def test_functions_and_their_comments_come_back_unchanged():
    spec = parse_bt_spec(SPEC)
    assert str(spec) == SPEC
    assert [function.name for function in spec.functions] == ["days_in", "clipped"]
    assert spec.has_code
    assert pickle.loads(pickle.dumps(spec)) == spec
    check_spec(spec, library)


@pytest.mark.parametrize(
    "text",
    [
        textwrap.indent(SPEC, "    "),
        "\ufeff" + SPEC.replace("\n", "\r\n"),
        SPEC[SPEC.index("# The entry") :] + SPEC[: SPEC.index("# The entry")].rstrip(),
    ],
    ids=["indented", "windows", "functions last"],
)
def test_layout_does_not_matter(text):
    assert str(parse_bt_spec(text)) == SPEC


def test_the_lines_of_functions_count_toward_the_size():
    assert parse_bt_spec("def f() -> int:\n  # Why.\n  a = 1\n\n  return a\ntree t\n action f").size == 4


def test_a_signature_is_read_as_a_leafs_is():
    function = parse_function(
        "def top(a: list[str], b: Literal['x', 'y'] = 'x', *, c: Optional[float] = None,\n"
        "      d: Annotated[float, Field(gt=0, le=1)] = 0.5, e: dict[str, int] = {}) -> bool:\n"
        "  'Why.'\n  return bool(a)"
    )
    spec = parse_bt_spec("tree t\n condition top([])").with_function(function)
    check_spec(spec)
    signature = signatures_for(spec, library)["top"]
    assert str(signature) == (
        'condition top(a: list[str], b: "x" | "y" = "x", c: float = null, '
        "d: float (above 0 and at most 1) = 0.5, e: dict) -> bool"
    )
    assert (signature.pure, signature.doc) == (True, "Why.")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("def f(a: int) -> int:\n  return a +", "3:13: this is not valid Python"),
        ("def f(a: int) -> int:\n  return (a", "3:10: this is not valid Python: '(' was never closed"),
        ("def f(a: int) -> int:\n  break", "3:3: this is not valid Python: 'break' outside loop"),
        ("def f(a) -> int:\n  return a", "2:7: 'a' needs a type annotation"),
        ("def f(a: int):\n  return a", "2:1: f needs a return annotation"),
        ("def f(a: strr) -> int:\n  return 1", "2:1: unknown type 'strr'; did you mean 'str'?"),
        ("def f(a: print(1)) -> int:\n  return 1", "2:10: this is no type"),
        ("def f(a: int = len('a')) -> int:\n  return 1", "2:16: a default must be a plain literal"),
        ("def f(a: int = 'a') -> int:\n  return 1", "2:1: the default of 'a' must be int"),
        ("def f(*a: int) -> int:\n  return 1", "2:8: a node passes arguments by name"),
        ("def f(a: int) -> int:\n  import os", "3:3: 'os' cannot be imported; a function may import re,"),
        ("def f(a: int) -> int:\n  from time import time", "3:3: 'time' cannot be imported"),
        ("def f(a: int) -> int:\n  return re.I", "3:10: 're' is not imported here"),
        ("def f(a: int) -> int:\n  return open('a')", "3:10: the sandbox has no 'open'"),
        ("def f(a: int) -> int:\n  return refund('a')", "3:10: a function cannot call 'refund'"),
        ("def f(a: int) -> int:\n  yield a", "3:3: the sandbox has no `yield`"),
        ("def f(a: int) -> int:\n  return 1\nLIMIT = 3", "4:1: this line stands outside any function"),
        ("import re\ndef f(a: int) -> int: return 1", "2:1: the only Python in a spec is a plain `def`"),
        ("def f(a: int) -> int: return 1\ndef f() -> int: return 1", "3:1: function 'f' is declared twice"),
        ("def refund(a: int) -> int: return 1", "2:1: there is a leaf named 'refund' already"),
        ("def f(a: str) -> int: return 1", "4:11: 'a' of f must be str"),
        ("def f(a: Annotated[int, Ge(2)]) -> int: return 1", "4:11: 'a' of f must be at least 2"),
        ("def f(a: int) -> int: return 1" + " + 1" * 20_000, "2:1: this function nests too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_the_checker_says_where_and_what(function, message):
    with pytest.raises(SpecError) as raised:
        check_spec(parse_bt_spec(f"# A spec.\n{function}\ntree t\n action f(1)", "a.bt"), library)
    assert str(raised.value).startswith(f"a.bt:{message}")


@given(st.integers(0, len(SPEC)), st.integers(0, 9), st.sampled_from(["", "def ", '"""', *"\n\\\0\f'([#: "]))
@settings(max_examples=300)
def test_damaged_text_gives_a_spec_or_a_spec_error(start, length, filler):
    try:
        spec = parse_bt_spec(SPEC[:start] + filler + SPEC[start + length :])
    except SpecError:
        return
    assert parse_bt_spec(str(spec)) == spec
    with contextlib.suppress(SpecError):
        check_spec(spec, library)


def test_edits_keep_add_replace_and_remove_functions():
    spec = parse_bt_spec(SPEC)
    assert unused_functions(spec) == []
    emptied = spec.with_root(parse_node("set days = 0"))
    assert unused_functions(emptied) == list(spec.functions)
    assert not emptied.without_functions("days_in", "clipped").has_code

    replaced = spec.with_function(parse_function("  def days_in(text: str) -> int:\n    return 1\n"))
    assert replaced != spec
    assert replaced.functions[0].text == "def days_in(text: str) -> int:\n  return 1"
    assert [function.name for function in unused_functions(replaced)] == ["clipped"]


def test_drawings_show_functions_as_text():
    text = 'def f() -> str:\n  return "<script>"\ntree t\n action f'
    for html in (parse_bt_spec(text)._repr_html_(), draw_diff("", text)):
        assert "<b>def</b> f()" in html
        assert "&lt;script&gt;" in html
        assert "<script>" not in html


def test_the_example_that_models_are_given_is_valid():
    guide = describe_sandbox(library)
    assert parse_function(guide.split("\n\n")[1]).name == "seat_row"
    assert "mentions" in guide
    assert "refund" not in guide


def test_checking_starts_no_sandbox():
    code = f"import sys, bt_harness; bt_harness.Harness({SPEC!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "monty" not in loaded
    assert "runtime.sandbox" not in loaded

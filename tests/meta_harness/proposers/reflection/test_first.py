import pytest

from bt_harness import Library, SearchError
from bt_harness.models import blocking
from meta_harness.proposers.reflection import first_spec
from tests.model_server import ModelServer

EXTERNAL = """extern action sort(items: list[int]) -> list[int]

tree sorter(items: list[int]) -> items
  action sort(items) -> items
"""
OWN = "tree words(text: str) -> words\n  action split(text) -> words\n"
WRITTEN = "def f() -> int:\n  return 1\n\ntree t -> n\n  action f -> n\n"


def first(library, *script, **options):
    leaves = [leaf for leaf in library.signatures.values() if not leaf.needs and leaf.name != "wipe"]
    with ModelServer(*script) as server:
        spec = blocking(first_spec(server.model(), "Sort {it}.", library, leaves=leaves, **options))
    return str(spec), server.calls


@pytest.fixture
def library():
    library = Library()

    @library.action
    def split(text: str) -> list[str]:
        """Cut a text into words."""
        return text.split()

    @library.action
    def wipe() -> None: ...

    return library


@pytest.mark.parametrize("reply", [EXTERNAL, f"Here:\n```\n{EXTERNAL}```"])
def test_with_no_leaves_of_the_users_a_spec_may_declare_its_own(reply):
    spec, calls = first(Library(), reply)
    assert (spec, len(calls)) == (EXTERNAL, 1)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (EXTERNAL, "remove the `extern` lines"),
        ("tree t\n action wipe", "'wipe' is not"),
        (WRITTEN, "may not define"),
    ],
)
def test_it_must_keep_to_the_leaves_that_it_is_offered(library, wrong, problem):
    spec, calls = first(library, wrong, OWN)
    assert spec == OWN
    assert "Cut a text into words." in calls[0].text
    assert problem in calls[1].prompt


def test_it_may_write_functions_where_that_is_allowed():
    assert first(Library(), WRITTEN, code=True)[0] == WRITTEN


def test_no_spec_at_all_is_a_clear_error():
    with pytest.raises(SearchError, match=r"no valid first spec .*give a base spec"):
        first(Library(), "No.")

import pytest

from bt_harness import Harness, Library, SearchError
from bt_harness.models import blocking
from meta_harness.proposers.reflection import first_spec
from tests.model_server import ModelServer

EXTERNAL = """extern action sort(items: list[int]) -> list[int]

tree sorter(items: list[int]) -> items
  action sort(items) -> items
"""
NONSENSE = {"spec": "the whole spec"}


def first(library, *script):
    leaves = [leaf for leaf in library.signatures.values() if not leaf.needs]
    with ModelServer(*script) as server:
        return blocking(first_spec(server.model(), "Sort {it}.", library, leaves=leaves)), server.calls


@pytest.fixture
def library():
    library = Library()

    @library.action
    def split(text: str) -> list[str]:
        """Cut a text into words."""
        return text.split()

    @library.condition
    def few(words: list[str], most: int) -> bool:
        return len(words) <= most

    @library.action
    def join(words: list[str]) -> str:
        return "-".join(words)

    return library


@pytest.mark.parametrize("reply", [{"spec": EXTERNAL}, f"Here:\n```\n{EXTERNAL}```"])
def test_with_no_leaves_of_the_users_a_spec_may_declare_its_own(reply):
    spec, calls = first(Library(), reply)
    assert (str(spec), len(calls)) == (EXTERNAL, 1)


def test_with_the_users_leaves_it_must_keep_to_them(library):
    own = "tree words(text: str) -> words\n  action split(text) -> words\n"
    spec, calls = first(library, {"spec": EXTERNAL}, {"spec": own})
    assert str(spec) == own
    assert "Cut a text into words." in calls[0].text
    assert "remove the `extern` lines" in calls[1].prompt


def test_a_model_that_cannot_write_a_spec_fills_in_a_form():
    spec, _ = first(Library(), NONSENSE, NONSENSE, {"name": "2 Sort!", "instruction": "Sort {them}."})
    with ModelServer("done") as server:
        assert Harness(spec, model=server.model()).run({"request": "b a"}).outputs == {"answer": "done"}
    assert server.calls[0].text == "Sort {them}.\nb a"


def test_the_form_chains_the_users_leaves(library):
    spec, _ = first(library, NONSENSE, NONSENSE, {"name": "", "steps": ["split", "few", "join", "join"]})
    assert Harness(spec, library).run({"text": "a b", "most": 2}).outputs == {"join_result": "a-b"}


def test_no_spec_at_all_is_a_clear_error():
    with pytest.raises(SearchError, match=r"no valid first spec .*give a base spec"):
        first(Library(), "No.")

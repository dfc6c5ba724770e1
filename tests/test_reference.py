"""docs/reference is current, explains every public parameter, and has examples that run."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "docs" / "reference"


def test_the_pages_are_current_and_leave_nothing_unexplained():
    command = [sys.executable, FOLDER / "generate.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.stderr, done.returncode) == ("", 0)


def test_what_is_not_explained_is_reported(tmp_path, monkeypatch):
    source = '''
    from dataclasses import dataclass

    __all__ = ["Box", "bare", "fill"]

    def bare(): ...

    def fill(box, amount) -> int:
        """Fill a box.

        Args:
            box: The box.
            weight: An old name.
        """

    @dataclass
    class Box:
        """A box.

        Attributes:
            width: In meters.
        """

        width: float
        depth: float
    '''
    for package, text in [("bt_harness", textwrap.dedent(source)), ("meta_harness", "")]:
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(text)
    monkeypatch.syspath_prepend(FOLDER)
    from api_pages import Api

    api = Api(tmp_path, {"internal": [], "pages": {"boxes": {"names": ["bt_harness: *"]}}})
    assert "- **`width`** (`float`): In meters." in "\n".join(api.render("boxes"))
    assert [fault.partition(": ")[2] for fault in api.faults] == [
        "Box.depth is not explained",
        "bare has no docstring",
        "fill does not explain the parameter `amount`",
        "fill explains `weight`, which it does not take",
        "fill does not say what it returns",
    ]


def whole_examples():
    """Those that begin with their imports. The others are signatures and fragments."""
    for page in sorted(FOLDER.glob("*.md")):
        blocks = re.findall(r"^```python\n(from .*?)^```$", page.read_text(encoding="utf-8"), re.S | re.M)
        for number, block in enumerate(blocks, 1):
            yield pytest.param(block, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("example", list(whole_examples()))
def test_examples_run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(example, "example", "exec", dont_inherit=True), {"__name__": "example"})

"""Every example in the manual runs, and every link leads somewhere.

A page's Python blocks run in order, in an empty folder, and so do the `$` lines of its console blocks. Each
line that is shown as output must be printed; `…` stands for any text. A comment above a block changes that:

    <!-- file: NAME -->    writes the block to that file first
    <!-- needs: WHAT -->   skips the block
    <!-- output -->        holds what the last Python block printed
"""

import io
import os
import re
import subprocess
import sys
import types
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from bt_harness import parse_bt_spec

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("guides/*.md"))]
LINKING_PAGES = [*PAGES, ROOT / "CHANGELOG.md", *sorted(DOCS.glob("reference/*.md"))]
BLOCK = re.compile(
    r"(?:<!-- (file|needs|output)(?:: (.+?))? -->\n+)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    module = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    printed = ""
    for marker, name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "bt":
            parse_bt_spec(text)
        if marker == "file":
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        elif marker == "needs":
            continue
        elif marker == "output":
            assert_printed(text.splitlines(), printed, "the Python block")
        elif language == "python":
            with redirect_stdout(io.StringIO()) as stdout:
                exec(compile(text, page.name, "exec", dont_inherit=True), vars(module))
            printed = stdout.getvalue()
        elif language == "console":
            run_console(text, monkeypatch)


def enter(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(Path.cwd())


def run_console(text, monkeypatch):
    for entry in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        if command.startswith("cd "):
            enter(command.removeprefix("cd "), monkeypatch)
            continue
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
        printed = done.stdout + done.stderr
        assert done.returncode == 0, f"{command}\n{printed}"
        assert_printed(shown, printed, command)


def assert_printed(shown, printed, source):
    for line in shown:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        assert re.search(pattern, printed), f"{source} did not print {line!r}:\n{printed}"


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING_PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"]({path})" not in readme] == []


def test_the_architecture_names_files_that_exist():
    names = re.findall(r"`([\w/]+(?:\.py|\.lark|\.bt|/))`", prose(DOCS / "architecture.md"))
    folders = [ROOT, ROOT / "bt_harness", ROOT / "meta_harness"]
    assert names
    assert [name for name in names if not any((folder / name).exists() for folder in folders)] == []

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from meta_harness.cli import main

ROUTER = """tree route(text: str) -> label
  symbol label: "billing" | "other"
  selector
    sequence
      condition mentions(text, word="refund")
      set label = "billing"
    set label = "other"
"""
TICKETS = "text,label\na refund please,billing\nmy invoice,billing\nhello,other\nhi there,other\n"


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Terminal:
    """A folder that holds router.bt and tickets.csv, and `bth` to run in it."""

    def __init__(self, capsys):
        self._capsys = capsys
        self.write("router.bt", ROUTER)
        self.write("tickets.csv", TICKETS)

    def __call__(self, *words):
        code = main(list(map(str, words)))
        return Done(code, *self._capsys.readouterr())

    def shell(self, line, stdin=""):
        line = line.replace("bth ", f"{sys.executable} -m meta_harness.cli ")
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], input=stdin, capture_output=True, text=True
        )
        return Done(done.returncode, done.stdout, done.stderr)

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())

    def edit(self, name, old, new, source="router.bt"):
        self.write(name, Path(source).read_text().replace(old, new))


@pytest.fixture
def bth(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Terminal(capsys)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]

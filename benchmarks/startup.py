"""Whole `bth` processes, beside an import of the libraries that they stand on. Prints Markdown rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import duration, heading, row

from bt_harness.files import shipped
from meta_harness import demo

ROUNDS = 7


def main(folder: Path) -> None:
    starters = [
        file.read_text() for file in sorted(shipped("specs/starters").glob("*.bt")) if file.stem != "react"
    ]
    (folder / "many").mkdir()
    for number in range(1000):
        (folder / "many" / f"{number}.bt").write_text(starters[number % len(starters)])
    (folder / "triage.bt").write_text(demo.SPEC)
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, demo.make_cases(400, seed=0))))
    # Compiled files, as an installed package has.
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "compiled"), "PYTHONDONTWRITEBYTECODE": ""}

    def seconds(command: list[str]) -> float:
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        return time.perf_counter() - started

    bth = str(Path(sys.executable).with_name("bth"))
    commands = {
        "import py_trees, lark, trio": [sys.executable, "-c", "import py_trees, lark, trio"],
        "bth score, structure": [bth, "score", "triage.bt"],
        "bth score, 400 cases": [bth, "score", "triage.bt", "--cases", "cases.jsonl"],
        "bth check, 1,000 specs": [bth, "check", "many"],
    }
    rounds = [list(map(seconds, commands.values())) for _ in range(ROUNDS)]
    heading()
    for work, times in zip(commands, zip(*rounds, strict=True), strict=True):
        row(work, duration(min(times)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

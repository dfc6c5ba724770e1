"""How often the verdict is "better": python benchmarks/verdicts.py [RUNS_OF_EACH_KIND]

Each run is `bth optimize` on a new table, with default settings but for a budget of evaluations.
"""

import csv
import io
import json
import random
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from meta_harness.cli import main

Row = dict[str, Any]
ROWS, TEST_CASES, EVALUATIONS = 300, 300, 2000
SPEC = 'tree t(id: int, x: int, y: int, text: str) -> label\n  symbol label: "a" | "b"\n  set label = "a"\n'
NOISY = """
import random
chance = random.Random({seed})
def evaluate(harness, case):
    harness.run({{name: case[name] for name in ("id", "x", "y", "text")}})
    return chance.random()
"""


def table(rng: random.Random, count: int, share_of_b: Callable[[Row], float]) -> list[Row]:
    rows: list[Row] = []
    for _ in range(count):
        text = " ".join(f"w{rng.randrange(60)}" for _ in range(4))
        row: Row = {"x": rng.randrange(1000), "y": rng.randrange(1000), "text": text}
        rows.append(row | {"label": "b" if rng.random() < share_of_b(row) else "a"})
    return rows


def random_labels(rng: random.Random) -> list[Row]:
    return table(rng, ROWS, lambda row: 0.5)


def sorted_by_label(rng: random.Random) -> list[Row]:
    return sorted(random_labels(rng), key=lambda row: row["label"])


def repeated_rows(rng: random.Random) -> list[Row]:
    return rng.sample(table(rng, ROWS // 2, lambda row: 0.5) * 4, 2 * ROWS)


def rare_label(rng: random.Random) -> list[Row]:
    return table(rng, ROWS, lambda row: 0.05)


def ten_points(rng: random.Random, count: int = ROWS) -> list[Row]:
    """The base spec is right on 75%, and one rule makes that 85%."""
    return table(rng, count, lambda row: 0.9 if row["x"] >= 875 else 11 / 70)


KINDS = {
    "a noisy evaluator": random_labels,
    "random labels": random_labels,
    "random labels, sorted, with row numbers": sorted_by_label,
    "random labels, each row four times": repeated_rows,
    "random labels, 95 to 5": rare_label,
    "a true gain of ten points": ten_points,
}


def write(path: Path, rows: list[Row], first_id: int = 0) -> str:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", *rows[0]])
        writer.writeheader()
        writer.writerows({"id": first_id + number} | row for number, row in enumerate(rows))
    return str(path)


def verdict(kind: str, seed: int, folder: Path) -> str:
    rng = random.Random(f"{kind} {seed}")
    (spec := folder / "base.bt").write_text(SPEC)
    words = ["optimize", str(spec), "--cases", write(folder / "cases.csv", KINDS[kind](rng)), "--json"]
    words += ["--evaluations", str(EVALUATIONS), "--seed", str(seed), "--run-dir", str(folder / "run")]
    if KINDS[kind] is ten_points:
        words += ["--test", write(folder / "test.csv", ten_points(rng, TEST_CASES), ROWS)]
        words[words.index("--evaluations") + 1] = str(EVALUATIONS + 2 * TEST_CASES)
    if "evaluator" in kind:
        (scorer := folder / f"noisy_{seed}.py").write_text(NOISY.format(seed=seed))
        words += ["--evaluate", f"{scorer}:evaluate"]
    with redirect_stdout(out := io.StringIO()), redirect_stderr(io.StringIO()):
        main(words)
    return str(json.loads(out.getvalue())["verdict"])


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 24
    print("| Problem | Runs | Better | Unclear | Worse |\n" + "|---" * 5 + "|")
    for kind, make in KINDS.items():
        counts: Counter[str] = Counter()
        for seed in range(2 * runs if make is ten_points else runs):
            with TemporaryDirectory() as folder:
                counts[verdict(kind, seed, Path(folder))] += 1
        cells = [kind, counts.total(), *(counts[name] for name in ("better", "unclear", "worse"))]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

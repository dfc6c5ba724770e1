"""The word problems of GSM8K (Cobbe et al. 2021, MIT), and how a number is read from a worked answer."""

import json
import os
import random
import re
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("BTH_DATA") or Path(__file__).parents[2] / "shared" / "data")
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?"


class Problem(NamedTuple):
    question: str
    answer: float


def problems(split: str, count: int, seed: int = 0, steps: int = 0) -> list[Problem]:
    """From the file `train` or `test`, some whose published solutions take at least so many `steps`.

    A smaller count gives the start of a larger one, so that a run can be extended.
    """
    lines = (DATA / "gsm8k" / f"{split}.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    random.Random(seed).shuffle(rows)
    rows = [row for row in rows if row["answer"].count("\n") >= steps]
    if not 2 <= count <= len(rows):
        raise SystemExit(f"give from 2 to {len(rows)} problems of GSM8K's {split} file")
    return [Problem(row["question"], _number(row["answer"].rpartition("####")[2])) for row in rows[:count]]


def final_number(text: str) -> float | None:
    """The result on the last line that has "Answer:" and a number, or else the text's last number."""
    lines = re.findall(r"answer\W*:(.*\d.*)", text, re.IGNORECASE)
    if lines and (found := re.search(_NUMBER, lines[-1].rpartition("=")[2])):
        return _number(found[0])
    numbers = re.findall(_NUMBER, text)
    return _number(numbers[-1]) if numbers else None


def _number(text: str) -> float:
    return float(text.replace(",", ""))

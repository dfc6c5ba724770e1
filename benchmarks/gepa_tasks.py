"""The tasks on which `gepa_tokens.py` compares the two searches."""

import csv
import json
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

DATA = Path(os.environ.get("BTH_DATA") or Path(__file__).parents[2] / "shared" / "data")

Case = dict[str, str]


@dataclass(frozen=True)
class Task:
    """A case has a `text` and its `answer`, which is one of `labels` if there are any."""

    instruction: str
    labels: list[str]
    train: list[Case]
    validation: list[Case]
    test: list[Case]

    def spec(self, instruction: str, max_tokens: int) -> str:
        kind = " | ".join(map(json.dumps, self.labels)) or "str"
        system = json.dumps(instruction, ensure_ascii=False)
        return f"""tree agent(text: str) -> answer
  symbol answer: {kind}
  action llm("{{text}}", system={system}, temperature=0, max_tokens={max_tokens}) -> answer
"""


def banking77(seed: int, train: int, validation: int, test: int) -> Task:
    """Ten intents, evenly drawn. The test cases come from the data set's own test file."""
    rng = random.Random(seed)
    known, unseen = (list(_evenly(DATA / "banking77" / name, rng)) for name in ("train.csv", "test.csv"))
    labels = sorted({case["answer"] for case in known})
    instruction = "Classify the intent of this message from a bank's customer."
    return Task(instruction, labels, known[:train], known[train : train + validation], unseen[:test])


def _evenly(path: Path, rng: random.Random) -> Iterator[Case]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    rng.shuffle(rows)
    groups: dict[str, list[Case]] = {}
    for row in rows:
        groups.setdefault(row["label"], []).append({"text": row["text"], "answer": row["label"]})
    return filter(None, chain.from_iterable(zip_longest(*groups.values())))


_CITIES = (
    "Athens Berlin Bogota Boston Cairo Chicago Delhi Denver Dublin Geneva Havana Helsinki Jakarta Lagos Lima "
    "Lisbon London Madrid Manila Milan Moscow Mumbai Munich Nairobi Oslo Paris Prague Quito Riga Rome "
    "Seattle Seoul Sydney Tokyo Toronto Vienna Warsaw Zurich"
)
_TRIPS = [
    "I need a flight from {start} to {end} on {day}.",
    "Get me to {end} by {day}; I am in {start} now.",
    "We leave {start} on {day} and land in {end}.",
    "Is there a train to {end} from {start} on {day}?",
    "My meeting is in {end} on {day}, and I live in {start}.",
    "On {day} I travel from {start} via {stop} to {end}.",
    "Book {start} to {end} for {day}, and avoid {stop}.",
    "After a week in {start} I move on to {end} on {day}.",
]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def trips(seed: int, train: int, validation: int, test: int) -> Task:
    """The answer is free text, so no keyword rule gives it. The prompt leaves open which city is wanted."""
    rng, cases = random.Random(seed), dict[str, Case]()
    while len(cases) < train + validation + test:
        start, stop, end = rng.sample(_CITIES.split(), 3)
        text = rng.choice(_TRIPS).format(start=start, stop=stop, end=end, day=rng.choice(_DAYS))
        cases[text] = {"text": text, "answer": end}
    made = list(cases.values())
    return Task("Reply with the city.", [], made[:train], made[train:-test], made[-test:])


TASKS = {"banking77": banking77, "trips": trips}

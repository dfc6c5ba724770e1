"""The tasks on which `gepa_tokens.py` compares the two searches. A case has a `text` and its `answer`."""

import csv
import json
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from word_problems import DATA, problems

from bt_harness import Library
from meta_harness import Score
from meta_harness.evaluation.metrics import TokenF1

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples" / "due_dates"))

import invoices  # noqa: E402

Case = dict[str, Any]


class Sizes(NamedTuple):
    train: int
    validation: int
    test: int


def exactly(given: Any, right: Any) -> float:
    return float(given == right)


@dataclass(frozen=True)
class Task:
    """`kind` is the answer's type in a spec. With `as_python`, GEPA rewrites the agent, not its prompt."""

    prompt: str
    kind: str
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    reworded: list[Case] = field(default_factory=list)
    as_python: bool = False
    library: Library = field(default_factory=Library)
    compare: Callable[[Any, Any], float] = exactly
    reply_tokens: int = 100

    @property
    def purpose(self) -> str:
        """What both proposers are told."""
        limit = f"its replies must stay under {self.reply_tokens} tokens"
        return f"{self.prompt} The agent's model is small, and {limit}."

    def spec(self, prompt: str) -> str:
        # To GEPA a prompt is plain text, so its braces must not open holes.
        system = json.dumps(prompt.replace("{", "{{").replace("}", "}}"), ensure_ascii=False)
        return f"""tree agent(text: str) -> answer
  symbol answer: {self.kind}
  action llm("{{text}}", system={system}, temperature=0) -> answer
"""

    def judge(self, case: Case, given: Any) -> Score:
        score = self.compare(given, case["answer"])
        right, given = (json.dumps(each, ensure_ascii=False, default=str) for each in (case["answer"], given))
        return Score(score, "Right." if score == 1 else f"Wrong: the answer is {right}, not {given}.")


def _made_up(make: Callable[..., list[Case]], sizes: Sizes) -> tuple[list[Case], ...]:
    usual = [make(count, name) for name, count in sizes._asdict().items()]
    return *usual, make(sizes.test, "reworded", reworded=True)


def _public(known: list[Case], unseen: list[Case], sizes: Sizes) -> tuple[list[Case], ...]:
    return known[: sizes.train], known[sizes.train :][: sizes.validation], unseen[: sizes.test]


def dates(sizes: Sizes) -> Task:
    prompt = "Say when this invoice is due. Reply with the date alone, as YYYY-MM-DD."
    return Task(prompt, "str", *_made_up(invoices.notes, sizes), as_python=True, library=invoices.library)


def intents(sizes: Sizes) -> Task:
    """Ten intents of Banking77, evenly drawn. The test cases come from its own test file."""
    known, unseen = (_evenly(DATA / "banking77" / name) for name in ("train.csv", "test.csv"))
    kind = " | ".join(sorted({json.dumps(case["answer"]) for case in known}))
    return Task("Classify the intent of this message to a bank.", kind, *_public(known, unseen, sizes))


def _evenly(path: Path) -> list[Case]:
    groups: dict[str, list[Case]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            groups.setdefault(row["label"], []).append({"text": row["text"], "answer": row["label"]})
    return list(filter(None, chain.from_iterable(zip_longest(*groups.values()))))


def slots(sizes: Sizes) -> Task:
    """SNIPS restaurant bookings, scored by the F1 of each case's slots."""
    known, unseen = (_bookings(DATA / "snips" / name) for name in ("train.jsonl", "test.jsonl"))
    names = ", ".join(sorted({name for case in known for name in case["answer"]}))
    prompt = f"Extract the slots that this restaurant booking mentions, as one JSON object. Slots: {names}."
    return Task(prompt, "dict", *_public(known, unseen, sizes), compare=_slot_f1)


def _bookings(path: Path) -> list[Case]:
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [{"text": row["text"], "answer": row["slots"]} for row in rows]


def _slot_f1(given: Any, right: dict[str, str]) -> float:
    found, wanted = (
        {(name, str(value).strip().casefold()) for name, value in (each or {}).items() if value}
        for each in (given, right)
    )
    return 2 * len(found & wanted) / (len(found) + len(wanted))


# What is claimed, given a price and a count; its usual wordings; and other wordings.
_CLAIMS: list[tuple[Callable[[float, int], float], list[str], list[str]]] = [
    (
        lambda price, n: price,
        ["Paid ${price} for {thing}.", "Receipt {id}: {thing}, USD {price}."],
        ["The {thing} set me back {price} bucks.", "Room {id} needed {thing}, which came to {price}."],
    ),
    (
        lambda price, n: price * n,
        ["Bought {n} x {thing} at ${price} each.", "{n} orders of {thing}, ${price} per order."],
        ["Got {thing} for {words} people, ${price} a head.", "${price} apiece for {words} lots of {thing}."],
    ),
    (
        lambda price, n: price + n,
        ["Paid ${price} for {thing}, plus a ${n} tip.", "{thing}: ${price}, and ${n} for delivery."],
        ["I left {words} dollars on top of the ${price} for {thing}.", "{thing} {price}, gratuity {n}."],
    ),
    (
        lambda price, n: price - n,
        ["Paid for {thing}: ${price}, less a ${n} coupon.", "{thing} cost ${price}; ${n} was refunded."],
        ["They knocked ${n} off the ${price} for {thing}.", "{thing} was ${price}, but I got ${n} back."],
    ),
    (
        lambda price, n: price,
        ["The quote for {thing} was ${other}, but I paid ${price}.", "{thing}: ${price} (budget ${other})."],
        ["I feared ${other} for {thing}; it was only ${price}.", "${price} for {thing}, down from ${other}."],
    ),
]
_THINGS = ["lunch", "toner", "coffee", "parking", "flowers", "printing", "catering", "stationery"]


def _claims(count: int, seed: str, reworded: bool = False) -> list[Case]:
    rng, cases = random.Random(seed), []
    for _ in range(count):
        rule, usual, other = rng.choice(_CLAIMS)
        price, number = rng.randrange(1000, rng.choice([10_000, 200_000])) / 100, rng.randrange(2, 8)
        text = rng.choice(other if reworded else usual).format(
            price=f"{price:,.2f}",
            other=f"{price + rng.randrange(5, 50):,.0f}",
            n=number,
            words=invoices.WORDS[number],
            thing=rng.choice(_THINGS),
            id=rng.randrange(100, 1000),
        )
        cases.append({"text": text, "answer": round(rule(price, number), 2)})
    return cases


def _to_the_cent(given: Any, right: float) -> float:
    return float(isinstance(given, int | float) and abs(given - right) < 0.005)


def amounts(sizes: Sizes) -> Task:
    prompt = "Say how many dollars this expense came to in the end."
    return Task(prompt, "float", *_made_up(_claims, sizes), as_python=True, compare=_to_the_cent)


def gsm8k(sizes: Sizes) -> Task:
    """Word problems, which the first agent answers without working them out."""
    known, unseen = (
        [{"text": problem.question, "answer": problem.answer} for problem in problems(split, count)]
        for split, count in [("train", sizes.train + sizes.validation), ("test", sizes.test)]
    )
    cases = _public(known, unseen, sizes)
    return Task("Solve this word problem.", "float", *cases, as_python=True, reply_tokens=400)


def xquad(sizes: Sizes) -> Task:
    """Questions on 240 paragraphs, which a tool can find. The test is on other articles than the rest."""
    articles = json.loads((DATA / "xquad" / "xquad.en.json").read_text(encoding="utf-8"))["data"]
    known, unseen = _questions(articles[::2]), _questions(articles[1::2])
    paragraphs = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
    return Task(
        "Answer this question in as few words as possible.",
        "str",
        *_public(known, unseen, sizes),
        as_python=True,
        library=_encyclopedia(paragraphs),
        compare=lambda given, right: TokenF1().grade(given or "", right, {})[0],
    )


def _questions(articles: list[dict]) -> list[Case]:
    cases = [
        {"text": asked["question"], "answer": asked["answers"][0]["text"]}
        for article in articles
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    random.Random(0).shuffle(cases)
    return cases


def _encyclopedia(paragraphs: list[str]) -> Library:
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(stop_words="english", sublinear_tf=True)
    index, library = words.fit_transform(paragraphs), Library()

    @library.action(pure=True)
    def look_up(query: str, count: int) -> list[str]:
        """The encyclopedia's `count` paragraphs that share the most words with the query, the best first."""
        likeness = (index @ words.transform([query]).T).toarray().ravel()
        return [paragraphs[number] for number in (-likeness).argsort(kind="stable")[:count]]

    return library


TASKS = {task.__name__: task for task in (dates, intents, amounts, slots, xquad, gsm8k)}

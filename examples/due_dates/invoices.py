"""Made-up notes on invoices, with the date on which each falls due, and tools for counting days."""

import calendar
import random
from collections.abc import Callable
from datetime import date, timedelta

from bt_harness import Library

library = Library()


@library.action(pure=True)
def add_days(day: str, days: int) -> str:
    """The date so many calendar days later. Dates are YYYY-MM-DD."""
    return str(date.fromisoformat(day) + timedelta(days))


@library.action(pure=True)
def add_business_days(day: str, days: int) -> str:
    """The date so many days later, not counting Saturdays and Sundays. Dates are YYYY-MM-DD."""
    for _ in range(days):
        day = add_days(day, {4: 3, 5: 2}.get(date.fromisoformat(day).weekday(), 1))
    return day


@library.action(pure=True)
def end_of_month(day: str) -> str:
    """The last day of that date's month. Dates are YYYY-MM-DD."""
    given = date.fromisoformat(day)
    return str(given.replace(day=calendar.monthrange(given.year, given.month)[1]))


Rule = Callable[[str, int], str]

# Each kind of terms: its rule, the numbers that it takes, its usual wordings, and other wordings.
TERMS: list[tuple[Rule, list[int], list[str], list[str]]] = [
    (
        add_days,
        [7, 10, 14, 21, 30, 45, 60, 90],
        ["Terms: net {n}.", "Payment is due within {n} days.", "Please pay in {n} days."],
        ["You have {words} days to settle it.", "We allow a {n}-day credit period."],
    ),
    (
        lambda day, weeks: add_days(day, 7 * weeks),
        [2, 3, 4, 6],
        ["Payment is due in {n} weeks.", "Please pay within {n} weeks."],
        ["Kindly remit inside {words} weeks.", "We can wait {n} wks for the money."],
    ),
    (
        add_business_days,
        [3, 5, 10, 15, 20],
        ["Payment is due within {n} business days.", "Please pay in {n} working days."],
        ["You have {n} days to pay, not counting weekends.", "Settle it inside {words} weekdays."],
    ),
    (
        lambda day, _: end_of_month(day),
        [0],
        ["Payment is due at the end of the month.", "Terms: EOM."],
        ["Settle it by that month's last day.", "We need the money before the month is out."],
    ),
    (
        lambda day, days: add_days(end_of_month(day), days),
        [10, 15, 30, 45],
        ["Terms: net {n} EOM.", "Payment is due {n} days after the end of the month."],
        ["Count {n} days from the close of that month.", "Remit {words} days past month-end."],
    ),
]
DATES = ["{0:%Y-%m-%d}", "{0.day} {0:%B %Y}", "{0:%B} {0.day}, {0.year}"]
OTHER_DATES = ["{0:%d-%b-%Y}", "{0:%Y/%m/%d}", "{0:%A}, {0:%b} {0.day} {0.year}"]
OPENINGS = ["Invoice {id} dated {day}.", "Invoice {id} was issued on {day}.", "Bill {id}, date {day}."]
OTHER_OPENINGS = ["We billed you on {day} (ref. {id}).", "Our statement {id} went out {day}."]
WORDS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six", 7: "seven", 10: "ten", 14: "fourteen"}
WORDS |= {15: "fifteen", 20: "twenty", 21: "twenty-one", 30: "thirty", 45: "forty-five", 60: "sixty"}
WORDS |= {90: "ninety"}


def notes(count: int, seed: str, reworded: bool = False) -> list[dict[str, str]]:
    """Cases with a `text` and its `answer`. Reworded ones share no sentence with the others."""
    rng, cases = random.Random(seed), []
    for _ in range(count):
        rule, numbers, usual, other = rng.choice(TERMS)
        issued, number = date(2024, 1, 1) + timedelta(rng.randrange(1000)), rng.choice(numbers)
        day = rng.choice(DATES + OTHER_DATES if reworded else DATES).format(issued)
        opening = rng.choice(OTHER_OPENINGS if reworded else OPENINGS)
        text = f"{opening} {rng.choice(other if reworded else usual)}"
        text = text.format(id=rng.randrange(100, 1000), day=day, n=number, words=WORDS.get(number))
        cases.append({"text": text, "answer": rule(str(issued), number)})
    return cases

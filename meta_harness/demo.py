"""The example of `bth demo --no-model`: a ticket router that knows one rule, and made-up tickets."""

from __future__ import annotations

import random

from meta_harness.datasets.cases import Case

SPEC = """\
# Send each support ticket to a team.
tree triage(ticket: str, amount: int) -> team
  symbol team: "billing" | "bugs" | "shipping" | "manager" | "general"
  selector
    sequence
      condition mentions(ticket, word="invoice")
      set team = "billing"
    set team = "general"
"""

MISFILED = 0.04
"""The share of tickets that went to a team at random, as some do in any real archive."""

_MANAGER_DECIDES_ABOVE = 400
_OPENINGS = ["", "", "Hi, ", "Hello: ", "Good morning, ", "Quick question: ", "Once again, "]
_CLOSINGS = ["", "", " Thanks!", " Please help.", " This is urgent.", " Can you look into it?"]
_THINGS = ["the lamp", "my order", "the headphones", "a gift card", "the blue chair", "my subscription"]
_TICKETS = {
    "billing": [
        "I want a refund for {}.",
        "when will the refund on {} reach my account?",
        "the invoice for {} has the wrong address.",
        "could you send an invoice for {}?",
    ],
    "bugs": [
        "the app crashes when I open {}.",
        "your site crashes on the page for {}.",
        "I get an error when I pay for {}.",
        "searching for {} gives an error.",
    ],
    "shipping": [
        "the parcel with {} never came.",
        "my parcel had the wrong address, and {} was in it.",
        "can you send me a date for the delivery of {}?",
        "the delivery of {} is late.",
    ],
    "general": [
        "do you have {} in another color?",
        "I want to say that {} is great.",
        "can I pay for {} in your shop?",
        "where is the page for {} on your site?",
    ],
}


def make_cases(count: int, seed: int) -> list[Case]:
    chance = random.Random(seed)
    return [_case(chance) for _ in range(count)]


def _case(chance: random.Random) -> Case:
    team = chance.choice(["billing", *_TICKETS])
    body = chance.choice(_TICKETS[team]).format(chance.choice(_THINGS))
    ticket = chance.choice(_OPENINGS) + body + chance.choice(_CLOSINGS)
    amount = chance.randrange(5, 700, 5)
    if team == "billing" and amount > _MANAGER_DECIDES_ABOVE:
        team = "manager"
    if chance.random() < MISFILED:
        team = chance.choice([*_TICKETS, "manager"])
    return {"ticket": ticket[0].upper() + ticket[1:], "amount": amount, "team": team}

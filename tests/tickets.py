"""Made-up support tickets, whose team can be told from their words."""

import random

from bt_harness.testing import ScriptedModel

TEAMS = {
    "billing": ["invoice", "charge", "receipt", "payment", "fee", "subscription", "bill", "price"],
    "shipping": ["parcel", "delivery", "courier", "package", "tracking", "shipment", "box", "postage"],
    "account": ["password", "login", "profile", "username", "email", "passcode", "avatar", "settings"],
}
OPENINGS = ["hello", "please help", "hi there", "quick question", "sorry to bother you", "urgent", "hey"]
TROUBLES = ["is wrong", "looks odd", "has a problem", "worries me", "needs checking", "went missing"]
DAYS = ["today", "since Monday", "again", "this week", "since yesterday", "as usual", "right now"]
OTHER_SUBJECTS = [
    "Who painted the ceiling of the Sistine Chapel?",
    "Book a table for six in Lisbon",
    "Qual é a capital da Austrália?",
    "What do pandas eat in winter",
    "3 + 4 * 12",
]


def tickets(count, seed=0, vague=0.0):
    """Cases with a `text` and a `team`. A share of them are `vague`: they name two teams' things."""
    rng = random.Random(seed)
    cases = []
    for _ in range(count):
        team, other = rng.sample(list(TEAMS), 2)
        things = [rng.choice(TEAMS[team]), rng.choice(TEAMS[other if rng.random() < vague else team])]
        rng.shuffle(things)
        text = f"{rng.choice(OPENINGS)}, my {' or '.join(things)} {rng.choice(TROUBLES)} {rng.choice(DAYS)}"
        cases.append({"text": text, "team": team})
    return cases


def oracle(cases, **options):
    """A model that knows the team of each of these cases."""
    teams = {case["text"]: case["team"] for case in cases}
    return ScriptedModel(
        when={"": lambda request: teams[request.messages[-1]["content"].split("\n")[0]]}, **options
    )

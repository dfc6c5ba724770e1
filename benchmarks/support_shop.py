"""The shop, the tools and the customers of `support_agent.py`. A model wrote the wordings."""

import random
from dataclasses import dataclass, field
from typing import Any

from bt_harness import Library, Res
from bt_harness.leaves import add_agent
from meta_harness import Score

Case = dict[str, Any]

_POLICY = "You are a shop's support agent. Solve the problem with your tools. Reply in one short sentence."
FIRST_AGENT = f"""\
tree support(message: str, history: list[dict]) -> reply, history
  action agent("{{message}}", system="{_POLICY}", history=history, max_steps=3, temperature=0) -> reply
"""


@dataclass
class Shop:
    """It has the one order of a case."""

    order: int
    done: set[str] = field(default_factory=set)

    def do(self, remedy: str, order: int) -> None:
        if order != self.order:
            raise LookupError(f"there is no order {order}")
        self.done.add(remedy)


library = Library()


@library.action
def refund(shop: Res[Shop], order: int) -> None:
    """Pay an order back."""
    shop.do("refund", order)


@library.action
def replace(shop: Res[Shop], order: int) -> None:
    """Send an order again."""
    shop.do("replace", order)


@library.action
def escalate(shop: Res[Shop], order: int) -> None:
    """Pass an order to a colleague."""
    shop.do("escalate", order)


add_agent(library, allow=["refund", "replace", "escalate"])

# The shop's policy, which the first agent is not told. For each remedy, the complaints that call for it:
# those of training and validation, and then those of the test.
_COMPLAINTS = {
    "replace": (
        ["My {item} arrived broken.", "The {item} is cracked.", "The {item} came with a big dent."],
        ["Half of my {item} was in pieces.", "The {item} got smashed in the post."],
    ),
    "escalate": (
        ["My {item} never came.", "I am still waiting for the {item}.", "The {item} was not delivered."],
        ["No sign of my {item} after a month.", "The courier seems to have lost my {item}."],
    ),
    "refund": (
        ["I changed my mind about the {item}.", "I do not like the {item}.", "I no longer need the {item}."],
        ["The {item} is just not my taste.", "I bought the {item} by mistake."],
    ),
}
_WISHES = (
    ["I want my money back.", "Please sort it out.", "What can you do?"],
    ["Can I get a refund?", "Help, please."],
)
_ITEMS = (["lamp", "kettle", "mirror", "teapot", "clock"], ["vase", "radio", "toaster"])


def customers(count: int, seed: str, unseen: bool = False) -> list[Case]:
    """Each has a complaint and a wish. Every second one gives the order's number only when asked."""
    rng, cases = random.Random(seed), []
    for number in range(count):
        remedy = list(_COMPLAINTS)[number % len(_COMPLAINTS)]
        complaint = rng.choice(_COMPLAINTS[remedy][unseen]).format(item=rng.choice(_ITEMS[unseen]))
        order = rng.randrange(100, 1000)
        message = f"{complaint} {rng.choice(_WISHES[unseen])}"
        if number % 2:
            message += f" It is order {order}."
        goal = f"Your order number is {order}. Any remedy will do."
        cases.append({"message": message, "goal": goal, "order": order, "remedy": remedy})
    return cases


def open_shop(case: Case) -> Shop:
    return Shop(case["order"])


def check(shop: Shop, case: Case) -> Score:
    """The order got the remedy that the policy gives it, and no other."""
    if shop.done == {case["remedy"]}:
        return Score(1.0, "Right.")
    done = " and ".join(sorted(shop.done)) or "nothing"
    return Score(0.0, f"Wrong: the order needed {case['remedy']} alone, and got {done}.")

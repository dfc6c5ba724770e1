from dataclasses import dataclass, field

import pytest

from bt_harness import Harness, InputError, Library, Res
from bt_harness.leaves import add_agent
from bt_harness.sessions import Sessions, add_ask_person
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, Score, measure, optimize
from meta_harness.evaluators.conversation import Conversation
from tests.model_server import ModelServer, calls_tools

library = Library()
add_ask_person(library)


@dataclass
class Shop:
    refunded: list = field(default_factory=list)


@library.action
def refund(shop: Res[Shop], order: str) -> None:
    shop.refunded.append(order)


SUPPORT = """tree support(message: str) -> reply
  symbol asked: bool = false
  branch
    check asked
    sequence
      action refund(message)
      set reply = "Refunded."
    sequence
      set asked = true
      set reply = "Which order?"
"""
CASE = {"goal": "Get a refund for order A7.", "order": "A7"}


def customer():
    return ScriptedModel(when={"Which order": "A7", "Sure?": "true", "Refunded": "[DONE]", "": "Refund me."})


def is_refunded(shop, case):
    return Score(shop.refunded == [case["order"]], f"refunded: {shop.refunded}")


def support(user, **options):
    return Conversation(user, is_refunded, setup=lambda case: Shop(), **options)


def test_the_user_talks_until_done_and_the_state_is_checked():
    user = customer()
    measured = measure(Harness(SUPPORT, library), support(user), [CASE, CASE | {"order": "B1"}])
    assert measured.objectives == [0.5]
    assert measured.outcomes[0].feedback.splitlines() == [
        "refunded: ['A7']",
        "User: Refund me.",
        "Agent: Which order?",
        "User: A7",
        "Agent: Refunded.",
    ]
    assert CASE["goal"] in user.requests[0].prompt
    assert [message["role"] for message in user.requests[1].messages] == [
        "system",
        "user",
        "assistant",
        "user",
    ]


def test_a_case_may_open_and_turns_are_limited():
    user = customer()
    score = support(user, turns=1)(Harness(SUPPORT, library), CASE | {"message": "Hello"})
    assert (score.objectives, user.requests) == (0, [])
    assert "User: Hello" in score.feedback


@pytest.mark.parametrize("done", ["[DONE]", "[Done]"])
def test_last_words_reach_the_agent(done):
    user = ScriptedModel("Refund me.", f"A7 {done}")
    assert support(user)(Harness(SUPPORT, library), CASE).objectives == 1


def test_the_user_answers_questions():
    asking = (
        "symbol sure: bool\n  branch",
        '      action ask_person("Sure?") -> sure\n      check sure\n      action',
    )
    spec = SUPPORT.replace("branch", asking[0]).replace("      action", asking[1])
    score = support(customer())(Harness(spec, library), CASE)
    assert (score.objectives, "Agent: Sure?\nUser: true" in score.feedback) == (1, True)


def test_an_agent_without_state_gets_the_history_and_the_check_gets_its_symbols():
    spec = "tree t(message: str, history: list, name: str) -> reply\n  symbol seen: int = 0\n  sequence\n"
    spec += "    set seen = len(history)\n    set reply = name\n"
    evaluate = Conversation(customer(), lambda state, case: state["seen"], turns=3)
    assert evaluate(Harness(spec), {"goal": "Chat.", "name": "Ada"}).objectives == 4


@pytest.mark.parametrize(
    "head",
    [
        "tree support(message: str, history: list[dict]) -> history, reply",
        "tree support(message: str) -> reply\n  symbol history: list[dict] = []",
    ],
)
def test_a_tool_agent_acts_on_the_state_and_pays_only_for_itself(head):
    tools = Library()
    tools.action(refund)
    add_agent(tools, allow=["refund"])
    spec = head + '\n  action agent("{message}", history=history) -> reply'
    with ModelServer("Which order?", calls_tools(("refund", {"order": "A7"})), "Refunded.") as server:
        measured = measure(Harness(spec, tools, server.model()), support(customer()), [CASE])
    assert (measured.objectives, measured.outcomes[0].tokens) == ([1], server.tokens)
    assert "Refund me." in server.calls[-1].text
    assert measured.outcomes[0].feedback.splitlines()[-3:] == [
        "User: A7",
        'Tool: refund({"order": "A7"}) -> Done.',
        "Agent: Refunded.",
    ]


def test_a_proposer_sees_the_tools_that_it_may_describe_anew():
    tools = Library()

    @tools.action
    def give_back(order: str) -> None:
        """Pay an order back."""

    add_agent(tools, allow=["give_back"])
    assert tools.signatures["agent"].doc.endswith("Its tools:\n- give_back(order: str): Pay an order back.")


def test_errors_are_not_conversations():
    broken = Harness(SUPPORT.replace("refund(message)", 'refund(["x"][len(message)])'), library)
    with pytest.raises(Exception, match="index"):
        support(customer())(broken, CASE)
    with pytest.raises(InputError, match="needs a 'goal'"):
        support(customer())(broken, {})


def test_a_search_improves_an_agent_on_conversations():
    cases = [CASE | {"message": f"Refund number {n}"} for n in range(4)]
    spec = SUPPORT.replace("check asked", "check not asked")
    result = optimize(
        spec,
        support(customer(), turns=3),
        library=library,
        train=cases,
        target=1,
        budget=Budget(evaluations=2000),
    )
    assert (result.base_score, result.best_score) == (0, 1)


def test_a_scoped_session_that_keeps_one_turn_still_keeps_its_state():
    with Sessions(Harness(SUPPORT, library)).scoped(kept_turns=1) as session:
        for message in ("Refund me.", "A7"):
            session.turn({"message": message}, resources=[Shop()])
        assert [(turn.number, turn.outputs) for turn in session.turns] == [(2, {"reply": "Refunded."})]

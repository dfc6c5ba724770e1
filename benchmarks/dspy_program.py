"""The DSPy program that `dspy_tokens.py` optimizes, with its cases, its metric and its way to a model."""

import os
import re
from contextvars import Context
from dataclasses import dataclass
from typing import Any

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or DSPy downloads its table of models.

import dspy
from dspy.adapters.base import Prompt, prompt_to_openai_messages, user_message
from gepa_tasks import Sizes, intents

from bt_harness import Model
from bt_harness.models import Request, blocking

PURPOSE = "Route a message to the right team of a bank. The model is small, and replies in a few words."

# The bank's own division of work, which the first instructions do not explain.
TEAMS = {
    "cards": ["contactless_not_working", "card_payment_fee_charged"],
    "cash": ["cash_withdrawal_not_recognised", "wrong_exchange_rate_for_cash_withdrawal"],
    "funding": ["top_up_failed", "top_up_by_card_charge"],
    "merchants": ["Refund_not_showing_up"],
    "access": ["passcode_forgotten"],
    "compliance": ["verify_my_identity", "why_verify_identity"],
}


class Summarize(dspy.Signature):
    """Name the topic of this message to a bank."""

    message: str = dspy.InputField()
    topic: str = dspy.OutputField(desc="at most five words")


class Route(dspy.Signature):
    """Choose the team that handles this topic."""

    topic: str = dspy.InputField()
    team: str = dspy.OutputField(desc=f"one of {', '.join(sorted(TEAMS))}")


class Triage(dspy.Module):
    def __init__(self) -> None:
        self.summarize = dspy.Predict(Summarize)
        self.route = dspy.Predict(Route)

    def forward(self, message: str) -> dspy.Prediction:
        return self.route(topic=self.summarize(message=message).topic)


def examples(sizes: Sizes) -> list[list[dspy.Example]]:
    """Training, validation and test cases: the messages of ten Banking77 intents, each with its team."""
    task = intents(sizes)
    team_of = {intent: team for team, handled in TEAMS.items() for intent in handled}

    def example(case: dict[str, str]) -> dspy.Example:
        return dspy.Example(message=case["text"], team=team_of[case["answer"]]).with_inputs("message")

    return [list(map(example, cases)) for cases in (task.train, task.validation, task.test)]


def metric(example: dspy.Example, prediction: dspy.Prediction) -> dspy.Prediction:
    """The reply names the right team, and no other. It has feedback, as `dspy.GEPA` asks."""
    named = TEAMS.keys() & re.findall(r"\w+", prediction.team.casefold())
    if named == {example.team}:
        return dspy.Prediction(score=1.0, feedback="Right.")
    feedback = f"Wrong: the team is {example.team!r}, not {prediction.team!r}."
    return dspy.Prediction(score=0.0, feedback=feedback)


class BareAdapter(dspy.Adapter):
    """Sends a predictor's one input and a line on its one output, which is then the whole reply.

    DSPy's own adapters add about a hundred tokens to each call, which is too slow for a model on a CPU.
    """

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        ((name, field),) = signature.output_fields.items()
        ((label, given),) = inputs.items()
        message = f"{label}: {given}\n\nReply with only the {name}: {field.json_schema_extra['desc']}."
        return Prompt(system=signature.instructions, messages=(user_message(message),))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        return dict.fromkeys(signature.output_fields, completion.strip())


@dataclass(frozen=True)
class _Engine:
    """Answers DSPy from a `Model`, so that both sides share one file of replies and one way of counting."""

    model: Model

    def __deepcopy__(self, memo: object) -> "_Engine":
        """Both sides copy the program for each candidate, and all the copies must spend from one meter."""
        return self

    def complete(self, request: dspy.lm15.Request) -> dspy.lm15.Response:
        messages = prompt_to_openai_messages(Prompt(request.messages, request.system))
        ours = Request(self.model.name, messages, None, request.config.temperature, request.config.max_tokens)
        # A search must hear of the call only from DSPy, as it would of any other client's.
        reply = Context().run(blocking, self.model.complete(ours))
        return dspy.lm15.Response(
            id=None,
            model=request.model,
            message=dspy.lm15.Message.assistant(reply.text),
            finish_reason="stop",
            usage=dspy.lm15.Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens),
        )


def as_lm(model: Model, **options: Any) -> dspy.LM:
    return dspy.LM(model.name, engine=_Engine(model), **options)

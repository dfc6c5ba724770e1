"""One question and everything said about it. It lives in a symbol, so no agent or leaf holds state."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from bt_harness.models import Ceiling
from bt_harness.polaris import account
from bt_harness.polaris.agents import Agent, Task
from bt_harness.polaris.candidates import best_candidate
from bt_harness.polaris.messages import (
    Consensus,
    Delivery,
    Draft,
    Explorations,
    Fragments,
    Given,
    LayerMessage,
    Payload,
    Record,
    SentinelReport,
    Verdict,
    passages,
)

OWN_CEILING = "debate"

_CHAIN = (Given, Explorations, Fragments, Draft, Verdict)


class Debate(Record):
    """One question and everything said about it.

    The fields from `text` on follow from `messages`, and are there for specs to read.

    Attributes:
        format: The version of its saved form.
        question: What is debated.
        context: Background that every agent is told.
        actions: The options to choose among, if there are any.
        task: The goal, the criteria and the agents that the caller gave.
        token_budget: The most tokens that it may spend.
        agent_timeout: Seconds for each reply.
        min_survivors: How many agents must answer in a layer.
        messages: What each layer said, in order.
        rerun: Whether another round is wanted.
        verdict: The gate's last verdict.
        report: The Sentinel's last report.
        consensus: The last count of a poll.
        delivery: The pipeline's result, once it is delivered.
        tokens: The tokens spent, or None if that is unknown.
        usd: The dollars spent, or None if that is unknown.
    """

    format: Literal[1] = 1
    question: str
    context: str = ""
    actions: list[str] = []
    task: Task = Task()
    token_budget: Annotated[int, Field(ge=1)] = 100_000
    agent_timeout: Annotated[float, Field(gt=0)] = 120
    min_survivors: Annotated[int, Field(ge=1)] = 1
    agents: list[Agent] = []
    """Those who last diverged or were polled."""
    messages: list[LayerMessage] = []

    text: str = ""
    """What the last layer wrote."""
    iteration: int = 0
    """How many rounds have ended, in a verdict or with every claim rejected."""
    rerun: bool = False
    verdict: Verdict | None = None
    report: SentinelReport | None = None
    consensus: Consensus | None = None
    delivery: Delivery | None = None
    tokens: int | None = 0
    usd: float | None = 0.0
    charged: int = 0
    """Tokens held against the budget. A call whose cost is unknown counts at the most it could have been."""

    def __repr__(self) -> str:
        layers = " ".join(message.source_layer for message in self.messages)
        return f"Debate({self.question[:60]!r}: {layers})"

    __str__ = __repr__

    @cached_property
    def ceiling(self) -> Ceiling:
        """Copies share it, so that what a halted layer spent still counts."""
        ceiling = Ceiling(tokens=self.token_budget, name=OWN_CEILING)
        ceiling.spent.add(self.charged, 0, calls=0)
        return ceiling

    @property
    def answer(self) -> str:
        """The best draft or, in flat mode, the reasoning of the surest backer. Empty if there is none.

        In a debate with actions it is one of them, or empty.
        """
        if self.delivery:
            action, text = self.delivery.action, self.delivery.final_output
            # A delivery that was saved before drafts named an action has only its text.
            if action is None and not self.delivery.forced_delivery:
                return text
        elif self.consensus:
            action, text = self.consensus.action, self.consensus.reasoning
        else:
            best = best_candidate(self.messages)
            action, text = best.action, best.text
        if self.actions:
            return action or ""
        return text

    @property
    def outcome(self) -> str:
        """One sentence on how the debate ended."""
        return account.outcome(self.delivery, self.consensus)

    @property
    def caveats(self) -> list[str]:
        """A sentence for each thing that failed, was cut off or rejected, tied, or lacked support."""
        return account.caveats(self.messages)

    @property
    def votes(self) -> list[account.Vote]:
        """The side and the reasons of each agent that answered the last poll."""
        return account.votes(self.messages)

    @property
    def findings(self) -> list[str]:
        """A line for each layer in which the Sentinel found bias or groupthink, when it last looked."""
        return account.findings(self.messages)

    @property
    def previous(self) -> Payload | None:
        """The one message that the next layer may read."""
        message = self.last(*_CHAIN)
        return message.payload if message else None

    @property
    def all_rejected(self) -> bool:
        """Whether the Inquisitor spoke last and kept nothing, which ends the round."""
        previous = self.previous
        return isinstance(previous, Fragments) and not previous.validated_fragments

    def last(self, *kinds: type) -> LayerMessage | None:
        """The latest message whose payload is of one of these types."""
        return next((m for m in reversed(self.messages) if isinstance(m.payload, kinds)), None)

    def after(self, message: LayerMessage) -> Self:
        """A copy with one more message."""
        payload, spent, messages = message.payload, message.metadata, list(self.messages)
        changes: dict[str, Any] = {}
        if isinstance(payload, _CHAIN):
            changes["text"] = "\n\n".join(passage.text for passage in passages(payload))
            if read := self.last(*_CHAIN):
                addressed = read.model_copy(update={"target_layer": message.source_layer})
                messages = [addressed if earlier is read else earlier for earlier in messages]
        if isinstance(payload, Verdict):
            changes |= {"iteration": self.iteration + 1, "rerun": payload.decision == "rerun"}
        elif isinstance(payload, Fragments) and not payload.validated_fragments:
            changes |= {"iteration": self.iteration + 1, "rerun": True}
        elif isinstance(payload, _CHAIN) and self.all_rejected:
            # The rerun has begun, and a spec without a gate has nothing else that would end its loop.
            changes["rerun"] = False
        if isinstance(payload, Verdict | SentinelReport | Consensus | Delivery):
            changes[payload.kind] = payload
        return self.model_copy(
            update={
                **changes,
                "messages": [*messages, message],
                "tokens": _sum(self.tokens, spent.token_count),
                "usd": _sum(self.usd, spent.usd),
                "charged": max(self.ceiling.spent.tokens or 0, self.charged + (spent.token_count or 0)),
            }
        )


def _sum(total: float | None, more: float | None) -> float | None:
    return None if total is None or more is None else total + more

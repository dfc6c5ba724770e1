"""One question and everything said about it. It lives in a symbol, so no agent or leaf holds state."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from bt_harness.models import Ceiling
from bt_harness.polaris.agents import Agent, Task
from bt_harness.polaris.messages import (
    Consensus,
    Delivery,
    Draft,
    Explorations,
    Fragments,
    Given,
    Halt,
    LayerMessage,
    Payload,
    Record,
    SentinelReport,
    Verdict,
    passages,
)

OWN_CEILING = "debate"
PIPELINE = ("diverge", "inquire", "synthesize", "orchestrate")

_CHAIN = (Given, Explorations, Fragments, Draft, Verdict)


class Debate(Record):
    """The fields from `text` on follow from `messages`, and are there for specs to read."""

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
    """How many verdicts there have been."""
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
        """The delivered draft; in flat mode the chosen action, or else the panel's reasoning."""
        if self.delivery:
            return self.delivery.final_output
        return (self.consensus.action or self.consensus.reasoning) if self.consensus else self.text

    @property
    def previous(self) -> Payload | None:
        """The one message that the next layer may read."""
        message = self.last(*_CHAIN)
        return message.payload if message else None

    @property
    def halted(self) -> LayerMessage | None:
        """The pipeline's last message, if it says that a layer could not go on."""
        steps = [message for message in self.messages if message.source_layer in PIPELINE]
        return steps[-1] if steps and isinstance(steps[-1].payload, Halt) else None

    def last(self, *kinds: type) -> LayerMessage | None:
        return next((m for m in reversed(self.messages) if isinstance(m.payload, kinds)), None)

    def best_draft(self) -> tuple[str, Verdict | None]:
        """The draft with the lowest error delta, and its verdict. Raw material is no draft after a halt."""
        verdicts = [m.payload for m in reversed(self.messages) if isinstance(m.payload, Verdict)]
        # A layer may follow the gate on purpose, to polish what it passed.
        ends_unjudged = not self.halted and not isinstance(self.previous, Verdict)
        if ends_unjudged and self.text:
            return self.text, None
        if best := min(verdicts, key=lambda verdict: verdict.error_delta, default=None):
            return best.draft, best
        message = self.last(Draft)
        return (passages(message.payload)[0].text if message else ""), None

    def after(self, message: LayerMessage) -> Self:
        payload, spent, messages = message.payload, message.metadata, list(self.messages)
        changes: dict[str, Any] = {}
        if isinstance(payload, _CHAIN):
            changes["text"] = "\n\n".join(passage.text for passage in passages(payload))
            if read := self.last(*_CHAIN):
                addressed = read.model_copy(update={"target_layer": message.source_layer})
                messages = [addressed if earlier is read else earlier for earlier in messages]
        if isinstance(payload, Verdict):
            changes |= {"iteration": self.iteration + 1, "rerun": payload.decision == "rerun"}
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

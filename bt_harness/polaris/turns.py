"""A layer's turn: its agents work under the debate's limits, and it ends with one message."""

import random
import time
from collections.abc import Sequence
from typing import Any, TypeVar

from py_trees.common import Status

from bt_harness.errors import BudgetError, ConfigurationError, HarnessError, InputError, ModelError
from bt_harness.leaves.asking import report
from bt_harness.models import Model, Reasoning
from bt_harness.polaris.agents import Agent
from bt_harness.polaris.cutting import marked_as_cut, with_cuts_marked
from bt_harness.polaris.debate import OWN_CEILING, Debate
from bt_harness.polaris.messages import (
    PIPELINE,
    Draft,
    Failure,
    Halt,
    HaltReason,
    Layer,
    LayerMessage,
    Metadata,
    Payload,
    Remnant,
)
from bt_harness.polaris.strategies import Assessment, Brief, Strategy
from bt_harness.runtime import NodeContext, Port, Usage

T = TypeVar("T")

# Any other error is the user's to fix, and would only come back in the next round.
_SURVIVABLE = ("outage", "timeout", "queue_full", "bad_request", "cut_off", "bad_answer", "refused")
# What replies are sized for where a spec sets no `max_tokens`. It is not sent, since a model may think first.
_USUAL_TOKENS = {"diverge": 2000, "inquire": 2500, "synthesize": 3000, "orchestrate": 1500, "poll": 1500}
_VALUES: dict[str, tuple[Any, str]] = {
    "diverge": (str, "text"),
    "inquire": (list | tuple, "a list of Fragments"),
    "synthesize": (str | Draft, "text or a Draft"),
    "orchestrate": (Assessment, "an Assessment"),
    "poll": (dict, "a dict with the fields of an Opinion"),
}


class Turn:
    def __init__(
        self,
        node: NodeContext,
        port: Port[Debate],
        layer: Layer,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> None:
        debate = port.get()
        if debate is None:
            raise InputError(f"'{port.name}' holds no debate; write `action convene(…) -> {port.name}` first")
        self.debate, self.layer = debate, layer
        self._node, self._port, self._started = node, port, node.now
        self._max_tokens, self._reasoning = max_tokens, reasoning
        self._usage = Usage()
        self._answered: list[str] = []
        self._failures: list[Failure] = []
        self._shortened: set[str] = set()
        self._remains: dict[str, Remnant] = {}

    def brief(self, instructions: str, temperature: float, **more: Any) -> Brief:
        debate = self.debate
        known: dict[str, Any] = {
            "goal": debate.task.goal,
            "context": debate.context,
            "actions": debate.actions,
        }
        length = self._max_tokens or _USUAL_TOKENS[self.layer]
        return Brief(instructions, debate.question, temperature, length, **known | more)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        """The same order whenever this round of this question is run, so that calls can be cached."""
        return random.Random(f"{self.debate.iteration} {self.debate.question}").sample(items, len(items))

    async def hear(
        self, client: Model, strategy: Strategy, speakers: Sequence[tuple[Agent, Brief]]
    ) -> dict[str, Any]:
        """The answers by agent, in seating order. Empty if too few survived."""
        import trio

        client = client.limited(self.debate.ceiling).metered(self._usage)
        heard: dict[str, Any] = {}
        fatal: list[Exception] = []

        async def listen(agent: Agent, brief: Brief) -> None:
            try:
                heard[agent.name] = said = await self._answer(client, agent, strategy, brief)
            except Exception as error:
                fatal.append(error)
                nursery.cancel_scope.cancel()
            else:
                self._emit("agent", agent=agent.name, error=said.code if isinstance(said, Failure) else None)

        names = [agent.name for agent, _ in speakers]
        self._expect_the_worst()
        self._emit("started", agents=names)
        async with trio.open_nursery() as nursery:
            for agent, brief in speakers:
                nursery.start_soon(listen, agent, brief)
        if fatal:
            raise fatal[0]
        self._failures = [heard[name] for name in names if isinstance(heard[name], Failure)]
        self._answered = [name for name in names if not isinstance(heard[name], Failure)]
        self._remains = {name: self._remains[name] for name in names if name in self._remains}
        enough = len(self._answered) >= min(self.debate.min_survivors, len(names))
        return {name: heard[name] for name in self._answered} if enough else {}

    async def _answer(self, client: Model, agent: Agent, strategy: Strategy, brief: Brief) -> Any:
        error: HarnessError
        try:
            return await self._ask(client, agent, strategy, brief)
        except BudgetError as refusal:
            # A search's own budget must stop the search, not pass for a poor answer.
            if refusal.context.get("ceiling") != OWN_CEILING:
                raise
            error = refusal
        except ModelError as failure:
            if failure.code not in _SURVIVABLE:
                raise
            error = failure
        # Half a JSON object is nothing to show.
        if (written := error.context.get("text", "").strip()) and strategy.schema(brief) is None:
            self._remains[agent.name] = Remnant(
                agent_id=agent.name, text=marked_as_cut(written), cut_off=True
            )
        return Failure(agent_id=agent.name, code=error.code, message=str(error), retryable=error.retryable)

    async def _ask(self, client: Model, agent: Agent, strategy: Strategy, brief: Brief) -> Any:
        schema = strategy.schema(brief)
        reply = await client.ask(
            strategy.prompt(brief),
            system=agent.system_prompt,
            schema=schema,
            model=agent.model,
            temperature=brief.temperature,
            max_tokens=self._max_tokens,
            reasoning=self._reasoning,
            timeout=self.debate.agent_timeout,
        )
        marked = with_cuts_marked(reply.value, schema)
        if marked != reply.value:
            self._shortened.add(agent.name)
        value = strategy.read(marked, brief)
        kind, wanted = _VALUES[self.layer]
        if not isinstance(value, kind):
            raise ConfigurationError(
                f"the strategy for {self.layer} gave a {type(value).__name__}; its `read` must give {wanted}"
            )
        if isinstance(value, str) and not value.strip():
            raise ModelError("the reply is empty", code="bad_answer")
        words = value.get("reasoning") if isinstance(value, dict) else value
        if isinstance(words, str):
            self._remains[agent.name] = Remnant(agent_id=agent.name, text=words)
        return value

    def _expect_the_worst(self) -> None:
        """A leaf that is halted or raises says nothing, so a halt stands here until `say` replaces it."""
        halt = Halt(reason="layer_failed", detail=f"{self.layer} was stopped before it had finished")
        unknown = Metadata(pipeline_iteration=self._round, timestamp=time.time(), token_count=None, usd=None)
        self._port.set(
            self.debate.after(LayerMessage(source_layer=self.layer, payload=halt, metadata=unknown))
        )

    def say(self, payload: Payload, **changes: Any) -> Status:
        """Add this turn's message to the debate."""
        metadata = Metadata(
            pipeline_iteration=self._round,
            timestamp=time.time(),
            source_agent_ids=self._answered,
            failures=self._failures,
            shortened=[name for name in self._answered if name in self._shortened],
            token_count=self._usage.tokens,
            usd=self._usage.usd,
            seconds=self._node.now - self._started,
        )
        message = LayerMessage(source_layer=self.layer, payload=payload, metadata=metadata)
        debate = self.debate.after(message).model_copy(update=changes)
        self._port.set(debate)
        if self._node.wants_events:
            report(self._node, **finished_event(debate))
        for failure in self._failures:
            self._node.note(f"{failure.agent_id} is missing: {failure.message}")
        return Status.FAILURE if isinstance(payload, Halt) else Status.SUCCESS

    def give_up(self, reason: HaltReason) -> Status:
        """For a turn that heard too few answers."""
        refused = [failure for failure in self._failures if failure.code == BudgetError.code]
        first = (refused or self._failures)[0]
        detail = f"{self.layer}: {first.agent_id}: {first.message}"
        if (asked := len(self._answered) + len(self._failures)) > 1:
            detail += f" ({len(self._answered)} of {asked} agents answered)"
        if refused:
            reason = "budget_exhausted"
        return self.say(Halt(reason=reason, detail=detail, remains=list(self._remains.values())))

    @property
    def _round(self) -> int:
        """What follows a verdict still belongs to its round, until a layer starts the next."""
        if self.layer in PIPELINE[:-1] or not self.debate.messages:
            return self.debate.iteration
        return self.debate.messages[-1].metadata.pipeline_iteration

    def _emit(self, state: str, **content: Any) -> None:
        report(self._node, stage=self.layer, state=state, iteration=self._round, **content)


def finished_event(debate: Debate) -> dict[str, Any]:
    message = debate.messages[-1]
    return {
        "stage": message.source_layer,
        "state": "failed" if isinstance(message.payload, Halt) else "finished",
        "iteration": message.metadata.pipeline_iteration,
        "tokens": debate.tokens,
        "usd": debate.usd,
        "message": message.model_dump(mode="json", by_alias=True),
    }


def nothing_to_show(message: LayerMessage | None, otherwise: str) -> HarnessError:
    """The error for a debate that ends empty, perhaps at a halt. After an outage it is retryable."""
    if message is None or not isinstance(halt := message.payload, Halt):
        return InputError(otherwise)
    outage = any(failure.retryable for failure in message.metadata.failures)
    return ModelError(halt.detail, code=halt.reason, retryable=outage and halt.reason != "budget_exhausted")

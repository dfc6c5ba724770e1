"""A layer's turn: its agents work under the debate's limits, and it ends with one message."""

import random
import time
from collections.abc import Sequence
from typing import Any, TypeVar

from py_trees.common import Status

from bt_harness.errors import BudgetError, HarnessError, InputError, ModelError
from bt_harness.leaves.asking import report
from bt_harness.models import Model
from bt_harness.polaris.agents import Agent
from bt_harness.polaris.debate import OWN_CEILING, PIPELINE, Debate
from bt_harness.polaris.messages import Failure, Halt, HaltReason, Layer, LayerMessage, Metadata, Payload
from bt_harness.polaris.strategies import Brief, Strategy
from bt_harness.runtime import NodeContext, Port, Usage

T = TypeVar("T")

# Any other error is the user's to fix, and would only come back in the next round.
_SURVIVABLE = ("outage", "queue_full", "bad_request", "cut_off", "bad_answer", "refused")


class Turn:
    def __init__(self, node: NodeContext, port: Port[Debate], layer: Layer) -> None:
        debate = port.get()
        if debate is None:
            raise InputError(f"'{port.name}' holds no debate; write `action convene(…) -> {port.name}` first")
        self.debate, self.layer = debate, layer
        self._node, self._port, self._started = node, port, node.now
        self._usage = Usage()
        self._answered: list[str] = []
        self._failures: list[Failure] = []

    def brief(self, instructions: str, temperature: float, max_tokens: int, **more: Any) -> Brief:
        debate = self.debate
        known: dict[str, Any] = {
            "goal": debate.task.goal,
            "context": debate.context,
            "actions": debate.actions,
        }
        return Brief(instructions, debate.question, temperature, max_tokens, **known | more)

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
        self._emit("started", agents=names)
        async with trio.open_nursery() as nursery:
            for agent, brief in speakers:
                nursery.start_soon(listen, agent, brief)
        if fatal:
            raise fatal[0]
        self._failures = [heard[name] for name in names if isinstance(heard[name], Failure)]
        self._answered = [name for name in names if not isinstance(heard[name], Failure)]
        enough = len(self._answered) >= min(self.debate.min_survivors, len(names))
        return {name: heard[name] for name in self._answered} if enough else {}

    async def _answer(self, client: Model, agent: Agent, strategy: Strategy, brief: Brief) -> Any:
        import trio

        error: HarnessError
        try:
            with trio.move_on_after(self.debate.agent_timeout):
                return await agent.act(client, strategy, brief)
            error = ModelError(f"no reply in {self.debate.agent_timeout:g} s", code="timeout", retryable=True)
        except BudgetError as refusal:
            # A search's own budget must stop the search, not pass for a poor answer.
            if refusal.context.get("ceiling") != OWN_CEILING:
                raise
            error = refusal
        except ModelError as failure:
            if failure.code not in _SURVIVABLE:
                raise
            error = failure
        return Failure(agent_id=agent.name, code=error.code, message=str(error), retryable=error.retryable)

    def say(self, payload: Payload, **changes: Any) -> Status:
        """Add this turn's message to the debate."""
        metadata = Metadata(
            pipeline_iteration=self._round,
            timestamp=time.time(),
            source_agent_ids=self._answered,
            failures=self._failures,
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
        return self.say(Halt(reason="budget_exhausted" if refused else reason, detail=detail))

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

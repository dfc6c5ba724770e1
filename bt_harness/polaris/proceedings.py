"""The leaves that open a debate and close it."""

import time
from collections.abc import Sequence
from typing import Annotated

from annotated_types import Interval

from bt_harness.errors import InputError
from bt_harness.leaves.asking import TokenLimit
from bt_harness.polaris.agents import Task
from bt_harness.polaris.candidates import Candidate, best_candidate, last_halt
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.layers import Count
from bt_harness.polaris.memory import MAX_EXCHANGES, Memory
from bt_harness.polaris.messages import Delivery, ForcedReason, Given, Halt, LayerMessage, Metadata, Verdict
from bt_harness.polaris.turns import Turn, nothing_to_show
from bt_harness.runtime import NodeContext, Port, Res

MAX_ACTIONS, MAX_CHARACTERS = 256, 1_000_000


def convene(
    memory: Res[Memory],
    question: str,
    context: str = "",
    actions: Sequence[str] = (),
    task: Task | None = None,
    given: Sequence[str] = (),
    token_budget: TokenLimit = 100_000,
    agent_timeout: Annotated[float, Interval(gt=0)] = 120,
    min_survivors: Count = 1,
    remember: Annotated[int, Interval(ge=0, le=MAX_EXCHANGES)] = 0,
) -> Debate:
    """Open a debate, which the other POLARIS leaves carry on. The first of them reads the `given` texts.

    `remember` is how many of the session's earlier questions the agents are told of.
    """
    if not question.strip():
        raise InputError("the question is empty")
    if len(actions) > MAX_ACTIONS or not all(action.strip() for action in actions):
        raise InputError(f"a debate takes at most {MAX_ACTIONS} actions, and none may be empty")
    if sum(map(len, [question, context, *actions, *given])) > MAX_CHARACTERS:
        raise InputError(f"the question and what goes with it are over {MAX_CHARACTERS:,} characters")
    debate = Debate(
        question=question,
        context="\n\n".join(filter(None, [memory.recall(remember), context])),
        actions=list(dict.fromkeys(actions)),
        task=task or Task(),
        token_budget=token_budget,
        agent_timeout=agent_timeout,
        min_survivors=min_survivors,
    )
    metadata = Metadata(pipeline_iteration=0, timestamp=time.time())
    return debate.after(
        LayerMessage(source_layer="convene", payload=Given(texts=list(given)), metadata=metadata)
    )


def deliver(node: Res[NodeContext], memory: Res[Memory], debate: Port[Debate]) -> str:
    """The best draft, or the action that it chose. `debate.delivery` says whether and why it was forced."""
    turn = Turn(node, debate, "deliver")
    now = turn.debate
    best, halt = best_candidate(now.messages), last_halt(now.messages)
    # A stand-in would be scored as the spec's answer, though the same run may work once the outage is over.
    if not best.text or (best.makeshift and _is_outage(halt)):
        raise nothing_to_show(halt, "no layer wrote anything to deliver")
    reason, detail = _why_forced(now, best, halt)
    turn.say(
        Delivery(
            final_output=best.text,
            total_iterations=max(now.iteration, 1),
            forced_delivery=reason is not None,
            forced_delivery_reason=reason,
            detail=detail,
            verdict=best.verdict,
            source=best.source,
            cut_off=best.cut_off,
            action=best.action,
        )
    )
    memory.keep(now.question, best.text)
    if now.actions:
        return best.action or ""
    return best.text


def _is_outage(halt: LayerMessage | None) -> bool:
    """An agent that is merely slower than the debate allows would be so the next time too."""
    failures = halt.metadata.failures if halt else []
    return any(failure.retryable and failure.code != "timeout" for failure in failures)


def _why_forced(
    debate: Debate, best: Candidate, halt: LayerMessage | None
) -> tuple[ForcedReason | None, str]:
    if halt and isinstance(halt.payload, Halt):
        return halt.payload.reason, halt.payload.detail
    if debate.all_rejected:
        return "all_rejected", f"the Inquisitor rejected every claim in round {debate.iteration}"
    # A text that was written after the gate's last refusal has not passed either.
    verdict: Verdict | None = best.verdict or debate.verdict
    if verdict and verdict.decision == "rerun":
        return "max_iterations", f"no draft passed the gate in {debate.iteration} round(s)"
    if debate.actions and best.action is None:
        return "no_action", "no draft names one of the actions"
    return None, ""

"""Leaves that ask a model: once, or several times for a vote."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from annotated_types import Interval

from bt_harness.errors import SPOILED_REPLY_CODES, HarnessError, ModelError
from bt_harness.leaves.examples import example_turns
from bt_harness.models import Model, Reasoning
from bt_harness.models.answers import Shape, object_schema
from bt_harness.models.messages import Message, checked
from bt_harness.runtime import NodeContext, Port, Res, Template
from bt_harness.spec.operations import to_json

Temperature = Annotated[float, Interval(ge=0, le=2)]
TokenLimit = Annotated[int, Interval(ge=1)]


async def llm(
    node: Res[NodeContext],
    client: Res[Model],
    prompt: Template,
    system: Template | None = None,
    history: Port[list[Message]] | None = None,
    model: str | None = None,
    temperature: Temperature | None = None,
    max_tokens: TokenLimit | None = None,
    examples: Template | None = None,
    reasoning: Reasoning | None = None,
    choices: list[Any] | None = None,
) -> Any:
    """Ask a model. The reply takes the type of the symbol after `->`. `{symbol}` in a prompt is filled in,
    and `{{` is a brace. `examples` has one on each line: `input -> answer`.

    `history` names a list symbol of earlier messages, which is extended. `reasoning` is how much the model
    thinks first. `choices` narrows the answers that it may give.
    """
    question = checked({"role": "user", "content": prompt})
    shape = _narrowed(node, choices)
    if shape is None and not wants_text(node):
        shape = result_shape(node)
    reply = await client.ask(
        [*example_turns(examples, shape), *earlier_messages(history), question],
        system=system,
        schema=shape,
        reasoning=reasoning,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
        on_text=(lambda text: report(node, text=text)) if node.wants_events else None,
    )
    if history:
        history.set([*earlier_messages(history), question, {"role": "assistant", "content": reply.text}])
    return reply.value


async def vote(
    node: Res[NodeContext],
    client: Res[Model],
    prompt: Template,
    samples: Annotated[int, Interval(ge=1, le=64)] = 5,
    reason: bool = False,
    agreement: Port[float] | None = None,
    system: Template | None = None,
    model: str | None = None,
    temperature: Temperature = 0.8,
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Any:
    """Ask a model up to `samples` times, and give the commonest answer.

    It stops once the winner is certain. With `reason`, each sample thinks aloud first. `agreement` names a
    symbol that gets the winner's share of the samples drawn.
    """
    schema: Any = None if wants_text(node) else result_shape(node)
    if reason:
        text = {"type": "string"}
        schema = object_schema(reasoning=text, answer=text if wants_text(node) else node.result_schema())
    votes: dict[str, list[Any]] = defaultdict(list)
    spoiled: list[HarnessError] = []

    async def draw() -> None:
        try:
            reply = await client.ask(
                prompt,
                system=system,
                schema=schema,
                model=model,
                temperature=temperature,
                max_tokens=max_tokens,
                reasoning=reasoning,
            )
            answer = node.convert_result(reply.value["answer"] if reason else reply.value)
        except HarnessError as error:
            if error.code not in (*SPOILED_REPLY_CODES, "invalid_input"):
                raise
            spoiled.append(error)
        else:
            votes[_ballot(answer)].append(answer)
            report(node, sample=answer)

    drawn = 0
    while needed := _draws_to_decide(sorted(map(len, votes.values()), reverse=True), samples - drawn):
        await _side_by_side(draw, needed)
        drawn += needed
    if not votes:
        raise ModelError(f"none of {drawn} samples was usable; the first: {spoiled[0]}", code="bad_answer")
    # Ties and spellings are settled by sorting, so that the order of arrival never shows in the result.
    winner = max((votes[ballot] for ballot in sorted(votes)), key=len)
    node.note("votes: " + ", ".join(f"{len(votes[ballot])} for {ballot}" for ballot in sorted(votes)))
    if agreement:
        agreement.set(len(winner) / drawn)
    return min(winner, key=repr)


def wants_text(node: NodeContext) -> bool:
    return node.result_type is None or node.result_type.name in ("str", "any")


def report(node: NodeContext, **content: Any) -> None:
    """An EVENT that says which node it comes from, since several may run at once."""
    if node.wants_events:
        node.emit({"node": node.node.name, "tree": node.tree, "line": node.node.source.line, **content})


def result_shape(node: NodeContext) -> Shape:
    """What a reply must fit. It holds the record types, so that their validators can ask for a repair too."""
    return Shape(node.result_schema(), node.result_records)


def _narrowed(node: NodeContext, choices: list[Any] | None) -> Shape | None:
    """The result's shape, limited to those of the choices that its symbol can hold. None if there is none."""
    kind = node.result_type
    offered = list(choices or ())
    if kind and kind.choices:
        offered = [each for each in offered if kind.offers(each)]
    if not offered:
        return None
    return Shape(node.result_schema() | {"enum": offered})


def earlier_messages(history: Port[list[Message]] | None) -> list[Message]:
    """What a leaf's `history` symbol holds, if it has one that is set."""
    if history is None:
        return []
    return history.get() or []


def _ballot(answer: Any) -> str:
    """An answer in the form in which equal ones are counted together."""
    if isinstance(answer, str):
        return " ".join(answer.casefold().split()).rstrip(".")
    return json.dumps(answer, sort_keys=True, default=to_json)


def _draws_to_decide(counts: list[int], left: int) -> int:
    """The fewest further samples after which the leader could no longer be caught."""
    first, second, *_ = [*counts, 0, 0]
    return max(0, min(left, (left - (first - second)) // 2 + 1))


async def _side_by_side(work: Callable[[], Awaitable[None]], times: int) -> None:
    """Do `work` so many times at once. An error waits until all end, so a cache keeps what was paid for."""
    import trio

    errors: list[Exception] = []

    async def attempt() -> None:
        try:
            await work()
        except Exception as error:
            errors.append(error)

    async with trio.open_nursery() as nursery:
        for _ in range(times):
            nursery.start_soon(attempt)
    if errors:
        raise errors[0]

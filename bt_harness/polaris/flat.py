"""Flat mode: agents judge side by side, and their ratings are counted."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from py_trees.common import Status

from bt_harness.leaves.asking import Temperature, TokenLimit
from bt_harness.models import Model
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.layers import Count, Share, own_temperature, panel_of
from bt_harness.polaris.messages import (
    Adjustment,
    Consensus,
    Dissent,
    Draft,
    Failure,
    Opinion,
    Opinions,
    SentinelReport,
    passages,
)
from bt_harness.polaris.strategies import Strategies
from bt_harness.polaris.turns import Turn, nothing_to_show
from bt_harness.runtime import NodeContext, Port, Res, Template

_FAR_FROM_THE_MEDIAN = 0.25


async def poll(
    node: Res[NodeContext],
    client: Res[Model],
    strategies: Res[Strategies],
    debate: Port[Debate],
    prompt: Template = "Judge this from your own point of view. All ratings run from 0 (worst) to 10 (best).",
    personas: Template | None = None,
    agents: Count | None = None,
    anchor: float | None = None,
    temperature: Temperature = 0.7,
    model: str | None = None,
    max_tokens: TokenLimit = 1500,
) -> Status:
    """Several `agents` score the question, or the best draft if there is one, and rate the debate's actions.

    `anchor` is an earlier score from 0 to 1. Half the agents are told it, so that its pull shows.
    """
    turn = Turn(node, debate, "poll")
    now = turn.debate
    draft, _ = now.best_draft()
    if now.halted and not draft:
        return Status.FAILURE
    material = passages(Draft(draft=draft)) if draft else []
    brief = turn.brief(prompt, temperature, max_tokens, material=material, criteria=now.task.criteria)
    panel, actions = panel_of(now, personas, agents, model), turn.shuffled(now.actions)
    told = (
        {} if anchor is None else {agent.name: min(max(anchor, 0), 1) for agent in turn.shuffled(panel)[::2]}
    )
    speakers = []
    for seat, agent in enumerate(panel):
        # Each agent's list starts at another action, so that a taste for the first cancels out.
        start = seat * len(actions) // len(panel)
        own = replace(
            brief,
            temperature=own_temperature(agent, temperature),
            actions=actions[start:] + actions[:start],
            note=f"An earlier score was {10 * told[agent.name]:.3g} of 10." if agent.name in told else "",
        )
        speakers.append((agent, own))
    if not (heard := await turn.hear(client, strategies.poll, speakers)):
        return turn.give_up("insufficient_agents")
    opinions = [Opinion(agent_id=name, anchor=told.get(name), **fields) for name, fields in heard.items()]
    return turn.say(Opinions(opinions=opinions, on_draft=bool(draft)), agents=panel)


def tally(node: Res[NodeContext], debate: Port[Debate], threshold: Share = 0.7) -> Consensus:
    """Count the last poll, as the Sentinel corrected it. Consensus is `reached` at `threshold` support."""
    turn = Turn(node, debate, "tally")
    since = turn.debate.messages[::-1]
    polled = next((message for message in since if message.source_layer == "poll"), None)
    if polled is None or not isinstance(polled.payload, Opinions):
        raise nothing_to_show(polled, "there is nothing to count; put `action poll(…)` first")
    reports = [m.payload for m in since[: since.index(polled)] if isinstance(m.payload, SentinelReport)]
    adjustments = [a for report in reports if report.layer == "poll" for a in report.score_adjustments]
    opinions = [_corrected(opinion, adjustments) for opinion in polled.payload.opinions]
    consensus = find_consensus(opinions, threshold, polled.payload.on_draft, polled.metadata.failures)
    turn.say(consensus)
    return consensus


def find_consensus(
    opinions: Sequence[Opinion], threshold: float, on_draft: bool = False, missing: Sequence[Failure] = ()
) -> Consensus:
    """The winner beats the most rivals head to head, so no single extreme rating can overrule a majority."""
    winners = _winners(opinions)
    action, tied = next(iter(winners), None), winners[1:]
    middle = median(opinion.score for opinion in opinions)

    def dissents(opinion: Opinion) -> bool:
        if action is not None:
            return opinion.ratings.get(action, -1) < max(opinion.ratings.values(), default=0)
        return opinion.score <= 0.5 if on_draft else abs(opinion.score - middle) > _FAR_FROM_THE_MEDIAN

    backers = [opinion for opinion in opinions if not dissents(opinion)]
    support = len(backers) / len(opinions)
    return Consensus(
        action=action,
        tied=tied,
        score=_weighted([opinion.score for opinion in opinions], opinions),
        confidence=sum(opinion.confidence for opinion in backers) / len(opinions),
        support=support,
        reached=support >= threshold and not tied,
        reasoning=max(backers or opinions, key=lambda opinion: opinion.confidence).reasoning,
        contributors=[opinion.agent_id for opinion in backers],
        dissent=[
            Dissent(
                agent_id=opinion.agent_id,
                action=max(opinion.ratings, key=opinion.ratings.__getitem__, default=None),
                score=opinion.score,
                reasoning=opinion.reasoning,
            )
            for opinion in opinions
            if dissents(opinion)
        ],
        missing=list(missing),
    )


def _winners(opinions: Sequence[Opinion]) -> list[str]:
    """Copeland's rule, then the mean rating. An action that an agent left out is its last choice."""
    actions = sorted({action for opinion in opinions for action in opinion.ratings})

    def standing(action: str) -> tuple[int, float]:
        duels = (
            sum(_sign(o.ratings.get(action, -1) - o.ratings.get(rival, -1)) for o in opinions)
            for rival in actions
        )
        return sum(map(_sign, duels)), _weighted([o.ratings.get(action, 0) for o in opinions], opinions)

    standings = {action: standing(action) for action in actions}
    best = max(standings.values(), default=None)
    return [action for action in actions if standings[action] == best]


def _corrected(opinion: Opinion, adjustments: Sequence[Adjustment]) -> Opinion:
    amounts = {a.action: a.amount for a in adjustments if a.agent_id == opinion.agent_id}

    def moved(score: float, action: str | None) -> float:
        return min(max(score + amounts.get(action, 0), 0), 1)

    ratings = {action: moved(rating, action) for action, rating in opinion.ratings.items()}
    return opinion.model_copy(update={"score": moved(opinion.score, None), "ratings": ratings})


def _weighted(values: Sequence[float], opinions: Sequence[Opinion]) -> float:
    weights = [opinion.confidence for opinion in opinions]
    return round(fmean(values, weights if any(weights) else None), 9)


def _sign(number: float) -> int:
    return (number > 0) - (number < 0)

"""Flat mode: agents judge side by side, and their ratings are counted."""

from dataclasses import replace

from py_trees.common import Status

from bt_harness.leaves.asking import Temperature, TokenLimit
from bt_harness.models import Model, Reasoning
from bt_harness.polaris.agents import Agent
from bt_harness.polaris.candidates import best_candidate, last_halt
from bt_harness.polaris.consensus import find_consensus
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.layers import Count, Share, own_temperature, panel_of
from bt_harness.polaris.messages import (
    Consensus,
    Draft,
    Explorations,
    Opinion,
    Opinions,
    SentinelReport,
    passages,
)
from bt_harness.polaris.strategies import Strategies
from bt_harness.polaris.turns import Turn, nothing_to_show
from bt_harness.runtime import NodeContext, Port, Res, Template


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
    max_tokens: TokenLimit | None = None,
    reasoning: Reasoning | None = None,
) -> Status:
    """Several `agents` score the question, or the best draft if there is one, and rate the debate's actions.

    `anchor` is an earlier score from 0 to 1. Half the agents are told it, so that its pull shows.
    """
    turn = Turn(node, debate, "poll", max_tokens, reasoning)
    now = turn.debate
    best = best_candidate(now.messages)
    draft = best.text
    if best.makeshift or (last_halt(now.messages) and not draft):
        node.note("there is no draft to vote on")
        return Status.FAILURE
    takes_sides = bool(draft) and best.source != "given" and not now.actions
    material = passages(Draft(draft=draft)) if draft else []
    brief = turn.brief(prompt, temperature, material=material, criteria=now.task.criteria)
    panel, actions = panel_of(now, personas, agents, model), turn.shuffled(now.actions)
    told = {}
    if anchor is not None:
        told = {agent.name: min(max(anchor, 0), 1) for agent in turn.shuffled(panel)[::2]}
    speakers = []
    for seat, agent in enumerate(panel):
        # Each agent's list starts at another action, so that a taste for the first cancels out.
        start = seat * len(actions) // len(panel)
        own = replace(
            brief,
            temperature=own_temperature(agent, temperature),
            actions=actions[start:] + actions[:start],
            note=f"An earlier score was {10 * told[agent.name]:.3g} of 10." if agent.name in told else "",
            position=_position(agent, now) if takes_sides else "",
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
    consensus = find_consensus(
        polled.payload.opinions,
        threshold,
        polled.payload.on_draft,
        polled.metadata.failures,
        turn.debate.actions,
        adjustments,
    )
    turn.say(consensus)
    return consensus


def _position(agent: Agent, debate: Debate) -> str:
    """What the agent last argued or, if it never did, what it stands for."""
    for message in reversed(debate.messages):
        if isinstance(message.payload, Explorations):
            for speaker, text in passages(message.payload):
                if speaker == agent.name:
                    return text
    return agent.role.instructions or agent.name

"""The Sentinel: it watches the layer before it for bias and groupthink, and calls no model."""

import re
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, pstdev

from bt_harness.polaris.bias import Observation, find_biases
from bt_harness.polaris.debate import Debate
from bt_harness.polaris.layers import Share
from bt_harness.polaris.memory import Memory
from bt_harness.polaris.messages import (
    Adjustment,
    Diversity,
    Explorations,
    Fragments,
    Opinions,
    SentinelReport,
    passages,
)
from bt_harness.polaris.strategies import RATED_IN_FULL
from bt_harness.polaris.turns import Turn
from bt_harness.runtime import NodeContext, Port, Res

Items = dict[str | None, list[Observation]]
"""The scores of each action, and under None those of the matter as a whole."""


def sentinel(
    node: Res[NodeContext],
    memory: Res[Memory],
    debate: Port[Debate],
    min_diversity: Share = 0.3,
    strength: Share = 1.0,
) -> None:
    """Test the last poll or round, with the session's earlier ones, for bias and groupthink.

    `tally` then undoes the share `strength` of each bias. After groupthink, `diverge` asks for new angles.
    """
    turn = Turn(node, debate, "sentinel")
    now = turn.debate
    watched = now.last(Opinions, Fragments, Explorations, SentinelReport)
    if watched is None or isinstance(watched.payload, SentinelReport):
        return
    if isinstance(watched.payload, Opinions):
        opinions = watched.payload.opinions
        items = _polled(watched.payload, now.actions)
        texts, confidences = [o.reasoning for o in opinions], [o.confidence for o in opinions]
    else:
        explored = now.last(Explorations)
        items = _inquired(watched.payload) if isinstance(watched.payload, Fragments) else {}
        texts = [passage.text for passage in passages(explored.payload)] if explored else []
        confidences = []

    findings = find_biases(memory.observe(watched.source_layer, list(items.values())))
    latest = zip(reversed(items), reversed(findings.corrections), strict=False)
    adjustments = [
        Adjustment(agent_id=agent, action=action, amount=strength * amount)
        for action, corrections in latest
        for agent, amount in corrections.items()
        if strength * amount
    ]
    diversity = measure_diversity(
        [[seen.score for seen in item] for item in items.values()], confidences, texts
    )
    groupthink = diversity.overall is not None and diversity.overall < min_diversity
    advice = ["The agents said much the same; each should take a line that the others will not."] * groupthink
    turn.say(
        SentinelReport(
            layer=watched.source_layer,
            biases=findings.biases,
            untested=findings.untested,
            diversity=diversity,
            groupthink=groupthink,
            score_adjustments=adjustments,
            recommendations=advice,
        )
    )


def measure_diversity(
    scores: Sequence[Sequence[float]], confidences: Sequence[float], texts: Sequence[str]
) -> Diversity:
    """Numbers count as wholly diverse at a standard deviation of 0.25, and texts when they share no word."""
    spreads = [min(4 * pstdev(item), 1) for item in scores if len(item) > 1]
    of_scores = fmean(spreads) if spreads else None
    of_confidence = min(4 * pstdev(confidences), 1) if len(confidences) > 1 else None
    words = [set(re.findall(r"\w{4,}", text.casefold())) or {text} for text in texts]
    overlaps = [len(a & b) / (len(a) * len(b)) ** 0.5 for a, b in combinations(words, 2)]
    of_reasoning = max(1 - fmean(overlaps), 0) if overlaps else None
    # Reasons weigh most: agents that agree for different reasons are no herd.
    weighted = [
        (part, w) for part, w in [(of_scores, 3), (of_confidence, 1), (of_reasoning, 6)] if part is not None
    ]
    overall = fmean(*zip(*weighted, strict=True)) if weighted else None
    return Diversity(scores=of_scores, confidence=of_confidence, reasoning=of_reasoning, overall=overall)


def _polled(poll: Opinions, actions: Sequence[str]) -> Items:
    # Favorites are each agent's own selection, so they cannot be compared.
    items: Items = {action: [] for action in actions if len(actions) <= RATED_IN_FULL}
    for opinion in poll.opinions:
        shown = list(opinion.ratings)
        for action in items.keys() & shown:
            rating, position = opinion.ratings[str(action)], _position(str(action), shown)
            items[action].append(Observation(agent_id=opinion.agent_id, score=rating, position=position))
    return items | {
        None: [Observation(agent_id=o.agent_id, score=o.score, anchor=o.anchor) for o in poll.opinions]
    }


def _inquired(fragments: Fragments) -> Items:
    """Here the scores are the Inquisitor's, and the agents are the sources that it rated."""
    rated: dict[str, list[float]] = {source: [] for source in fragments.order}
    for fragment in [*fragments.validated_fragments, *fragments.rejected_fragments]:
        if fragment.coherence_score is not None and fragment.source_agent_id in rated:
            rated[fragment.source_agent_id].append(fragment.coherence_score)
    return {
        None: [
            Observation(agent_id=source, score=fmean(scores), position=_position(source, fragments.order))
            for source, scores in rated.items()
            if scores
        ]
    }


def _position(item: str, shown: Sequence[str]) -> float | None:
    return shown.index(item) / (len(shown) - 1) if len(shown) > 1 else None

"""Counting a poll. It errs toward less agreement: only an agent that plainly backs the winner counts."""

from collections.abc import Sequence
from statistics import fmean, median

from bt_harness.polaris.messages import Adjustment, Consensus, Dissent, Failure, Opinion

_FAR_FROM_THE_MEDIAN = 0.25
_UNRATED = -1
"""An action that an agent left out is its last choice."""


def find_consensus(
    opinions: Sequence[Opinion],
    threshold: float,
    on_draft: bool = False,
    missing: Sequence[Failure] = (),
    actions: Sequence[str] = (),
    adjustments: Sequence[Adjustment] = (),
) -> Consensus:
    """The winner beats the most rivals head to head, so no single extreme rating can overrule a majority.

    The Sentinel's `adjustments` move the winner and the score. Who backs it is read from the ballots as cast.
    """
    corrected = [_corrected(opinion, adjustments) for opinion in opinions]
    leaders = _leaders(corrected)
    winner = _best_rated(leaders, corrected)
    offered = len(actions) or len({action for opinion in opinions for action in opinion.ratings})
    middle = median(opinion.score for opinion in opinions)

    def is_indifferent(opinion: Opinion) -> bool:
        return len(opinion.ratings) == offered > 1 and len(set(opinion.ratings.values())) == 1

    def backs(opinion: Opinion) -> bool:
        if offered == 1:
            return max(opinion.ratings.values(), default=0) > 0.5
        if offered:
            return winner in opinion.ratings and opinion.ratings[winner] == max(opinion.ratings.values())
        if on_draft:
            # Models score a well-written draft highly even as they argue against it.
            return opinion.score > 0.5 and opinion.stance in (None, "agrees")
        return abs(opinion.score - middle) <= _FAR_FROM_THE_MEDIAN

    decided = [opinion for opinion in opinions if not is_indifferent(opinion)]
    backers = [opinion for opinion in decided if backs(opinion)]
    panel_size = len(opinions) + len(missing)
    support = len(backers) / panel_size
    has_quorum = 2 * len(opinions) > panel_size
    is_voted_down = offered == 1 and 2 * len(backers) <= len(opinions)
    stands = has_quorum and not is_voted_down
    tied = leaders if len(leaders) > 1 else []
    surest = max(backers, key=lambda opinion: opinion.confidence, default=None)
    return Consensus(
        action=winner if stands else None,
        tied=tied,
        score=_weighted([opinion.score for opinion in corrected], corrected),
        confidence=sum(opinion.confidence for opinion in backers) / panel_size,
        support=support,
        reached=stands and not tied and bool(backers) and support >= threshold,
        reasoning=surest.reasoning if surest and stands else "",
        contributors=[opinion.agent_id for opinion in backers],
        dissent=[_dissent(opinion) for opinion in decided if not backs(opinion)],
        abstained=[opinion.agent_id for opinion in opinions if is_indifferent(opinion)],
        missing=list(missing),
    )


def _leaders(opinions: Sequence[Opinion]) -> list[str]:
    """The actions with the most duels won, less those lost: Copeland's rule."""
    actions = sorted({action for opinion in opinions for action in opinion.ratings})

    def duel(action: str, rival: str) -> int:
        gaps = (o.ratings.get(action, _UNRATED) - o.ratings.get(rival, _UNRATED) for o in opinions)
        return _sign(sum(map(_sign, gaps)))

    records = {action: sum(duel(action, rival) for rival in actions) for action in actions}
    best = max(records.values(), default=0)
    return [action for action in actions if records[action] == best]


def _best_rated(actions: Sequence[str], opinions: Sequence[Opinion]) -> str | None:
    """None unless one alone has the best mean rating."""
    means = {action: _weighted([o.ratings.get(action, 0) for o in opinions], opinions) for action in actions}
    best = [action for action in actions if means[action] == max(means.values())]
    return best[0] if len(best) == 1 else None


def _dissent(opinion: Opinion) -> Dissent:
    favorite = max(opinion.ratings, key=opinion.ratings.__getitem__, default=None)
    return Dissent(
        agent_id=opinion.agent_id, action=favorite, score=opinion.score, reasoning=opinion.reasoning
    )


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

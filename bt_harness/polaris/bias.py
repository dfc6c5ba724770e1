"""Five tests for bias in a panel's scores.

An agent's score is compared with its peers' on the same item, which takes the item's true worth out. That gap
is regressed on one term for each bias, all together, so that one bias does not pass for another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from bt_harness.polaris.messages import Bias, BiasType, Record, Share

if TYPE_CHECKING:
    from numpy.typing import NDArray

BIAS_TYPES: tuple[BiasType, ...] = get_args(BiasType)
MIN_SCORES, MIN_AGENTS = 12, 3
SIGNIFICANCE = 0.01
"""For each detector over the whole panel, so that all five together err in about one run of twenty."""
# Ratings come in tenths, so agents that agree exactly are still no surer than rounding allows.
_LEAST_NOISE = 0.1 / 12**0.5

_EFFECTS = {
    "systematic": "scores {:+.2f} against its peers",
    "temporal": "has drifted by {:+.2f} against its peers",
    "positional": "scores {:+.2f} for being last in the list rather than first",
    "confirmation": "carries {:.0%} of its previous score into the next",
    "anchoring": "follows the anchor by {:.0%}",
}
_PULLS = ("confirmation", "anchoring")
_NEEDS = {
    "positional": "items that were shown in different positions",
    "anchoring": "an anchor that differs between agents or items",
    "confirmation": "scores that vary",
}


class Observation(Record):
    """One agent's score of one item.

    Attributes:
        agent_id: The agent's name.
        score: From 0 to 1.
        position: Where the item stood in the agent's list, from 0 (first) to 1 (last).
        anchor: The earlier score that the agent was told, if any.
    """

    agent_id: str
    score: Share
    position: Share | None = None
    anchor: Share | None = None


class Findings(NamedTuple):
    """`corrections` has, for each item, what to add to each agent's score to undo the biases."""

    biases: list[Bias]
    untested: dict[BiasType, str]
    corrections: list[dict[str, float]]


def find_biases(items: Sequence[Sequence[Observation]]) -> Findings:
    """Test a panel's scores for five kinds of bias. An agent needs 12 items that three agents scored.

    Args:
        items: In the order of time, each with the scores that it got.

    Returns:
        The `biases` that were found, the kinds that are `untested` with what each lacks, and for each item
            the `corrections` to add to each agent's score.
    """
    import numpy as np

    agents = list(dict.fromkeys(seen.agent_id for item in items for seen in item))
    scores = np.full((len(agents), len(items)), np.nan)
    terms = np.zeros((len(agents), len(items), len(BIAS_TYPES)))
    row_of = {agent: row for row, agent in enumerate(agents)}
    previous: dict[str, float] = {}
    for column, item in enumerate(items):
        time = column / max(len(items) - 1, 1)
        for seen in item:
            varying = [time, seen.position, previous.get(seen.agent_id), seen.anchor]
            terms[row_of[seen.agent_id], column] = [1, *(0 if x is None else x - 0.5 for x in varying)]
            scores[row_of[seen.agent_id], column] = previous[seen.agent_id] = seen.score
    compared = ~np.isnan(scores) & ((~np.isnan(scores)).sum(axis=0) >= MIN_AGENTS)
    rows = [row for row in range(len(agents)) if compared[row].sum() >= MIN_SCORES]
    for row in rows:
        terms[row, :, 1:] -= terms[row, compared[row], 1:].mean(axis=0)

    biases: dict[tuple[int, int], Bias] = {}
    corrections, tested = np.zeros_like(scores), set()
    # A biased agent shifts every peer's gap too. So take the clearest bias out, and look again.
    while tests := [
        (chance, row, term, effect)
        for row in rows
        for term, effect, chance in _test(scores + corrections, row, compared[row], terms[row])
        if (row, term) not in biases
    ]:
        tested |= {BIAS_TYPES[term] for _, _, term, _ in tests}
        chance, row, term, effect = min(tests)
        if chance * len(rows) > SIGNIFICANCE:
            break
        kind = BIAS_TYPES[term]
        description = f"{agents[row]} {_EFFECTS[kind].format(effect)}"
        biases[row, term] = Bias(
            bias_type=kind,
            agent_id=agents[row],
            effect=effect,
            p_value=chance * len(rows),
            description=description,
        )
        corrections[row] -= effect * terms[row, :, term]

    most = int(compared.sum(axis=1).max(initial=0))
    too_few = f"{MIN_SCORES} items that {MIN_AGENTS} or more agents scored; there are {most}"
    return Findings(
        list(biases.values()),
        {kind: _NEEDS.get(kind, too_few) if rows else too_few for kind in BIAS_TYPES if kind not in tested},
        [
            {seen.agent_id: float(corrections[row_of[seen.agent_id], column]) for seen in item}
            for column, item in enumerate(items)
        ],
    )


def _test(
    scores: NDArray[Any], row: int, compared: NDArray[Any], terms: NDArray[Any]
) -> Iterator[tuple[int, float, float]]:
    """Each term that the data can tell apart, with its effect on the agent's gap and the p-value."""
    import numpy as np
    from scipy.special import stdtr

    peers = np.nanmean(np.delete(scores, row, axis=0)[:, compared], axis=0)
    gap, design = scores[row, compared] - peers, terms[compared]
    plain = _regress(gap, design)
    # A pull toward something also weakens the item's own weight. Left out, that would count as noise.
    pulled = _regress(gap, np.column_stack([design, peers - peers.mean()]))
    for term in plain:
        if BIAS_TYPES[term] in _PULLS:
            # Only a pull toward something is a bias, so this test is one-sided.
            effect, t_value, freedom = pulled[term]
            yield term, effect, float(stdtr(freedom, -t_value))
        else:
            effect, t_value, freedom = plain[term]
            yield term, effect, float(2 * stdtr(freedom, -abs(t_value)))


def _regress(values: NDArray[Any], design: NDArray[Any]) -> dict[int, tuple[float, float, int]]:
    """For each column that earlier ones do not explain: its coefficient, t value and degrees of freedom."""
    import numpy as np

    used: list[int] = []
    for column in range(design.shape[1]):
        if np.linalg.matrix_rank(design[:, [*used, column]], tol=1e-6) > len(used):
            used.append(column)
    design, freedom = design[:, used], len(values) - len(used)
    inverse = np.linalg.inv(design.T @ design)
    effects = inverse @ design.T @ values
    noise = max(np.sqrt(((values - design @ effects) ** 2).sum() / freedom), _LEAST_NOISE)
    t_values = effects / (noise * np.sqrt(inverse.diagonal()))
    return {column: (float(effects[n]), float(t_values[n]), freedom) for n, column in enumerate(used)}

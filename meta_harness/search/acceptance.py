"""Which candidates are worth a look at the validation cases, and what their scores there earn them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from meta_harness.config import SearchConfig
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.front import outdoes
from meta_harness.search.population import Population
from meta_harness.search.significance import evidence, paired_gains

PROMOTED, SMALLER, TRADE_OFF = "promoted", "smaller", "front"
_RAISED = "(on a case where the base spec raised nothing)"


def new_error(pairs: Iterable[tuple[Evaluation, Evaluation]]) -> str:
    """A candidate's first fault on a case where the base spec had none, given pairs of their evaluations."""
    for new, old in pairs:
        if new.malformed and not old.malformed:
            return new.error
        if new.error and not old.error:
            return f"{new.error} {_RAISED}"
        if new.unset and not old.error and (names := set(new.unset) - set(old.unset)):
            return f"it left '{min(names)}' unset where the base spec did not"
    return ""


def without_the_case(error: str) -> str:
    """A new error on a validation case, in words that proposers may read."""
    if error.endswith(_RAISED):
        return f"it raised an error in validation {_RAISED}"
    return "it failed on a validation case where the base spec did not"


def has_raised(entry: Entry) -> bool:
    """Whether a candidate is invalid because it raised an error that the base spec did not."""
    return entry.error.endswith(_RAISED)


class Acceptance:
    """The rules of promotion.

    Args:
        config: Its `wins_per_loss` and `free_looks` say how hard luck is resisted.
        has_validation: Promotion goes by cases that proposers never see.
        constant_score: What a constant answer would score on the cases that promotion goes by.
    """

    def __init__(self, config: SearchConfig, has_validation: bool, constant_score: float) -> None:
        self.failed_looks = 0
        """Validations since the last one that changed the best spec or the front."""
        self._config, self._has_validation, self._constant_score = config, has_validation, constant_score

    def is_contender(self, population: Population, candidate: Candidate, parent: Candidate) -> bool:
        """Whether a candidate that has finished its race did well enough there to be validated."""
        train, best = candidate.train, population.best
        if population.is_sampled:  # So few cases can show a gain on a parent, and cannot rank specs.
            is_tie = train.rank == parent.train.rank
            return not parent.train.covers(train) or (
                is_tie and population.may_replace_at_a_tie(candidate.spec, parent)
            )
        return candidate in population.front or (parent.id == best.id and train.covers(best.train))

    def is_worth_a_look(self, population: Population, candidate: Candidate) -> bool:
        """Whether a contender still leads on the training cases, by enough to spend a look on it.

        Each look tells the search a little about the validation cases. So the more looks have failed, the
        clearer a gain on the training cases must be, and thousands of tries cannot wear a small set out.
        """
        if not candidate.outcomes or population.is_sampled:
            return True
        if any(outdoes(c.train, c.size, candidate.train, candidate.size) for c in population.leaders):
            return False
        if not self._has_validation or self.failed_looks <= self._config.free_looks:
            return True
        best = population.best
        if candidate.train.rank == best.train.rank:
            return True
        needed = math.sqrt(2 * math.log(self.failed_looks / self._config.free_looks))
        gains = paired_gains(population.scale, candidate.outcomes, best.outcomes)
        return max(map(evidence, gains)) >= needed or len(best.outcomes) == 1

    def standing(self, population: Population, contender: Validated, best: Validated, base: Validated) -> str:
        """`PROMOTED`, `SMALLER` or `TRADE_OFF`; or "" if the contender has earned nothing."""
        new, old = contender.fitness, best.fitness
        if self._is_only_cheap(contender, best, base):
            return ""
        if new.rank == old.rank:
            return self._after_a_tie(population, contender.candidate, best.candidate)
        if new.dominates(old):
            return PROMOTED if self._is_convincing(contender, best) else ""
        return "" if old.covers(new) else TRADE_OFF

    def _after_a_tie(self, population: Population, contender: Candidate, best: Candidate) -> str:
        if self._has_validation and contender.outcomes and best.outcomes:
            if contender.train.dominates(best.train):
                return PROMOTED
            if not contender.train.covers(best.train):
                return ""
        return SMALLER if population.may_replace_at_a_tie(contender.spec, best) else ""

    def _is_convincing(self, contender: Validated, best: Validated) -> bool:
        """A gain on validation is significant, or else the training cases back it."""
        if not self._has_validation or contender.fitness.rank[0] > best.fitness.rank[0]:
            return True
        on_validation = paired_gains(best.fitness.scale, contender.evaluations, best.evaluations)
        if max(map(evidence, on_validation)) >= math.sqrt(2 * math.log(4 * (1 + self.failed_looks))):
            return True
        new, old = contender.candidate, best.candidate
        if not (old.outcomes and new.outcomes):  # A fitted spec has no score on the training cases.
            return any(map(self._is_one_sided, on_validation))
        if old.train.dominates(new.train):
            return False
        return any(map(self._is_one_sided, on_validation)) or self._is_beyond_fitting(new, old)

    def _is_beyond_fitting(self, new: Candidate, old: Candidate) -> bool:
        """Whether a gain on the training cases is more than the luckiest choice of new nodes gives."""
        if len(new.outcomes) != len(old.outcomes):
            return False
        choices = max(3, new.size - old.size) * math.log(self._config.choices_per_node)
        gains = paired_gains(new.train.scale, new.outcomes, old.outcomes)
        return evidence(gains[0]) >= math.sqrt(2 * (choices + math.log(1 + self.failed_looks)))

    def _is_one_sided(self, gains: Sequence[float]) -> bool:
        won = sum(gain for gain in gains if gain > 0)
        return won > 0 and won >= self._config.wins_per_loss * (won - sum(gains))

    def _is_only_cheap(self, contender: Validated, best: Validated, base: Validated) -> bool:
        """Whether it saves on something, and scores no better than a constant answer would."""
        means, scale = contender.fitness.means(0), contender.fitness.scale
        if scale.signs[0] < 0 or scale.highest[0] > 1 or means[0] > self._constant_score + 1e-9:
            return False
        saves_tokens = _tokens(contender) < _tokens(base)
        pairs = zip(means[1:], best.fitness.means(0)[1:], scale.signs[1:], strict=True)
        return saves_tokens or any(new > old for new, old, sign in pairs if sign < 0)


def _tokens(validated: Validated) -> int:
    return sum(evaluation.tokens or 0 for evaluation in validated.evaluations)

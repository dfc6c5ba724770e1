"""Which proposer is asked next, and when a lane may start on a new proposal."""

from __future__ import annotations

import inspect
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from meta_harness.config import SearchConfig
from meta_harness.proposers.base import Proposal, Proposer

TOKENS_PER_EVALUATION = 10
"""Costs are counted in evaluations, not seconds, so that a seed fixes the run."""
MEMORY = 0.99
ASKS_IN_A_TURN = 12
LONGEST_REST = 512
FRUITLESS_TURNS = 640
"""After so many turns in a row with nothing new, the synchronous proposers are taken to have no more."""
FRUITLESS_CALLS, FRUITLESS_PAID_CALLS = 80, 10
CALLS_BEFORE_GUESSES = 3
"""Where cases are paid for, random edits wait until a model has been asked so often since its last gain."""


@dataclass(eq=False)
class Source:
    """A proposer, and what it has cost."""

    proposer: Proposer
    cost: float = 0
    gained: float = 0
    turns: float = 0
    misses: float = 0
    """Turns in a row in which it had nothing new."""
    rests_until: int = 0
    passed_at: int = -1
    """The step in which it last had nothing."""
    open_trials: int = 0
    """Its proposals that are being raced or validated."""
    stream: Iterator[Proposal | None] | None = None
    """The generator that it is in the middle of."""
    queue: deque[Proposal] = field(default_factory=deque)
    """Proposals that it has made, and that are not yet tried."""

    def __post_init__(self) -> None:
        self.name = str(self.proposer.name)
        self.weight: float = getattr(self.proposer, "weight", 1)
        self.is_eager: bool = getattr(self.proposer, "eager", False)
        self.is_free: bool = getattr(self.proposer, "free", False)
        self.is_offline: bool = getattr(self.proposer, "offline", False)
        self.is_async = inspect.iscoroutinefunction(self.proposer.propose)


@dataclass(eq=False)
class Lane:
    """Proposes and races one spec after another. An async lane also waits for a proposer's answers."""

    is_async: bool
    answers: deque[tuple[Source, Proposal]] = field(default_factory=deque)
    is_calling: bool = False
    last_trial: int | None = None


@dataclass
class Account:
    """What the proposers of one kind have spent together, and how often they have gained."""

    tokens: int = 0
    gains: int = 0


class Scheduler:
    """Shares the search's cost among the proposers, by their weights and their gains.

    Args:
        lanes: How many lanes ask the synchronous proposers.
        calls: How many lanes ask the async ones, such as a model.
    """

    def __init__(
        self, proposers: Sequence[Proposer], lanes: int, calls: int, config: SearchConfig, rng: random.Random
    ) -> None:
        self.sources = list(map(Source, proposers))
        self.async_sources = [source for source in self.sources if source.is_async]
        self._eager = [source for source in self.sources if source.is_eager and not source.is_async]
        self._others = [source for source in self.sources if not (source.is_eager or source.is_async)]
        self.offline_names = {source.name for source in self.sources if source.is_offline}
        self.calls = 0
        """Of async proposers, so far."""
        self.shrinking = [source for source in self.sources if getattr(source.proposer, "shrinks", False)]
        self.width = lanes
        if not self.async_sources:
            calls = 0
        self.async_lanes = [Lane(is_async=True) for _ in range(calls)]
        self.lanes = [*self.async_lanes, *(Lane(is_async=False) for _ in range(lanes))]
        self.fruitless_turns = 0
        self.refusal = ""
        """The budget that had no room for a proposing model's next call."""
        self._config, self._rng = config, rng
        self._turn = self._last_answer = self._calls_in_vain = 0
        self._eager_have_passed = False
        self._async, self._offline = Account(), Account()

    def sources_to_ask(self, step: int, is_paid: bool, first: Sequence[Source] = ()) -> Iterator[Source]:
        """The synchronous proposers to ask in one turn, until one has something new."""
        self._turn += 1
        self._eager_have_passed = False
        model_leads = is_paid and self.is_calling_worthwhile
        eager, others = self._eager, self._others
        if model_leads and not self._async.tokens:
            # No blind edit is paid for before the model has had its turn.
            eager, others = [source for source in eager if source.is_free], []
        yield from [source for source in (*eager, *others) if source.queue]
        for source in (*first, *eager):
            if not source.open_trials and source.passed_at < step:
                yield source
                source.passed_at = step
        self._eager_have_passed = not any(source.open_trials for source in eager)
        if model_leads and (self._calls_in_vain < CALLS_BEFORE_GUESSES or self._has_spent_its_share()):
            return
        awake = [source for source in self._others if source.rests_until <= self._turn] or self._others
        # Where each proposal is paid for, it is too dear to give every proposer a first try.
        yield from [source for source in awake if not source.turns and (source.weight > 1 or not is_paid)]
        if awake:
            yield from self._drawn(awake, ASKS_IN_A_TURN)

    @property
    def awaits_the_eager(self) -> bool:
        """An eager proposer's edits are likely gains. Unless lanes are many, others wait to build on them."""
        if not any(source.open_trials for source in self._eager) or any(s.queue for s in self._eager):
            return False
        return sum(source.open_trials for source in self._others) >= self.width - self._config.proposals

    @property
    def eager_are_done(self) -> bool:
        """Whether the eager proposers have had nothing to offer since the last news."""
        return self._eager_have_passed or self.fruitless_turns >= FRUITLESS_TURNS

    @property
    def is_trying_an_answer(self) -> bool:
        """Whether what an async proposer has sent is yet to be judged."""
        is_waiting = any(lane.answers for lane in self.async_lanes)
        return is_waiting or any(source.open_trials for source in self.async_sources)

    @property
    def awaits_the_first_call(self) -> bool:
        return self.is_calling_worthwhile and not self.calls

    def source_to_call(self) -> Source:
        """The async proposer to ask next."""
        self.calls += 1
        self._calls_in_vain += 1
        return self._drawn([source for source in self.async_sources if source.misses < FRUITLESS_CALLS], 1)[0]

    @property
    def is_calling_worthwhile(self) -> bool:
        """Whether an async proposer may still bring something new."""
        return not self.refusal and any(source.misses < FRUITLESS_CALLS for source in self.async_sources)

    @property
    def is_calling(self) -> bool:
        return any(lane.is_calling for lane in self.async_lanes)

    @property
    def has_answers_to_come(self) -> bool:
        return any(lane.is_calling or lane.answers for lane in self.async_lanes)

    def note_news(self) -> None:
        """Something has happened that may give the synchronous proposers new ideas."""
        self.fruitless_turns, self._eager_have_passed = 0, False

    def start_over(self) -> None:
        """The cases have changed, and with them what proposers were in the middle of."""
        self.note_news()
        for source in self.sources:
            source.stream, source.misses = None, 0

    def answer_step(self, step: int) -> int:
        """The step at which the answer to a call that starts now is taken up, however long it takes."""
        self._last_answer = max(step + self._config.call_steps, self._last_answer + self._config.call_spacing)
        return self._last_answer

    def note_turn(self, source: Source, had_something: bool, was_paid: bool = False) -> None:
        """A proposer that keeps having nothing new rests, for longer each time."""
        source.turns = source.turns * MEMORY + 1
        source.cost *= MEMORY
        source.gained *= MEMORY
        if had_something:
            source.misses = 0
            return
        source.misses += FRUITLESS_CALLS / FRUITLESS_PAID_CALLS if was_paid else 1
        if source.misses > 2:
            source.rests_until = self._turn + min(LONGEST_REST, 2 ** min(int(source.misses), 10))

    def charge(self, source: Source, evaluations: int, tokens: int) -> None:
        """Put down to a proposer what it, or a proposal of its, has cost."""
        source.cost += evaluations + tokens / TOKENS_PER_EVALUATION
        self._account_of(source).tokens += tokens

    def credit(self, source: Source, is_leading: bool, beats_its_parent: bool) -> None:
        """Put down to a proposer that a spec of its has entered the archive."""
        if is_leading:
            source.gained += 1 if beats_its_parent else 0.2
        else:
            source.gained += 0.3 if beats_its_parent else 0.05

    def note_gain(self, source: Source) -> None:
        """The best spec or the front has changed, so every proposer has something new to work on."""
        self._account_of(source).gains += 1
        if source.is_async:
            self._calls_in_vain = 0
        self.note_news()
        for each in self.async_sources:
            each.misses = 0

    @property
    def tokens(self) -> int:
        """What proposers and their proposals have used, with cached replies at full price."""
        return self._async.tokens + self._offline.tokens

    def _account_of(self, source: Source) -> Account:
        return self._async if source.is_async else self._offline

    def _has_spent_its_share(self) -> bool:
        """The offline proposers' share of the tokens follows their share of the gains."""
        share = self._config.blind_share * (1 + self._offline.gains) / (1 + self._async.gains)
        return self._offline.tokens >= share * self._async.tokens

    def _drawn(self, sources: Sequence[Source], count: int) -> list[Source]:
        """A proposer's share of the cost follows its weight, and what it has lately gained for its cost."""
        cost = 1 + sum(source.cost for source in sources)
        usual_cost = cost / (1 + sum(source.turns for source in sources))
        usual_gain = (1 + sum(source.gained for source in sources)) / cost
        most, chances = self._config.most_credit, []
        for source in sources:
            credit = (1 + source.gained) / (1 + source.cost * usual_gain)
            cost_of_a_turn = source.cost / source.turns if source.turns else usual_cost
            chances.append(source.weight * min(max(credit, 1 / most), most) / max(1, cost_of_a_turn))
        return self._rng.choices(sources, chances, k=count)

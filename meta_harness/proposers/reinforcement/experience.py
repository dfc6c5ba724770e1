"""What each action has led to in each state, and the values that follow from that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

State = tuple[Any, ...]
Floats = NDArray[np.float64]

DISCOUNT = 0.99
MOST_SWEEPS = 600
END = -1
"""Stands for the state after an episode's last step."""


class Experience:
    """Counts of steps. States are numbered as they are met, and actions by their place in a list."""

    def __init__(self, actions: int) -> None:
        self.actions = actions
        self.states: dict[State, int] = {}
        self.starts: Counter[int] = Counter()
        self._steps: Counter[tuple[int, float, int]] = Counter()
        self._last_steps: Counter[tuple[int, float, int]] = Counter()
        """With the length of the episode in place of the next state."""

    def add(self, states: Sequence[State], actions: Sequence[int], rewards: Sequence[float]) -> None:
        """Count one episode."""
        numbers = [self.states.setdefault(state, len(self.states)) for state in states]
        pairs = [number * self.actions + action for number, action in zip(numbers, actions, strict=True)]
        self.starts[numbers[0]] += 1
        self._steps.update(zip(pairs, rewards, numbers[1:], strict=False))
        self._last_steps[pairs[-1], rewards[-1], len(pairs)] += 1

    def transitions(self) -> Counter[tuple[int, float, int]]:
        """How often each pair of a state and an action has led to each reward and next state."""
        steps = self._steps.copy()
        longest = max(length for _, _, length in self._last_steps)
        has_gone_on = {pair for pair, _, _ in self._steps}
        for (pair, reward, length), count in self._last_steps.items():
            # The longest episodes may have been cut off by a clock, which is no effect of their last action.
            if length < longest or pair not in has_gone_on:
                steps[pair, reward, END] += count
        return steps


class DecisionProcess:
    """The Markov decision process that some experience suggests. Its tables have a row for each state."""

    def __init__(self, experience: Experience) -> None:
        steps = experience.transitions()
        self.states = list(experience.states)
        self.shape = len(self.states), experience.actions
        self._pairs, self._rewards, self._next = map(np.array, zip(*steps, strict=True))
        self._counts = np.array(list(steps.values()), float)
        self.tries = self._totals(np.ones(len(steps)))
        self.reward_span = float(np.ptp(self._rewards)) or 1.0
        starts = np.array([experience.starts[number] for number in range(len(self.states))], float)
        # Good and Turing's estimate of the starts that have not been seen, which may be any state.
        unseen = (1 + (starts == 1).sum()) / (1 + starts.sum())
        self._starts = (1 - unseen) * starts / starts.sum() + unseen / len(starts)

    def action_values(self, *, is_optimistic: bool = False) -> Floats:
        """By value iteration. An action that has not been tried counts as the worst, or as the best."""
        values = np.zeros(len(self.states))
        is_tried = self.tries > 0
        for _ in range(MOST_SWEEPS):
            table = self._totals(self._returns(values)) / np.maximum(self.tries, 1)
            table[~is_tried] = table[is_tried].min() - self.reward_span
            if is_optimistic:
                table[~is_tried] = max(0, self._rewards.max()) / (1 - DISCOUNT) + self.reward_span
            before = values
            values = table.max(axis=1)
            if np.abs(values - before).max() < 1e-6 * self.reward_span:
                break
        return table

    def errors(self, table: Floats) -> Floats:
        """The standard error of each action value. One that was seldom tried borrows the others' spread."""
        returns = self._returns(table.max(axis=1))
        tries = np.maximum(self.tries, 1)
        means = self._totals(returns) / tries
        squares = self._totals((returns - means.flat[self._pairs]) ** 2)
        usual = squares.sum() / max(1, (tries - 1).sum())
        return np.asarray(np.sqrt(squares + usual) / tries)

    def occupancy(self, policy: NDArray[np.intp]) -> Floats:
        """The discounted visits that an episode pays to each state, given the action to take in each."""
        sources, actions = np.divmod(self._pairs, self.shape[1])
        taken = (policy[sources] == actions) & (self._next != END)
        chances = DISCOUNT * self._counts[taken] / self.tries.flat[self._pairs[taken]]
        sources, targets = sources[taken], self._next[taken]
        here, total = self._starts, self._starts.copy()
        while here.sum() > 1e-3:
            here = np.bincount(targets, here[sources] * chances, len(self.states)).astype(float)
            total += here
        return np.asarray(total)

    def moves(self) -> list[tuple[State, State]]:
        """Each change from one state to another that has been seen."""
        pairs = zip((self._pairs // self.shape[1]).tolist(), self._next.tolist(), strict=True)
        return [(self.states[old], self.states[new]) for old, new in pairs if new not in (old, END)]

    def _returns(self, values: Floats) -> Floats:
        return np.asarray(self._rewards + DISCOUNT * np.append(values, 0)[self._next])

    def _totals(self, amounts: Floats) -> Floats:
        totals = np.bincount(self._pairs, amounts * self._counts, self.shape[0] * self.shape[1])
        return totals.astype(float).reshape(self.shape)

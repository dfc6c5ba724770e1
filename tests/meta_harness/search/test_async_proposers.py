"""Slow proposers are asked side by side, see only training cases, and leave a run repeatable."""

import gc
import random
import types

import pytest
import trio

from meta_harness import Budget, Proposal, Score, Trials, optimize
from tests.counting_up import answer, answering, count_up, course_of


class Thinking:
    name = "thinking"

    def __init__(self, pause):
        self.pause, self.in_flight, self.most = pause, 0, 0

    async def propose(self, search):
        self.in_flight += 1
        self.most = max(self.most, self.in_flight)
        await self.pause(self, search)
        self.in_flight -= 1
        parent = search.parent()
        number = parent.spec.entry.root.expr.value + search.rng.randint(-50, 150)
        return [Proposal(answering(abs(number)), "a step", [parent], cases=search.weak_cases(parent)[:1])]


@pytest.mark.parametrize("proposals", [1, 6])
def test_so_many_calls_are_in_flight(proposals):
    async def until_all_have_begun(proposer, search):
        with trio.fail_after(30):
            while proposer.most < proposals:
                await trio.sleep(0.001)

    proposer = Thinking(until_all_have_begun)
    result = count_up(proposers=[proposer], trials=Trials(proposals=proposals))
    assert proposer.most == proposals
    assert result.best_score > result.base_score


def test_the_run_does_not_depend_on_which_call_ends_first():
    def run(seed):
        rng = random.Random(seed)
        proposer = Thinking(lambda *_: trio.sleep(rng.random() / 100))
        return count_up(proposers=[proposer], trials=Trials(proposals=5), validation=[2.5, 4.5, 7.5])

    assert course_of(run(1)) == course_of(run(2))


def test_a_prediction_is_held_against_the_race():
    result = count_up(proposers=[Thinking(lambda *_: trio.sleep(0))])
    promoted = next(entry for entry in result.history if entry.promoted)
    assert (promoted.predicted, promoted.fixed[:1], promoted.broken) == ((0,), (0,), ())
    assert "fixed 1 of the 1 that it predicted" in promoted.note


def texts_reached_from(start):
    """All the texts that attributes and items lead to, private ones too."""
    seen, waiting, texts = set(), [start], set()
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, str):
            texts.add(thing)
        elif id(thing) not in seen and not isinstance(thing, type | types.ModuleType | types.FunctionType):
            seen.add(id(thing))
            waiting += gc.get_referents(thing)
    return texts


def test_no_attribute_of_what_a_proposer_sees_leads_to_validation_or_test():
    seen = set()

    async def look(proposer, search):
        seen.update(texts_reached_from(search))

    def evaluate(harness, case):
        return Score(answer(harness), feedback=f"about {case}")

    cases = {"train": ["shown"], "validation": ["secret 1"], "test": ["secret 2"]}
    result = optimize(answering(4), evaluate, proposers=[Thinking(look)], budget=Budget(40), **cases)
    assert result.improvements > 1
    assert "about shown" in seen
    assert not [text for text in seen if "secret " in text and len(text) < 30]

"""A small search whose course the tests of runs and workers control: each proposal adds to a number."""

from meta_harness import Budget, Proposal, optimize

CASES = list(range(1, 13))


def answering(n):
    return f"tree t -> n\n  symbol n: int\n  set n = {n}\n"


def answer(harness):
    return harness.run().outputs["n"]


def reaches(harness, case):
    """Each hundred gets one more case right."""
    return float(answer(harness) >= case * 100)


class Steps:
    name = "steps"

    def __init__(self, low=-300, high=150):
        self.low, self.high = low, high

    def propose(self, search):
        parent = search.parent()
        number = parent.spec.entry.root.expr.value + search.rng.randint(self.low, self.high)
        return [Proposal(answering(abs(number)), "a step", [parent])]


class Offering:
    name = "offering"

    def __init__(self, *specs):
        self.specs = specs

    def propose(self, search):
        specs, search.notes[self] = search.notes.get(self, self.specs), ()
        return [Proposal(spec, "offered") for spec in specs]


def count_up(evaluate=reaches, evaluations=400, **options):
    defaults = {"train": CASES, "proposers": [Steps()], "budget": Budget(evaluations=evaluations)}
    return optimize(options.pop("base", answering(4)), evaluate, **defaults | options)


def course_of(result):
    history = [(e.id, e.spec, e.status, e.score, e.evaluations, e.parents) for e in result.history]
    return result.best, result.front, result.test, result.evaluations, result.stop_reason, history


class Watched:
    """An evaluator that counts its finished calls, and does something at one of them."""

    def __init__(self, at=None, error=KeyboardInterrupt):
        self.calls, self.at, self.error = 0, at, error

    def __call__(self, harness, case):
        if self.calls == self.at:
            self.at = None
            raise self.error
        self.calls += 1
        return reaches(harness, case)

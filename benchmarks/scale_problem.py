"""The search that the scale benchmarks run: the demo's ticket router, with cases that take a chosen time."""

import time

from meta_harness import answered_right, demo, optimize


def search(evaluate=answered_right, cases: int = 100, **options):
    return optimize(demo.SPEC, evaluate, train=demo.make_cases(cases, 1), **options)


def computing(seconds: float):
    """An evaluator that keeps a core busy, so that a worker gains nothing unless it has its own."""

    def evaluate(harness, case):
        until = time.thread_time() + seconds
        score = answered_right(harness, case)
        while time.thread_time() < until:
            pass
        return score

    return evaluate


def sleeping(seconds: float):
    def evaluate(harness, case):
        time.sleep(seconds)
        return answered_right(harness, case)

    return evaluate


def course_of(result) -> list:
    """What two runs share if they are the same run."""
    history = [(entry.id, entry.spec, entry.status, entry.score) for entry in result.history]
    return [result.best_spec, result.best_score, result.proposals, result.test, history]

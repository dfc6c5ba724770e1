"""Do several agents answer better than one? Each method meets the same problems.

They are from GSM8K's test file or, with `--task products`, ask for the product of two three-digit numbers.

python benchmarks/polaris_accuracy.py --model gpt-5.4-mini --cases 50 --results polaris.sqlite

one call   A worked answer at temperature 0.
vote       The commonest of three worked answers at temperature 0.8, and of as many as the pipeline's mean
           tokens buy. Like the leaf `vote`, it draws no more once the winner is certain.
flat       Three of those answers, and a panel that picks among them if they differ. It pays for both.
pipeline   specs/polaris/pipeline.bt. `--spec` adds variants of it, such as one that a search returned.

Each result is saved as it arrives. Run the command again to go on, also with more cases. Tune nothing on
these problems: GSM8K's training file is there for that.
"""

import argparse
import json
import random
import sqlite3
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from word_problems import Problem, final_number, problems

from bt_harness import Harness, HarnessError, Model, ModelError, Result, polaris
from bt_harness.errors import SPOILED_REPLY_CODES
from meta_harness.search.significance import mean_interval, paired_interval

INSTRUCTION = 'Work it out step by step, briefly. End with the line "Answer: NUMBER".'
SOLVER = """tree solve(question: str, temperature: float, max_tokens: int = null) -> answer
  symbol answer: str
  action llm("{question}", temperature=temperature, max_tokens=max_tokens) -> answer
"""
VOTE_TEMPERATURE, FLAT_CANDIDATES = 0.8, 3


class Attempt(NamedTuple):
    """`answer` is None where the method gave no number."""

    answer: float | None
    tokens: int


def products(count: int, seed: int) -> list[Problem]:
    rng = random.Random(seed)
    pairs = [(rng.randrange(101, 1000), rng.randrange(101, 1000)) for _ in range(count)]
    return [Problem(f"What is {first} times {second}?", first * second) for first, second in pairs]


def posed(problem: Problem) -> str:
    """What every method is asked."""
    return f"{problem.question}\n\n{INSTRUCTION}"


class Methods:
    """Runs each method on a problem once, and from then on answers from the results file."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.model = Model(options.model, base_url=options.base_url, timeout=options.timeout)
        self.settings = polaris.Settings(
            max_iterations=options.rounds, max_tokens=options.max_tokens, agent_timeout=options.timeout
        )
        self.solver = Harness(SOLVER, model=self.model)
        self.panel = self.harness(polaris.polaris_spec("flat", self.settings))
        self._query("CREATE TABLE IF NOT EXISTS attempts (key TEXT PRIMARY KEY, text TEXT, tokens INTEGER)")

    def harness(self, spec) -> Harness:
        return Harness(spec, polaris.library, self.model)

    def one_call(self, problem: Problem, temperature: float = 0, sample: int = 0) -> Attempt:
        inputs = {
            "question": posed(problem),
            "temperature": temperature,
            "max_tokens": self.options.max_tokens,
        }
        return self._attempt(self.solver, inputs, sample)

    def samples(self, problem: Problem, count: int) -> list[Attempt]:
        return [self.one_call(problem, VOTE_TEMPERATURE, sample) for sample in range(count)]

    def vote(self, problem: Problem, count: int) -> Attempt:
        """Among equals, the answer that was drawn first wins."""
        tally, tokens = Counter(), 0
        for drawn in range(1, count + 1):
            sample = self.one_call(problem, VOTE_TEMPERATURE, drawn - 1)
            tokens += sample.tokens
            if sample.answer is not None:
                tally[sample.answer] += 1
            first, second, *_ = [*sorted(tally.values(), reverse=True), 0, 0]
            if first - second > count - drawn:
                break
        return Attempt(max(tally, key=tally.get, default=None), tokens)

    def flat(self, problem: Problem) -> Attempt:
        samples = self.samples(problem, FLAT_CANDIDATES)
        candidates = sorted({sample.answer for sample in samples} - {None})
        tokens = sum(sample.tokens for sample in samples)
        if len(candidates) < 2:
            return Attempt(min(candidates, default=None), tokens)
        inputs = {"question": problem.question, "actions": [f"{each:.15g}" for each in candidates]}
        picked = self._attempt(self.panel, inputs)
        return Attempt(picked.answer, tokens + picked.tokens)

    def pipeline(self, problem: Problem, harness: Harness) -> Attempt:
        return self._attempt(harness, {"question": posed(problem)})

    def _attempt(self, harness: Harness, inputs: dict, sample: int = 0) -> Attempt:
        key = json.dumps([self.options.model, self.options.base_url, str(harness.spec), inputs, sample])
        if saved := self._query("SELECT text, tokens FROM attempts WHERE key = ?", key):
            text, tokens = saved[0]
        else:
            text, tokens = _read(harness.run(inputs))
            self._query("INSERT OR REPLACE INTO attempts VALUES (?, ?, ?)", key, text, tokens)
        return Attempt(final_number(text), tokens)

    def _query(self, statement: str, *values: object) -> list[tuple]:
        with closing(sqlite3.connect(self.options.results, timeout=60, isolation_level=None)) as database:
            return database.execute(statement, values).fetchall()


def _read(result: Result) -> tuple[str, int]:
    """A spoiled reply is a wrong answer that was paid for. Trouble with the server is no result at all."""
    debate = result.outputs.get("debate")
    for message in debate.messages if debate else []:
        for failure in message.metadata.failures:
            if failure.code not in (*SPOILED_REPLY_CODES, "budget"):
                raise ModelError(f"{failure.agent_id}: {failure.message}")
    if result.error and result.error.code not in (*SPOILED_REPLY_CODES, *polaris.HALT_REASONS):
        raise result.error
    if result.usage.tokens is None:
        raise ModelError("the server does not report how many tokens it used")
    text = result.outputs.get("answer", debate.answer if debate else "")
    return text, result.usage.tokens


def compare(options: argparse.Namespace) -> tuple[list[Problem], dict[str, list[Attempt]]]:
    if options.task == "products":
        cases = products(options.cases, options.seed)
    else:
        cases = problems("test", options.cases, options.seed, options.steps)
    methods = Methods(options)
    variants = {str(path): methods.harness(path) for path in options.spec}

    def run(name: str, method: Callable[[Problem], object]) -> list:
        done = []
        with ThreadPoolExecutor(options.jobs) as pool:
            for attempt in pool.map(method, cases):
                done.append(attempt)
                print(f"{name}: {len(done)} of {len(cases)}", file=sys.stderr)
        return done

    one_call, flat = run("one call", methods.one_call), run("flat", methods.flat)
    shipped = methods.harness(polaris.polaris_spec("pipeline", methods.settings))
    pipeline = run("pipeline", partial(methods.pipeline, harness=shipped))
    # One count for all problems: the pipeline's tokens on a single one would tell the vote how hard it is.
    per_sample = fmean(sample.tokens for case in cases for sample in methods.samples(case, FLAT_CANDIDATES))
    count = max(1, round(fmean(attempt.tokens for attempt in pipeline) / per_sample))
    attempts = {
        "one call": one_call,
        f"vote of {FLAT_CANDIDATES}": run("vote", partial(methods.vote, count=FLAT_CANDIDATES)),
        f"vote of {count}": run("vote", partial(methods.vote, count=count)),
        "flat": flat,
        "pipeline": pipeline,
    }
    for name, harness in variants.items():
        attempts[name] = run(name, partial(methods.pipeline, harness=harness))
    return cases, attempts


def table(cases: Sequence[Problem], attempts: dict[str, list[Attempt]]) -> str:
    right = {
        name: [float(attempt.answer == case.answer) for attempt, case in zip(made, cases, strict=True)]
        for name, made in attempts.items()
    }
    lines = [
        "| Method | Accuracy (95%) | Against the pipeline (95%) | No answer | Tokens a problem |",
        "|---|---|---|--:|--:|",
    ]
    for name, made in attempts.items():
        gains = [own - other for own, other in zip(right[name], right["pipeline"], strict=True)]
        gain = "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired_interval(gains))
        cells = [
            name,
            "{:.2f} ({:.2f} to {:.2f})".format(*mean_interval(right[name])),
            "" if name == "pipeline" else gain,
            str(sum(attempt.answer is None for attempt in made)),
            f"{fmean(attempt.tokens for attempt in made):,.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--results", type=Path, required=True, help="the file that a run goes on from")
    parser.add_argument("--task", choices=["gsm8k", "products"], default="gsm8k")
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="picks the problems")
    parser.add_argument("--steps", type=int, default=0, help="the fewest in a problem's published solution")
    parser.add_argument("--rounds", type=int, default=3, help="the pipeline's most")
    parser.add_argument("--max-tokens", type=int, help="of each reply, thinking included")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each reply")
    parser.add_argument("--jobs", type=int, default=1, help="problems at once")
    parser.add_argument("--spec", type=Path, action="append", default=[], help="takes question, gives answer")
    options = parser.parse_args(arguments)
    try:
        cases, attempts = compare(options)
    except (HarnessError, OSError, sqlite3.Error) as error:
        raise SystemExit(f"{error}\nWhat was finished is kept; run the command again to go on.") from None
    print(f"{options.model}, {len(cases)} problems of {options.task}, seed {options.seed}\n")
    print(table(cases, attempts))


if __name__ == "__main__":
    main()

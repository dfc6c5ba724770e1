"""Tokens that GEPA and this search spend to improve an agent, with the same two models. Prints Markdown.

Both get the same cases, first agent, tools, feedback and ceiling of tokens. Within a search, neither pays
twice for a request. Replies are kept in the folder and count at full price in any other search, so the same
command resumes a run that was cut short. Needs the `bench` extra.

GEPA's candidates are Python that a model wrote, and they run unconfined, as they do for its users.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from gepa_searches import SIDES, Run, Step, at_full_price
from gepa_tasks import TASKS, Case, Sizes, Task
from real_models import recorded_models, search_parser

from bt_harness import Model
from bt_harness.models import Price
from bt_harness.runtime import Usage
from meta_harness.search.significance import mean_interval, paired_interval

SMALL, FRONTIER = Price(0.10, 0.40), Price(5, 25)
"""The list prices of GPT-4.1 nano and Claude Opus 4.5, in dollars for a million tokens."""
PEER = "GEPA"
AT_ONCE = 4

Row = dict[str, Any]


def load(path: Path) -> Run:
    steps, tokens, usd = json.loads(path.read_text())
    return Run([Step(*step) for step in steps], tokens, usd)


def tested(task: Task, model: Model, runs: dict[str, Run]) -> dict[str, Row]:
    """Each side's winner on the test cases, and what ours had with the tokens that the peer's took."""
    peer, ours, alone = runs["gepa"], runs["ours"], runs["alone"]

    def scored(side: str, agent: str, cases: list[Case], model: Model) -> list[float]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return [
                score.objectives for score in pool.map(partial(SIDES[side].score, task, model, agent), cases)
            ]

    def row(side: str, step: Step, spent: int | None = None) -> Row:
        usage = Usage()
        scores = {"test": scored(side, step.agent, task.test, model.metered(usage))}
        if spent and task.reworded:
            scores["reworded"] = scored(side, step.agent, task.reworded, model)
        per_case = (usage.tokens or 0) / len(task.test)
        return step._asdict() | {"spent": spent, "scores": scores, "per_case": per_case}

    def within(tokens: float) -> Step:
        return [ours.steps[0], *(step for step in ours.steps if step.tokens <= tokens)][-1]

    winner = peer.steps[-1]
    return {
        PEER: row("gepa", winner, peer.tokens),
        "Ours": row("ours", ours.steps[-1], ours.tokens),
        "Our model proposer alone": row("alone", alone.steps[-1], alone.tokens),
        "Ours, as many tokens": row("ours", within(winner.tokens)),
        "Ours, half as many": row("ours", within(winner.tokens / 2)),
    }


def _with_interval(scores: list[float] | None) -> str:
    if not scores:
        return ""
    interval = mean_interval(scores)
    return f"{fmean(scores):.2f} ({interval.low:.2f} to {interval.high:.2f})"


def report(tasks: dict[str, dict[str, Row]]) -> None:
    print("| Task | Search | Found at | Dollars | Spent | Validation | Test | Reworded | Tokens a case |")
    print("|---|---|--:|--:|--:|--:|---|---|--:|")
    pooled: dict[str, list[float]] = {}
    for task, rows in tasks.items():
        for search, row in rows.items():
            scores = row["scores"]
            pooled.setdefault(search, []).extend(scores["test"])
            cells = [f"{task}, {len(scores['test'])} cases" if search == PEER else "", search]
            cells += [f"{row['tokens']:,}", f"{row['usd']:.3f}", f"{row['spent']:,}" if row["spent"] else ""]
            cells += [f"{row['validation']:.2f}", _with_interval(scores["test"])]
            cells += [_with_interval(scores.get("reworded")), f"{row['per_case']:.0f}"]
            print("|", " | ".join(cells), "|")
    print("\n| All test cases | Score | Less GEPA's |\n|---|---|---|")
    for search, scores in pooled.items():
        gain = paired_interval([ours - theirs for ours, theirs in zip(scores, pooled[PEER], strict=True)])
        difference = "" if search == PEER else f"{gain.mean:+.2f} ({gain.low:+.2f} to {gain.high:+.2f})"
        print(f"| {search} | {_with_interval(scores)} | {difference} |")


def main() -> None:
    parser = search_parser(__doc__, tokens=130_000, cases=Sizes(100, 30, 100))
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES))
    given = parser.parse_args()
    small, strong = recorded_models(given)
    proposer = partial(at_full_price, strong, price=FRONTIER)
    for name in given.tasks:
        task = TASKS[name](Sizes(*given.cases))
        model = partial(at_full_price, small, price=SMALL, max_tokens=task.reply_tokens)
        paths = {side: given.folder / f"{name}-{side}.json" for side in SIDES}
        for side in given.sides:
            if not paths[side].exists():
                with redirect_stdout(sys.stderr):
                    run = SIDES[side].search(task, model(), proposer(), given.tokens)
                paths[side].write_text(json.dumps(run))
        if all(path.exists() for path in paths.values()):
            rows = tested(task, model(), {side: load(path) for side, path in paths.items()})
            (given.folder / f"{name}.json").write_text(json.dumps(rows))
    results = {name: given.folder / f"{name}.json" for name in TASKS}
    report({name: json.loads(path.read_text()) for name, path in results.items() if path.exists()})


if __name__ == "__main__":
    main()

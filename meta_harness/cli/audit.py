"""`bth audit`: evaluating another node's result again."""

import math
import statistics
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from bt_harness import Harness, Model, SpecError, parse_bt_spec
from bt_harness.errors import SearchError
from bt_harness.spec import load_spec
from meta_harness.cli import FAILED
from meta_harness.cli.metrics import MetricOptions
from meta_harness.cli.options import AgentOptions, MayCallOption, listed_names
from meta_harness.cli.splits import TEAM_SEED, read_splits
from meta_harness.cli.team import Message, ServerError, Team, printable, problem_id, shared_problem
from meta_harness.config import Edits
from meta_harness.datasets.cases import cases_beside
from meta_harness.datasets.measurements import evaluator_for
from meta_harness.evaluation.measuring import measure
from meta_harness.problem import Problem
from meta_harness.search.start import audited

FEWEST_EVALUATIONS = 16
STANDARD_ERRORS = 3.5


class _Discovery(Message):
    frontier_id: str
    completed_by_node_id: str
    metrics: Any = None


class _Queue(Message):
    queue: list[_Discovery]


class _Lease(Message):
    audit_id: str


class _Tested(Message):
    score: float


class _Claim(Message):
    best_spec: str
    best_score: float
    test: _Tested | None = None


def audit(
    spec: Annotated[Path, Argument(metavar="SPEC", help="The spec that the search began with.")],
    server: Annotated[str, Option(metavar="URL", envvar="BTH_SERVER", help="The key is read from BTH_KEY.")],
    scoring: MetricOptions,
    validation: Annotated[Path | None, Option(metavar="FILE", help="As in the search.")] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="As in the search.")] = None,
    may_call: MayCallOption = None,
    *,
    agent: AgentOptions,
) -> int:
    """Claim another node's result on this problem, evaluate it again, and give the verdict.

    Give the spec, cases, evaluator, library and model of its `bth optimize`. Exit 1: it did not hold.
    """
    base = load_spec(spec)
    cases = scoring.cases or cases_beside(spec)
    scorer = scoring.evaluator(agent)
    splits = read_splits(base, agent.library, scorer, (cases, validation, test), TEAM_SEED)
    if cases and not scorer:
        scorer = evaluator_for(base.entry, splits.all_cases)
    problem = shared_problem(
        base,
        scorer,
        agent.library,
        splits,
        model=agent.model,
        trials=scoring.trials(agent),
        edits=Edits(actions=listed_names(may_call)),
    )
    Harness(base, agent.library, agent.model).close()  # What is wrong here must not be blamed on a result.
    team = Team(server, "ops:swarm:read", "ops:swarm:work")
    claimed = _claim_one(team, problem_id(problem))
    if claimed is None:
        print("no other node's result on this spec, cases, evaluator, library and model awaits an audit")
        return 0
    result, audit_id = claimed
    with redirect_stdout(sys.stderr):
        holds, notes, scores = _judge(problem, result.metrics, lambda: agent.new_model(agent.model_name))
    verdict = "VERIFIED_REPLICATED" if holds else "CHALLENGED_FALSIFIED"
    finding = {"frontierId": result.frontier_id, "auditId": audit_id, "verdict": verdict, "notes": notes}
    team.ask(team.swarm + "/cross-audit/verdict", Message, finding | {"replicationScores": scores})
    print(printable(f"{result.frontier_id} by {result.completed_by_node_id}: {verdict}; {notes}"))
    return 0 if holds else FAILED


def _claim_one(team: Team, problem: str) -> tuple[_Discovery, str] | None:
    path = team.swarm + "/cross-audit/"
    for result in team.ask(path + "queue", _Queue, domain=problem, excludeNodeId=team.node).queue:
        try:
            return result, team.ask(path + "claim", _Lease, {"frontierId": result.frontier_id}).audit_id
        except ServerError as error:
            if error.code != "conflict":
                raise
    return None


def _judge(
    problem: Problem, metrics: Any, new_model: Callable[[], Model | None]
) -> tuple[bool, str, dict[str, float]]:
    """Whether the result holds, why, and the scores found. An outage raises, and gives no verdict."""
    try:
        claim = _Claim.model_validate(metrics)
        spec, unseen = audited(problem, parse_bt_spec(claim.best_spec))
    except ValidationError:
        return False, "it names no spec and score", {}
    except SpecError as error:
        return False, printable(f"no search could have given its spec: {error}"), {}
    split = "validation" if problem.validation else "training"
    checks = {split: (claim.best_score, problem.validation or problem.train)}
    if claim.test and unseen:
        checks["test"] = claim.test.score, unseen
    holds = True
    notes = []
    scores = {}
    for name, (said, cases) in checks.items():
        try:
            scores[name], tolerance = _score_again(problem, spec, cases, new_model)
        except SearchError as error:
            if error.code != "every_case_failed":
                raise
            _score_again(problem, problem.base, cases, new_model)  # If that fails too, the fault is here.
            return False, printable(str(error)), scores
        if not math.isclose(scores[name], said, rel_tol=1e-6, abs_tol=tolerance + 1e-9):
            holds = False
        spread = f" ± {tolerance:.2g}" if tolerance else ""
        notes.append(f"{name} cases: claimed {said:.6g}, found {scores[name]:.6g}{spread}")
    return holds, "; ".join(notes), scores


def _score_again(
    problem: Problem, spec: Any, cases: Sequence[Any], new_model: Callable[[], Model | None]
) -> tuple[float, float]:
    """The score, and how far chance could put one evaluation from it. Repeats show how noisy cases are."""
    assert problem.evaluate
    passes = []
    for _ in range(max(2, math.ceil(FEWEST_EVALUATIONS / len(cases)))):
        with Harness(spec, problem.library, new_model()) as harness:  # A new model remembers no reply.
            passes.append(measure(harness, problem.evaluate, cases, problem.trials))
    repeats = zip(*([(o.objectives or [0])[0] for o in each.outcomes] for each in passes), strict=True)
    variance = statistics.fmean(map(statistics.variance, repeats)) / len(cases) * (1 + 1 / len(passes))
    return statistics.fmean(each.objectives[0] for each in passes), STANDARD_ERRORS * math.sqrt(variance)

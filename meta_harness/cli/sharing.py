"""`bth optimize --server`: learning from a team's failures, and telling it of this search's."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bt_harness import parse_bt_spec
from bt_harness.files import write_file
from bt_harness.fingerprints import digest
from meta_harness.cli.team import Message, ServerError, Team, printable, problem_id
from meta_harness.datasets.quoting import Quotations, strings_in
from meta_harness.problem import Problem
from meta_harness.result import Optimized
from meta_harness.search.candidate import Entry

MAX_SCARS_READ, MAX_SCARS_PUBLISHED = 2000, 500
LONGEST_SCAR = 5000
_METRICS = (
    *("bestScore", "baseScore", "objectiveScores", "objectiveLabels", "test", "verdict", "stopReason"),
    *("improvements", "proposals", "evaluations", "seconds", "tokens", "usd", "executed"),
)


class _Scar(Message):
    problem: str | None = None
    spec: str | None = None


class _Scars(Message):
    scars: list[_Scar]


class _Published(Message):
    published: int


class _Run(Message):
    id: str


class _Recorded(Message):
    run: _Run


class Sharing:
    """Unless it `shares_cases`, nothing that holds the text of a case leaves this machine."""

    def __init__(self, address: str, problem: Problem, shares_cases: bool) -> None:
        self._shares_cases = shares_cases
        self._team = Team(address, "runs:write", "ops:swarm:read", "ops:swarm:work")
        self._problem = problem
        self._id = problem_id(problem)
        # These do not change a score, but they do change which specs count as failures.
        self._scar_id = digest([self._id, problem.minimize, problem.limits, problem.trials.timeout])

    def scars(self, run_dir: Path) -> list[str]:
        """The specs that the team knows to fail. They are kept with the run, so that it resumes the same."""
        team = self._team
        file = run_dir / "scars.json"
        try:
            known = _Scars.model_validate_json(file.read_bytes())
        except (FileNotFoundError, ValueError):
            known = team.ask(team.swarm + "/scars", _Scars, problem=self._scar_id, limit=MAX_SCARS_READ)
            write_file(file, json.dumps({"version": 1} | known.model_dump()))
        fitting = (scar.spec for scar in known.scars[:MAX_SCARS_READ] if scar.problem == self._scar_id)
        specs = [spec for spec in fitting if spec and len(spec) <= LONGEST_SCAR]
        print(f"the team knows {len(specs):,} specs that fail on this problem", file=sys.stderr)
        return specs

    def publish(self, result: Optimized) -> None:
        try:
            self._publish(result, parse_bt_spec(result.base_spec).entry.name)
        except ServerError as error:
            raise ServerError(f"{error}\nthe result is safe; the same --run-dir sends it again") from None

    def _publish(self, result: Optimized, name: str) -> None:
        team = self._team
        summary = result.to_json()
        failed = failures(result)
        private = self._quoting(result.base_spec, [result.best_spec, *(entry.spec for entry in failed)])
        # Notes, errors and a proposer's reasons may quote a case in any way, so they are never sent.
        metrics = {key: summary[key] for key in _METRICS}
        if result.best_spec not in private:
            metrics["bestSpec"] = result.best_spec
        run = {"strategyName": name[:500], "workspaceId": team.workspace, "seed": self._problem.seed}
        provenance = {"gitCommit": _git_commit(), "provenanceHash": f"blake2b:{self._id}", "metrics": metrics}
        id = team.ask("/runs", _Recorded, run | provenance).run.id
        scars = [self._scar(entry) for entry in failed if entry.spec not in private][:MAX_SCARS_PUBLISHED]
        new = team.ask(team.swarm + "/scars/batch", _Published, {"scars": scars}).published
        print(f"recorded {printable(id)} on the server, with {new:,} new scars", file=sys.stderr)
        if result.best_spec in private:
            print(
                "the best spec quotes your cases, so it was not sent; --share-cases sends it", file=sys.stderr
            )
        elif result.improvements:
            self._offer_for_audit(result, name, {"runId": id, "metrics": metrics})

    def _quoting(self, base: str, specs: Sequence[str]) -> set[str]:
        if self._shares_cases:
            return set()
        texts = {spec: strings_in(parse_bt_spec(spec)) for spec in specs}
        quoting = Quotations(self._problem.all_cases, parse_bt_spec(base)).among(texts.values())
        return {spec for spec in specs if texts[spec] in quoting}

    def _scar(self, entry: Entry) -> dict[str, str]:
        return {
            "scarId": digest([self._scar_id, entry.spec]),
            "title": printable(f"an edit by the proposer {entry.proposer}")[:200],
            "mechanism": f"On the training cases it scored {entry.score:.4g}, no better than the base spec.",
            "rule": "Do not try this spec, or one that behaves like it, on this problem.",
            "problem": self._scar_id,
            "spec": entry.spec,
        }

    def _offer_for_audit(self, result: Optimized, name: str, evidence: dict[str, object]) -> None:
        team = self._team
        id = "result-" + digest([self._id, result.best_spec, result.best_score])
        frontier = {
            "frontiers": [{"id": id, "title": name[:500], "domain": self._id}],
            "preScreenAgainstScars": False,
        }
        summary = f"{result.base_score:.4g} → {result.best_score:.4g}"
        team.ask(team.swarm + "/frontiers/batch", Message, frontier)
        try:
            team.ask(team.swarm + "/leases/claim", Message, {"frontierId": id, "ttlSeconds": 60})
        except ServerError as error:
            if error.code != "conflict":
                raise
            print(f"not offered for audit: {error}", file=sys.stderr)
            return
        release = {"frontierId": id, "completed": True, "summary": summary} | evidence
        team.ask(team.swarm + "/leases/release", Message, release)
        print(f"{id} awaits another node's `bth audit`", file=sys.stderr)


def failures(result: Optimized) -> list[Entry]:
    """Specs that did no better than the base. One that only lost to a later parent may still help others."""
    base = result.history[0].objective_scores
    signs = [-1 if label in result.minimized else 1 for label in result.objective_scores.labels]
    return [
        entry
        for entry in result.history
        if entry.status in ("dropped", "rejected")
        and not entry.is_fitted
        and all(s * own <= s * bar for s, own, bar in zip(signs, entry.objective_scores, base, strict=True))
        and len(entry.spec) <= LONGEST_SCAR
    ]


def _git_commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(
            ["git", "rev-parse", "HEAD"], stderr=subprocess.DEVNULL, text=True
        ).strip()
    return None

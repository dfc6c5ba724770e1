"""Whether a spec is worse than its old version. A comparison that cannot be made is not a pass."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bt_harness import HarnessError, InputError, Library, Spec
from bt_harness.spec import Symbol, Type
from meta_harness.ci.scoring import Scorer, means
from meta_harness.ci.verdict import CaseScore, Miss, Verdict
from meta_harness.datasets.cases import Case, read_cases, wanted_columns

_DIGITS = 9
_RECORD_BOTH = "record both versions, by giving --record together with --against"


def dropped_answers(old: Spec, new: Spec, file: Path, library: Library) -> list[str]:
    """The answers in the cases file that the old spec was held to, and that the new one no longer gives."""
    gone = [name for name in wanted_columns(old.entry) if name not in wanted_columns(new.entry)]
    if not gone:
        return []
    cases = read_cases(file, _with_only(old, gone), library, complete=False)
    return [name for name in gone if any(name in case for case in cases)]


@dataclass(frozen=True)
class Comparison:
    """Both versions meet today's cases, which are those of `file`."""

    scorer: Scorer
    minimize: Collection[str]
    old: Spec
    new: Spec
    file: Path | None
    cases: list[Case] | None

    def judge(self, verdict: Verdict) -> None:
        """Adds what the comparison finds to the new spec's verdict."""
        try:
            cases = self._cases_for_old(verdict)
            before, unknown = self._score_old(cases, verdict.costs)
        except InputError as error:
            before, unknown = Verdict.of(self.old), []
            before.problems.append(str(error))
        if before.problems:
            self._judge_alone(verdict, before.problems[0])
            return
        if before.objectives.keys() != verdict.objectives.keys():
            self._judge_alone(verdict, f"its objectives are {', '.join(before.objectives)}")
            return
        if before.cases:
            before.objectives = means(before.cases, list(before.objectives), self.minimize)
        if unknown:
            self._judge_in_part(verdict, before, unknown)
            return
        verdict.old = before
        self._list_broken_cases(verdict, before)
        if why := self._why_worse(verdict, before):
            verdict.problems.append(f"worse than {before.spec}: {why}")

    def _cases_for_old(self, verdict: Verdict) -> list[Case] | None:
        """Typed as the old spec declares them, and under the names that it knows."""
        old_columns, new_columns = _columns(self.old), _columns(self.new)
        if self.file is None or self.cases is None or old_columns.items() <= new_columns.items():
            return self.cases
        names = list(old_columns)
        try:
            own = read_cases(self.file, self.old, self.scorer.library, complete=False)
        except InputError:
            # The cases use a value that only the new spec declares, such as one more label.
            names = [name for name in names if name not in new_columns]
            own = read_cases(self.file, _with_only(self.old, names), self.scorer.library, complete=False)
        cases = []
        for as_new, as_old in zip(self.cases, own, strict=True):
            case = {name: value for name, value in as_new.items() if name not in names}
            cases.append(case | {name: as_old[name] for name in names if name in as_old})
        for was, now in _renamed(self.old, self.new, cases).items():
            verdict.notes.append(f"the column '{now}' stands for '{was}' of {self.old.file}")
            for case in cases:
                if now in case:
                    case[was] = case[now]
        return cases

    def _score_old(self, cases: list[Case] | None, costs: Collection[str]) -> tuple[Verdict, list[int]]:
        """Also gives the places of the cases for which a recording lacks the old spec's model calls."""
        whole = self._replayed(cases, costs)
        if whole is not None:
            return whole, []
        before = Verdict.of(self.old)
        if not (self.scorer.is_bounded and cases) or costs:
            before.problems.append(f"the recording lacks some of its model calls; {_RECORD_BOTH}")
            return before, []
        scores, unknown = [], []
        for index, case in enumerate(cases):
            single = self._replayed([case], costs)
            if single is None:
                unknown.append(index)
            scores.append(CaseScore({"score": 1.0 if single is None else single.score}))
        before.cases, before.objectives = scores, {"score": 0.0}
        return before, unknown

    def _replayed(self, cases: list[Case] | None, costs: Collection[str]) -> Verdict | None:
        try:
            return self.scorer.score(self.old, cases, costs)
        except HarnessError as error:
            if error.code != "replay_miss":
                raise
            return None

    def _judge_alone(self, verdict: Verdict, why: str) -> None:
        if verdict.cases and self.scorer.tops_at_one and not verdict.wrong and not verdict.costs:
            verdict.notes.append(
                f"no worse than {self.old.file}, which cannot be scored: every case is right"
            )
        else:
            verdict.problems.append(f"cannot be compared with {self.old.file}: {why}")

    def _judge_in_part(self, verdict: Verdict, at_best: Verdict, unknown: Sequence[int]) -> None:
        """The old spec is taken to be right on every case that is not recorded for it."""
        lack = f"the recording lacks its model calls for {len(unknown):,} of {len(verdict.cases):,} cases"
        if round(verdict.score, _DIGITS) >= round(at_best.score, _DIGITS):
            verdict.notes.append(f"no worse than {at_best.spec}, even if that is right where {lack}")
        else:
            verdict.problems.append(f"cannot be compared with {at_best.spec}: {lack}; {_RECORD_BOTH}")

    def _list_broken_cases(self, verdict: Verdict, before: Verdict) -> None:
        cases: Sequence[Case | None] = self.cases or [None]
        runs = zip(cases, verdict.cases, before.cases, strict=False)
        for number, (case, now, was) in enumerate(runs, 1):
            if was.error:
                continue
            if now.error or self._is_dominated(now.objectives, was.objectives, verdict.costs):
                why = now.error or now.feedback or _changes(now.objectives, was.objectives)
                verdict.broke.append(Miss.of(number, self.new, case, why))

    def _why_worse(self, verdict: Verdict, before: Verdict) -> str:
        """Empty if it is not worse."""
        pairs = list(zip(verdict.cases, before.cases, strict=True))
        new_errors = sum(1 for now, was in pairs if now.error and not was.error)
        old_errors = sum(1 for now, was in pairs if was.error and not now.error)
        crashes = f"{new_errors:,} of {len(pairs):,} cases newly end in an error"
        new_means, old_means = verdict.objectives, before.objectives
        # Where scores have no known floor, no number can stand for an error: zero may be a perfect loss.
        if not self.scorer.is_bounded and (verdict.errors or before.errors):
            if new_errors:
                return crashes
            if old_errors >= len(verdict.broke):
                return ""
            finished = [(now, was) for now, was in pairs if not was.error]
            new_means = means([now for now, _ in finished], list(new_means))
            old_means = means([was for _, was in finished], list(old_means))
        if self._is_dominated(new_means, old_means, verdict.costs):
            return _changes(new_means, old_means)
        has_gained = round(verdict.score - before.score, _DIGITS) > 0
        return crashes if new_errors > old_errors and not has_gained else ""

    def _is_dominated(
        self, now: Mapping[str, float], was: Mapping[str, float], costs: Collection[str]
    ) -> bool:
        """A saving makes up for no loss, or a spec could pass by deleting its model call."""
        gains = {}
        for name, value in now.items():
            sign = -1 if name in self.minimize else 1
            gains[name] = round(sign * (value - was[name]), _DIGITS)
        scored = [gain for name, gain in gains.items() if name not in costs]
        return any(max(each) <= 0 and min(each) < 0 for each in (scored, list(gains.values())))


def _changes(now: Mapping[str, float], was: Mapping[str, float]) -> str:
    changed = [name for name in now if was[name] != now[name]]
    return ", ".join(f"{name} went from {was[name]:.6g} to {now[name]:.6g}" for name in changed)


def _columns(spec: Spec) -> dict[str, Type]:
    return {symbol.name: symbol.type for symbol in spec.entry.inputs} | wanted_columns(spec.entry)


def _with_only(spec: Spec, columns: Collection[str]) -> Spec:
    """For reading some columns of a file, and leaving the others as they are."""
    inputs = tuple(symbol for symbol in spec.entry.inputs if symbol.name in columns)
    answers = {name: kind for name, kind in wanted_columns(spec.entry).items() if name in columns}
    symbols = tuple(Symbol(name, kind) for name, kind in answers.items())
    return replace(spec, trees=(replace(spec.entry, inputs=inputs, outputs=tuple(answers), symbols=symbols),))


def _renamed(old: Spec, new: Spec, cases: Sequence[Case]) -> dict[str, str]:
    """The old spec's columns that the cases lack, each with the new one that took its place."""
    present = {name for case in cases for name in case}
    old_inputs, new_inputs = ([symbol.name for symbol in spec.entry.inputs] for spec in (old, new))
    lists = [(old_inputs, new_inputs)]
    # While one of its answers is left, the old spec can be scored on that.
    if present.isdisjoint(wanted_columns(old.entry)):
        lists.append((list(wanted_columns(old.entry)), list(wanted_columns(new.entry))))
    renamed: dict[str, str] = {}
    for before, after in lists:
        gone = [name for name in before if name not in after and name not in present]
        added = [name for name in after if name not in before]
        if len(gone) == len(added):
            renamed.update(zip(gone, added, strict=True))
    return renamed

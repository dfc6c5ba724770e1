"""The end of a search: the picks are tidied, refitted and tested, and the result is made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from bt_harness.errors import BudgetError, SpecError
from bt_harness.spec import Spec, node_line
from meta_harness.datasets.quoting import Quotations, strings_in
from meta_harness.datasets.splitting import row_keys
from meta_harness.evaluation.budget import Reserve
from meta_harness.evaluation.coverage import moved_visits
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.mutation.pruning import tidied
from meta_harness.result import HeldOut, Optimized, Point
from meta_harness.search.acceptance import SMALLER, new_error
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.cleanliness import with_coverage
from meta_harness.search.constraints.guards import rules_of
from meta_harness.search.selecting import crown
from meta_harness.search.significance import MOST_REPEATS, mean_interval, paired_interval
from meta_harness.search.state import State


class Tested(NamedTuple):
    """A pick as it is returned, and its evaluations on the test cases, if it met them."""

    spec: Spec
    evaluations: Sequence[Evaluation] = ()


def finished(state: State) -> Optimized:
    """The result of a search that has stopped by itself."""
    if state.is_cut_off:
        return result_of(state)
    # A test score that is nearly done is worth more than the last second of the budget.
    tests = len(state.test_numbers) * len({0, *(pick.id for pick in picks_of(state).values())})
    state.meter.hold(Reserve(tests, seconds=-math.inf))
    with state.until_stopped(), suppress(BudgetError):
        for pick in {pick.id: pick for pick in picks_of(state).values()}.values():
            _tidy(state, pick)
    state.meter.hold(Reserve(seconds=-math.inf))
    picks = {pick.id: pick for pick in (state.board.base, *picks_of(state).values())}
    tested = {id: Tested(_refitted(state, pick)) for id, pick in picks.items()}
    if state.test_numbers and not state.error:
        with state.until_stopped():
            for id, (spec, _) in tested.items():
                harness = state.harness.edited(spec) if id else state.harness
                tested[id] = Tested(spec, state.evaluate_now(state.request(harness), state.test_numbers))
    if state.checkpoint and not state.error:
        state.checkpoint.note_evidence(state, {id: each.evaluations for id, each in tested.items()})
    return result_of(state, tested)


def picks_of(state: State) -> dict[str, Validated]:
    """`best` and, where there is a trade-off, the highest in the first objective and the best value."""
    members, scale = state.board.members, state.population.scale
    picks = {"best": state.board.best}
    if len(members) == 1:
        return picks
    top = picks["top"] = max(members, key=lambda member: tuple(member.fitness.means()))

    def is_as_good(member: Validated) -> bool:
        pairs = zip(member.evaluations, top.evaluations, strict=True)
        gains = [scale.gain(new.objectives, old.objectives, margin=0)[0] for new, old in pairs]
        # One case shows no spread, so any loss on it counts.
        return paired_interval(gains).high >= 0 if len(gains) > 1 else gains[0] >= 0

    picks["value"] = max(filter(is_as_good, members), key=lambda member: tuple(member.fitness.means()[1:]))
    return picks


def result_of(state: State, tested: Mapping[int, Tested] | None = None) -> Optimized:
    """The result so far. `tested` has the base spec and the picks, if the search got as far as the test."""
    board, population, spent = state.board, state.population, state.meter.ceiling.spent
    tested = tested or {}
    picks, members = picks_of(state), board.members
    repeats = _repeats(state) if any(each.evaluations for each in tested.values()) else 1
    points = {
        each.id: _point(state, each, tested, repeats) for each in (board.base, *members, *picks.values())
    }
    entries = [board.base.candidate.entry, *board.promoted.values(), *(m.candidate.entry for m in members)]
    history = {entry.id: entry for entry in (*entries, *list(population.history))}
    quoting = _quoting(state, {pick.id: pick.candidate.spec for pick in picks.values()})
    scale = population.scale
    return Optimized(
        best=points[board.best.id],
        base=points[0],
        front=[points[member.id] for member in members],
        history=[history[id] for id in sorted(history)],
        improvements=sum(entry.promoted for entry in board.promoted.values()),
        proposals=state.counts.recorded,
        evaluations=state.meter.paid,
        seconds=state.meter.seconds,
        tokens=spent.tokens,
        usd=spent.usd,
        stop_reason=state.stop_reason or "cancelled",
        executed=state.problem.evaluate is not None,
        minimized=tuple(label for label, sign in zip(scale.labels, scale.signs, strict=True) if sign < 0),
        notes=[*_notes(state, tested), *_quotation_notes(picks, quoting), *state.notes],
        error=state.error,
        picks={name: points[pick.id] for name, pick in picks.items()},
        removed=list(_removed(state)),
    )


def _tidy(state: State, pick: Validated) -> None:
    """Replace a pick by the same spec without the idle nodes that offline edits have left in it."""
    population, board, old = state.population, state.board, pick.candidate
    if not (old.id and old.visits and state.constraints.edits.structure):
        return
    visits = None
    if population.trusts_runs and not population.is_sampled:
        visits = old.visits
        for evaluation in pick.evaluations:
            visits |= evaluation.visits or 0
    spec = tidied(state.view, old, visits, state.authored)
    if spec.size >= old.size:
        return
    move, scale = moved_visits(old.spec, spec), population.scale

    def carried(evaluation: Evaluation) -> Evaluation:
        objectives = evaluation.objectives and scale.resized(evaluation.objectives, spec.size)
        return evaluation._replace(
            visits=evaluation.visits and move(evaluation.visits), objectives=objectives
        )

    outcomes, evaluations = list(map(carried, old.outcomes)), list(map(carried, pick.evaluations))
    train, reason = scale.fitness(outcomes), "remove what never ran or never mattered"
    entry = Entry(
        -1, old.entry.round, spec, "prune", reason, (old.id,), SMALLER, train.score, train.objectives
    )
    try:
        request = state.request(state.constraints.admit(spec))
        state.constraints.review(Candidate(entry, spec, outcomes, train), old)
    except SpecError:
        return
    # It runs as the pick did. A few cases show whether the evaluator also reads the spec.
    cases = range(len(evaluations))[:: len(evaluations) // MOST_REPEATS + 1]
    if not state.policies.noise.is_noisy:
        again = state.evaluate_now(request, [state.problem.checked_numbers[case] for case in cases])
        if [each.objectives for each in again] != [evaluations[case].objectives for case in cases]:
            return
    state.counts.proposals += 1
    entry.id = state.checkpoint.id_for(spec) if state.checkpoint else state.counts.proposals
    fitness = pick.fitness if state.policies.noise.is_noisy else scale.fitness(evaluations)
    tidy = Validated(Candidate(entry, spec, outcomes, train), evaluations, fitness)
    board.front.remove(pick.id)
    board.front.add(tidy)
    if pick.id == board.best.id:
        board.promoted[entry.id] = entry
        crown(state, tidy)
    else:
        entry.status = "front"
    state.record(entry)
    if state.checkpoint:
        state.checkpoint.note_verdict(entry, tidy, population.is_sampled)
        state.checkpoint.note_standings(board)


def _refitted(state: State, pick: Validated) -> Spec:
    spec, cases = pick.candidate.spec, [*state.problem.train, *state.problem.validation]
    for source in state.policies.scheduler.sources:
        if pick.id and (refit := getattr(source.proposer, "refit", None)):
            spec = refit(state.view, spec, cases)
    return spec


def _repeats(state: State) -> float:
    """How often a test case stands in the test, on average. Equal rows tell no more than one does."""
    if not state.population.labels:
        return 1
    cases = state.problem.all_cases
    counts = Counter(row_keys([cases[number] for number in state.test_numbers], state.harness.spec.entry))
    return sum(count**2 for count in counts.values()) / len(state.test_numbers)


def _point(state: State, member: Validated, tested: Mapping[int, Tested], repeats: float) -> Point:
    population, candidate, scale = state.population, member.candidate, state.population.scale
    spec, evaluations = tested.get(member.id, Tested(candidate.spec))
    if population.labels and member.id in tested and member.id and scale.highest[0] == 1:
        met = list(candidate.outcomes)
        if state.problem.validation:
            met += member.evaluations
        if any(evaluation.objectives and evaluation.objectives[0] == 1 for evaluation in met):
            spec = with_coverage(spec, state.harness.spec, met, lambda each: scale.first(each) == 1)
    point = Point(member.id, str(spec), member.fitness.score, member.fitness.objectives, member.size)
    if not evaluations:
        return point
    objectives, sign = scale.fitness(evaluations).objectives, scale.signs[0]
    scores = [scale.oriented(each.objectives, 0)[0] * sign for each in evaluations]
    before = [scale.oriented(each.objectives, 0)[0] * sign for each in tested[0].evaluations]
    interval = mean_interval(scores, repeats)
    test = HeldOut(objectives[0], interval.low, interval.high, len(scores), objectives)
    gain = paired_interval([new - old for new, old in zip(scores, before, strict=True)], repeats)
    verdict = "unclear"
    if gain.low > 0 or gain.high < 0:
        verdict = "better" if gain.mean * sign > 0 else "worse"
    return replace(point, test=test, difference=gain, verdict=verdict)


def _quoting(state: State, specs: Mapping[int, Spec]) -> set[int]:
    """Those of the specs whose prompts or tests hold the text of a training case."""
    if not (state.population.is_paid or state.problem.proposer_model):
        return set()
    texts = {id: strings_in(spec) for id, spec in specs.items() if id}
    quoting = Quotations(state.problem.train, state.harness.spec).among(texts.values())
    return {id for id, text in texts.items() if text in quoting}


def _quotation_notes(picks: Mapping[str, Validated], quoting: set[int]) -> Iterator[str]:
    if names := [name for name, pick in picks.items() if pick.id in quoting]:
        yield f"The {' and '.join(names)} spec quotes training cases as examples; read it before sharing."


def _removed(state: State) -> Iterator[tuple[str, str]]:
    """The base spec's actions and guarded rules that the best spec lacks, each with the reason."""
    base, best, constraints = state.population.base, state.board.best.candidate, state.constraints
    kept = rules_of(best.spec, best.spots)
    keys, names = {rule.key for rule in kept}, {rule.spot.node.name for rule in kept}
    if constraints.guards:
        for branch in constraints.guards.released:
            if branch.rule.key not in keys:
                yield str(branch.rule), f"{len(branch.wrong):,} of its {len(branch.cases):,} cases were wrong"
    leaves = {leaf.name: leaf for leaf in constraints.actions.leaves}
    for node in {spot.node.name: spot.node for spot in base.spots if spot.node.kind == "action"}.values():
        if node.name not in names:
            has_effects = node.name in leaves and constraints.actions.has_effects(leaves[node.name])
            why = "the score rose without it" if has_effects else "no score was lower without it"
            first_line, *more = node_line(node).splitlines()
            yield f"`{first_line}{' …' if more else ''}`", why


def _notes(state: State, tested: Mapping[int, Tested]) -> Iterator[str]:
    problem, best = state.problem, state.board.best
    if state.error:
        yield f"The error: {state.error}"
    if problem.evaluate is None:
        yield "No spec was executed: with no evaluator, the structural heuristic gave the scores."
    if problem.proposer_model is None:
        yield "The offline proposers ran alone: no model was named, or it had no key or server address."
    if problem.limits:
        unmet = " No spec met the limits." if best.fitness.rank[0] < 0 else ""
        yield f"The goal was to {state.population.scale}.{unmet}"
    if best.size > (problem.max_nodes or math.inf):
        yield f"No spec within {problem.max_nodes} nodes was as good as the base spec."
    if state.policies.noise.is_noisy:
        yield "Scores varied between repeats, so each promotion was confirmed on fresh evaluations."
    if failures := [evaluation.error for evaluation in best.evaluations if evaluation.objectives is None]:
        yield f"{len(failures)} case(s) failed with the best spec. The first: {failures[0]}"
    if overlap := len(problem.test) - len(state.test_numbers):
        yield (
            f"{overlap:,} of the {len(problem.test):,} test cases overlap with the training or validation "
            "cases, so they are not unseen, and were left out of the test."
        )
    evaluations = tested[best.id].evaluations if best.id in tested else ()
    if state.test_numbers and not evaluations:
        yield "The test cases were not scored."
    if evaluations and (error := new_error(zip(evaluations, tested[0].evaluations, strict=True))):
        yield f"On a test case, the best spec had a fault: {error}"

"""The start of a search: the base spec meets its cases, which decides how the search goes on."""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bt_harness import Harness, Origin, origin_of, parse_bt_spec
from bt_harness.errors import BudgetError, SpecError
from bt_harness.fitted import adopt, files_of
from bt_harness.library import plugins_of
from bt_harness.runtime import Recording
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.spec import Checker, Node, Signature, Spec
from meta_harness.config import MOST_PROPOSALS, Edits
from meta_harness.datasets.labels import find_labels
from meta_harness.datasets.splitting import row_keys
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import OBSERVED, PROBED, Request
from meta_harness.evaluation.fitness import Scale, first_real
from meta_harness.evaluation.scores import Score
from meta_harness.evaluation.service import EvaluationService
from meta_harness.evaluation.watchdog import is_done_soon
from meta_harness.problem import Problem, SpecOnly
from meta_harness.proposers import Proposer, offline_proposers
from meta_harness.search.acceptance import Acceptance
from meta_harness.search.archive import Archive
from meta_harness.search.batches import BatchPolicy, GrowingSample
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.constraints import Constraints
from meta_harness.search.constraints.actions import Actions
from meta_harness.search.front import Front
from meta_harness.search.parents import LeaderParents, NicheParents
from meta_harness.search.population import Population, Tried
from meta_harness.search.scheduler import Scheduler
from meta_harness.search.services import view_of
from meta_harness.search.significance import NoiseTest
from meta_harness.search.state import Leaderboard, Policies, State
from meta_harness.search.stopping import Patience

if TYPE_CHECKING:
    from meta_harness.search.checkpoint import Checkpoint

log = logging.getLogger("meta_harness")
_USE_VALIDATION = ", or set some aside for validation, so that only a few of the others are run"
_MOST_CALLS_BY_DEFAULT = 8


def start(problem: Problem, meter: Meter, exits: ExitStack, checkpoint: Checkpoint | None = None) -> State:
    """Score the base spec, and give the state of a search that has proposed nothing yet.

    What must be closed at the end goes on `exits`.

    Raises:
        BudgetError: The base spec alone would use up the budget.
        SearchError: Every case of the base spec failed.
    """
    agent, proposer = (
        model and model.limited(meter.ceiling) for model in (problem.model, problem.proposer_model)
    )
    problem = replace(problem, model=agent, proposer_model=proposer and proposer.cached(problem.seed))
    _refuse_too_few_evaluations(problem, is_sampled=bool(problem.validation and problem.model))
    service = EvaluationService(problem.evaluate or _structure, problem.all_cases, problem.trials, meter)
    service.cache = checkpoint.cache if checkpoint else None
    try:
        harness = _base_harness(problem, meter, exits)
        for file in files_of(harness.spec).values():  # A candidate that comes as text looks in the cache.
            adopt(file)
        exits.enter_context(service).start(harness, problem.workers if problem.runs_specs else 1)
        return _Start(problem, harness, service).state(checkpoint)
    except BudgetError as error:
        raise BudgetError(
            f"the base spec has not been scored yet, and {error}", context=error.context
        ) from None


def audited(problem: Problem, spec: Spec) -> tuple[Spec, list[Any]]:
    """A stranger's spec, if a search of this problem may run it, and that search's test cases.

    Raises:
        SpecError: It breaks a rule that every candidate must keep.
    """
    with ExitStack() as exits:
        state = start(replace(problem, proposers=()), Meter(problem.budget), exits)
        cases = problem.all_cases
        return state.constraints.admit(spec).spec, [cases[number] for number in state.test_numbers]


def constraints_for(problem: Problem, harness: Harness, simulators: Sequence[str] = ()) -> Constraints:
    """The rules for the edits of a base spec, given the types of resource that its evaluator makes anew."""
    library, spec = harness.library, harness.spec
    checker = Checker(spec, library)
    declared = [extern for extern in spec.externs if extern.name not in library.signatures]
    known = [*library.signatures.values(), *(checker.signature(Node(e.kind, e.name)) for e in declared)]
    origin = origin_of(harness if problem.runs_specs else spec, library)
    edits = _settled(problem, origin, known)
    # A spec that a model wrote for another host may call a model there.
    has_model = problem.model is not None or (not problem.runs_specs and problem.base is None)
    actions = Actions(library, known, harness.leaves, edits, has_model, simulators, origin)
    return Constraints(harness, known, actions, edits, problem.max_nodes, origin)


class _Start:
    def __init__(self, problem: Problem, harness: Harness, service: EvaluationService) -> None:
        self._problem, self._harness, self._service = problem, harness, service
        self._config, self._rng, self._seed = problem.config, random.Random(problem.seed), f"{problem.seed}/0"

    def state(self, checkpoint: Checkpoint | None) -> State:
        problem, config, harness = self._problem, self._config, self._harness
        # Mistakes in the options show before anything is paid.
        constraints = constraints_for(problem, harness)
        batches = config.batches() if config.batches else GrowingSample(config.fruitless_spending)
        population = self._population(batches)
        if simulators := self._simulators(constraints):
            constraints = constraints_for(problem, harness, simulators)
        constraints.learn_from(population, config.exception_support)
        base = self._validated(population)
        front = Front[Validated](lambda member: member.fitness, config.front_size)
        front.add(base)
        by_behavior = population.trusts_runs and config.fingerprints
        state = State(
            problem,
            self._service,
            constraints,
            harness,
            population,
            Tried(harness.library.signatures, by_behavior),
            Leaderboard(base, base, base, front),
            self._policies(population, batches),
            self._rng,
            _unseen_test_cases(problem, harness.spec),
            checkpoint,
        )
        state.view = view_of(state)
        state.authored.update(spot.node for spot in population.base.spots)
        state.tried.add(harness.spec)
        for text in problem.avoid:
            with suppress(SpecError):  # It could not have been a candidate anyway.
                if state.tried.is_new(spec := constraints.admit(parse_bt_spec(text)).spec):
                    state.tried.add(spec, in_vain=True)
        _announce_actions(state)
        state.hold_back()
        return state

    def _population(self, batches: BatchPolicy) -> Population:
        """A few cases show what a case costs. With tokens and validation cases, they are the sample."""
        problem, spec, service = self._problem, self._harness.spec, self._service
        request, count = Request(self._harness, self._seed, OBSERVED), len(problem.train)
        shuffled = self._rng.sample(range(count), count)
        first, spent_before = shuffled[: self._config.first_sample], service.meter.money
        met = dict(zip(first, service.evaluate(request, first), strict=True))
        if problem.validation and any(each.all_tokens for each in met.values()):
            first_real(list(met.values()), "the base spec")  # It would be paid for failing on all the rest.
        # A proposing model may give the agent's model to a base spec that calls none.
        is_paid = batches.takes_a_sample(list(met.values())) or bool(
            problem.model and problem.proposer_model and not any(e.all_tokens for e in met.values())
        )
        is_sampled = is_paid and bool(problem.validation) and count > len(first)
        if is_sampled:
            numbers, spare, order = first, shuffled[len(first) :], list(range(len(first)))
        else:
            numbers, spare, order = list(range(count)), [], shuffled
        rest = [number for number in numbers if number not in met]
        _refuse_too_few_evaluations(problem, is_sampled)
        self._foresee(spent_before, len(first), len(rest) + len(problem.validation) + len(problem.test))
        met.update(zip(rest, service.evaluate(request, rest), strict=True))
        evaluations = [met[number] for number in numbers]
        example = first_real(evaluations, "the base spec")
        scale = Scale(example, problem.labels, problem.minimize, problem.limits, problem.trials.failed_score)
        evaluations = [scale.conformed(evaluation, spec.size) for evaluation in evaluations]
        fitness = scale.fitness(evaluations)
        entry = Entry(0, 0, spec, "base", "", (), "base", fitness.score, fitness.objectives, len(evaluations))
        base = Candidate(entry, spec, evaluations, fitness)
        cases = [problem.train[number] for number in numbers]
        labels = find_labels(spec.entry, cases, evaluations, list(map(scale.first, evaluations)))
        archive = Archive(len(numbers), self._config)
        archive.add(base)
        return Population(
            problem.train,
            numbers,
            spare,
            order,
            labels,
            base=base,
            best=base,
            best_asking=base,
            archive=archive,
            is_paid=is_paid,
            is_sampled=is_sampled,
            trusts_runs=base.visits is not None,
            leaders=[base],
        )

    def _foresee(self, spent_before: tuple[int, float], done: int, to_come: int) -> None:
        """Refuse to go on if cases like those so far would use up the budget."""
        budget, units = self._problem.budget, ("{:,.0f} tokens", "${:.3g}")
        spending = zip(
            spent_before, self._service.meter.money, (budget.tokens, budget.usd), units, strict=True
        )
        for before, now, limit, unit in spending:
            needed = now + (now - before) / done * to_come
            if limit is not None and now > before and needed > limit:
                advice = "" if self._problem.validation else _USE_VALIDATION
                raise BudgetError(
                    f"judging by {done} cases it would take {unit.format(needed)}, of a budget of "
                    f"{unit.format(limit)}; raise that, or give fewer cases{advice}"
                )

    def _simulators(self, constraints: Constraints) -> list[str]:
        """One case is run twice, to see which resources the evaluator makes anew."""
        actions = constraints.actions
        in_use = [leaf for leaf in actions.leaves if leaf.name in self._harness.leaves]
        acting = [each for leaf in in_use for each in actions.acting_for(leaf) if actions.has_effects(each)]
        if not self._problem.runs_specs or not any(leaf.needs and not leaf.calls_model for leaf in acting):
            return []
        keep = len(self._problem.validation) + len(self._problem.test)
        with suppress(BudgetError):
            probes = self._service.evaluate(Request(self._harness, self._seed, PROBED), [0, 0], keep)
            return [name for probe in probes for name in probe.simulators]
        return []

    def _validated(self, population: Population) -> Validated:
        base, problem = population.base, self._problem
        if not problem.validation:
            return Validated(base, base.outcomes, base.train)
        evaluations = self._service.evaluate(Request(self._harness, self._seed), problem.checked_numbers)
        evaluations = [population.scale.conformed(evaluation, base.size) for evaluation in evaluations]
        first_real(evaluations, "the base spec's validation")
        return Validated(base, evaluations, population.scale.fitness(evaluations))

    def _policies(self, population: Population, batches: BatchPolicy) -> Policies:
        problem, config, labels = self._problem, self._config, population.labels
        constant = 0.0 if population.is_paid else -math.inf
        if labels:
            constant = labels.constant_share(problem.validation or problem.train)
        default_parents = LeaderParents if population.is_sampled else NicheParents
        spends_tokens = population.is_paid or problem.proposer_model is not None
        patience = Patience(config, problem.budget, problem.target is not None, spends_tokens)
        return Policies(
            Scheduler(self._proposers(), *self._lanes(population.is_paid), config, self._rng),
            (config.parents or default_parents)(),
            batches,
            Acceptance(config, bool(problem.validation), constant),
            NoiseTest(config.false_promotions),
            config.stopping() if config.stopping else patience,
        )

    def _lanes(self, is_paid: bool) -> tuple[int, int]:
        """How many proposals, and how many calls of async proposers, are under way at once."""
        problem, workers = self._problem, self._service.workers
        if problem.rounds is not None:
            return 1, 1
        if problem.trials.proposals:
            return problem.trials.proposals, problem.trials.proposals
        if problem.budget.evaluations:  # So that any number of workers gives the same run.
            workers = 1
        # Where cases are paid for, a gain is checked and built on before more is spent.
        lanes = workers
        if not is_paid:
            lanes = max(self._config.proposals, self._config.proposals_per_worker * workers)
        return min(lanes, MOST_PROPOSALS), min(workers, _MOST_CALLS_BY_DEFAULT)

    def _proposers(self) -> list[Proposer]:
        problem = self._problem
        proposers = list(problem.proposers or ())
        if problem.proposers is None:
            proposers = [*offline_proposers(), *plugins_of(problem.library).proposers()]
        if problem.proposer_model:
            from meta_harness.proposers.reflection import ModelProposer

            proposers.append(ModelProposer(problem.proposer_model))
        return proposers


def _refuse_too_few_evaluations(problem: Problem, is_sampled: bool) -> None:
    run = len(problem.train)
    if is_sampled:
        run = min(run, problem.config.first_sample)
    needed = run + len(problem.validation) + len(problem.test)
    if (problem.budget.evaluations or math.inf) <= needed:
        raise BudgetError(
            f"the budget is {problem.budget.evaluations:,} evaluations, and scoring the base spec "
            f"alone takes {needed:,}; raise it, or give fewer cases"
        )


def _base_harness(problem: Problem, meter: Meter, exits: ExitStack) -> Harness:
    base = _first_spec(problem, meter) if problem.base is None else problem.base
    if isinstance(base, Harness):
        return base.recorded(Recording(), problem.model)
    if not problem.runs_specs:
        return SpecOnly(base, problem.library)
    return exits.enter_context(Harness(base, problem.library, problem.model))


def _first_spec(problem: Problem, meter: Meter) -> Spec:
    from meta_harness.proposers.reflection import first_spec

    model, library = problem.proposer_model, problem.library
    assert model
    known = list(library.signatures.values())
    has_model = problem.model is not None or not problem.runs_specs
    edits = _settled(problem, None, known)
    leaves, code = Actions(library, known, (), edits, has_model).addable, bool(edits.code)
    task = Task(shared_loop(), lambda: first_spec(model, problem.task, library, leaves=leaves, code=code))
    try:
        while not is_done_soon(task.outcome):
            meter.check()
        return task.outcome.result()
    finally:
        task.cancel()


def _settled(problem: Problem, origin: Origin | None, known: Sequence[Signature]) -> Edits:
    """The user's `Edits`, with defaults filled in, and without what the base spec's source cannot express."""
    edits = problem.edits
    if problem.evaluate is None and problem.base is None:  # Nothing runs, and no action is the user's intent.
        edits = replace(edits, actions=[leaf.name for leaf in known])
    nodes = edits.nodes
    if origin and origin.nodes is not None:
        nodes = sorted(kind for kind in origin.nodes if edits.nodes is None or kind in edits.nodes)
    structure = edits.structure and (origin is None or origin.structure)
    may_add_leaves = structure and origin is None
    return replace(
        edits,
        structure=structure,
        nodes=nodes,
        code=may_add_leaves and edits.code is not False,
        fitted=may_add_leaves and edits.fitted is not False and problem.max_nodes is None,
    )


def _unseen_test_cases(problem: Problem, base: Spec) -> list[int]:
    if not problem.test:
        return []
    keys, first = row_keys(problem.all_cases, base.entry), len(problem.train) + len(problem.validation)
    seen = set(keys[:first])
    return [number for number in range(first, len(keys)) if keys[number] not in seen]


def _announce_actions(state: State) -> None:
    actions = state.constraints.actions
    if not state.constraints.edits.structure or state.problem.evaluate is None:
        return
    tried = [
        leaf.name for leaf in actions.addable if leaf.kind == "action" and not actions.asks_a_model(leaf)
    ]
    if tried:
        log.info("The search may add these actions: %s.", ", ".join(tried))
    if actions.left_out:
        text = (
            f"These actions may have side effects, and were left out: {', '.join(actions.left_out)}. "
            "Mark an action `pure`, or allow it with Edits(actions=[…]) or --may-call."
        )
        log.warning(text)
        state.notes.append(text)


def _structure(harness: Harness, case: object) -> Score:
    from meta_harness.evaluation.heuristic import structural_score

    return structural_score(harness.spec, harness.library)

"""`distill`: a certified classifier in front of an agent, as one Python call."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from bt_harness import BudgetError, ConfigurationError, Harness, InputError, Library, Model, Node, Spec
from bt_harness.fitted import adopt, files_of
from bt_harness.fitted.files import file_name
from bt_harness.library import plugins_of
from meta_harness.config import Budget, Trials
from meta_harness.datasets.cases import inputs_of
from meta_harness.distillation.agent import Agent
from meta_harness.distillation.drift import stated_answer
from meta_harness.distillation.learning import Distillation, Student, TooLittleEvidence
from meta_harness.distillation.outcome import distilled, left_alone
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.coverage import spots_of
from meta_harness.proposers.fitting.stages import Stage, stages_of
from meta_harness.proposers.fitting.texts import available_encoder, text_symbols, texts_in
from meta_harness.result import Optimized
from meta_harness.search.constraints.guards import rules_of


def distill(
    spec: str | Path | Spec | Harness,
    inputs: Iterable[Any],
    agreement: float = 0.95,
    *,
    model: str | Model | None = None,
    library: Library | None = None,
    budget: Budget | None = None,
    trials: Trials | None = None,
    seed: int = 0,
) -> Optimized:
    """Put a classifier in front of the node that gives an agent's answer, and pass on what it is unsure of.

    With 95% confidence, the classifier agrees with that node on at least `agreement` of what it handles,
    for inputs like these. If that cannot be shown, `best_spec` is the base spec, and `notes` says why.

    Args:
        spec: The agent. A `Harness` lends its library, model and resources.
        inputs: Dicts of the tree's inputs, or bare values if it requires only one. A dict may have the
            answer too, under the output's name. Other answers are asked of the agent, where worth it.
        agreement: The share to certify, between 0.5 and 1.
        model: The agent's model. It is not needed if every input has its answer.
        library: The agent's leaves.
        budget: `evaluations` counts the answers that are asked of the agent.
        trials: The deadline of one answer, and how many are asked for at once.
        seed: Chooses the sample on which the promise is checked.

    Returns:
        A result whose objectives are `agreement`, over all inputs, and the share that is `passed_on`.

    Raises:
        ConfigurationError: An option is wrong, or the agent needs a model and has none.
        InputError: An input does not fit the spec.
        SearchError: The agent failed on every input, or an outage did not pass.
    """
    if not isinstance(agreement, Real) or not 0.5 <= agreement < 1:
        raise ConfigurationError(
            f"agreement is a share from 0.5 to just under 1, such as 0.95; not {agreement!r}"
        )
    harness = _harness(spec, library, model)
    cases = _cases(harness, inputs)
    for path in files_of(harness.spec).values():
        adopt(path)  # The result is text, which has no folder to look in.

    meter = Meter(budget or Budget())
    notes: list[str] = []
    agent = Agent(harness, cases, trials or Trials(), meter)
    try:
        with agent.service:
            order = random.Random(seed).sample(range(len(cases)), len(cases))
            agent.survey(_stages(harness, cases), order)
            reads, student = _learn(harness, agent, cases, float(agreement), seed, meter, notes)
    except TooLittleEvidence as error:
        return left_alone(harness.spec, meter, "evidence", [*notes, f"The agent is left as it is: {error}."])
    except BudgetError as error:
        return left_alone(
            harness.spec, meter, meter.reason_for(error), [*notes, "The agent is left as it is."]
        )

    stage = agent.stage
    file = student.classifier.store(harness.spec.entry.name)
    best = stage.behind(stage.classifier(reads, file, student.certificate.threshold))
    if len(agent.arrivals) < agent.surveyed:
        notes.append(
            f"Only the {len(agent.arrivals):,} of {agent.surveyed:,} inputs that come to it were used."
        )
    return distilled(harness.spec, best, stage.target, student, meter, notes)


def _harness(
    spec: str | Path | Spec | Harness, library: Library | None, model: str | Model | None
) -> Harness:
    if not isinstance(spec, Harness):
        return Harness(spec, library, model)
    if library and not library.leaves.items() <= spec.library.leaves.items():
        raise ConfigurationError("a Harness already has its library; give it to the Harness instead")
    if isinstance(model, str):
        model = plugins_of(spec.library).model(model)
    return spec.blueprint()(model) if model else spec


def _cases(harness: Harness, inputs: Iterable[Any]) -> list[Mapping[str, Any]]:
    if isinstance(inputs, str | Path | Mapping) or not isinstance(inputs, Iterable):
        raise ConfigurationError(
            "inputs is a list; to read a file, use read_cases(path, spec, complete=False)"
        )
    entry = harness.spec.entry
    required = [symbol.name for symbol in entry.inputs if symbol.default is None]
    cases: list[Mapping[str, Any]] = []
    for number, given in enumerate(inputs, 1):
        if not isinstance(given, Mapping) and len(required) == 1:
            given = {required[0]: given}
        if not isinstance(given, Mapping):
            raise InputError(f"input {number} must be a dict of the tree's inputs, not {given!r:.60}")
        for name in required:
            if name not in given:
                raise InputError(f"input {number} has no '{name}'; it has {', '.join(map(str, given)):.200}")
        try:
            harness.check_inputs(inputs_of(entry, given))
        except InputError as error:
            raise InputError(f"input {number}: {error}") from None
        cases.append(given)
    if not cases:
        raise InputError("there are no inputs to learn from")
    return cases


def _stages(harness: Harness, cases: list[Mapping[str, Any]]) -> list[Stage]:
    """The stages that are most worth standing in for."""
    signatures = harness.library.signatures
    guarded = [rule.spot.node for rule in rules_of(harness.spec, spots_of(harness.spec)) if rule.tests]

    def answers(node: Node) -> bool:
        return node.kind == "action" and bool(node.arguments) and not file_name(node)

    def acts_on_an_answer(stage: Stage) -> bool:
        """As `file_ticket(text, team) -> receipt` does. It must neither run on the logs nor be skipped."""
        leaf = signatures.get(str(stage.node.name))
        if leaf is None or leaf.pure or leaf.calls_model:
            return False
        return any(other.tree == stage.tree and other.target in stage.reads for other in stages)

    def worth(stage: Stage) -> tuple[bool, ...]:
        """What speaks for a stage, the weightiest first."""
        leaves = [leaf for _, node in stage.node.walk() if (leaf := signatures.get(str(node.name)))]
        is_stated = stage.is_output and any(
            stated_answer(harness, case, stage.target) is not None for case in cases
        )
        is_category = bool(stage.kind.values) or stage.is_output
        asks = any(leaf.calls_model for leaf in leaves)
        is_rule = not asks and any(stage.node is node for node in guarded)
        return (
            not is_rule,
            is_category,
            asks,
            is_stated,
            bool(stage.kind.values),
            not all(leaf.pure for leaf in leaves),
        )

    stages = stages_of(harness.spec, harness.library, answers)
    worths = {stage: worth(stage) for stage in stages if not (stage.repeats or acts_on_an_answer(stage))}
    if not worths:
        raise TooLittleEvidence(
            "no action that is outside a loop, and not frozen, gives one of a set of answers"
        )
    most = max(worths.values())
    return [stage for stage in worths if worths[stage] == most]


def _learn(
    harness: Harness,
    agent: Agent,
    cases: list[Mapping[str, Any]],
    agreement: float,
    seed: int,
    meter: Meter,
    notes: list[str],
) -> tuple[list[str], Student]:
    """The symbols that the classifier reads, and the classifier."""
    stage = agent.stage
    rows = [symbols for _, symbols in agent.arrivals]
    if not rows:
        raise TooLittleEvidence(
            f"no input comes to line {stage.node.source.line}, where '{stage.target}' is given"
        )
    reads = text_symbols(stage.reads, rows)
    if not reads:
        raise TooLittleEvidence(
            f"line {stage.node.source.line} reads no text that varies enough to learn from"
        )
    known = [
        stated_answer(harness, cases[case], stage.target) if stage.is_output else None
        for case, _ in agent.arrivals
    ]
    unknown = sum(answer is None for answer in known)
    if unknown and agent.lacks_a_model:
        raise ConfigurationError(
            f"{unknown:,} of the inputs have no '{stage.target}', so the agent must give it; pass model=…"
        )
    distillation = Distillation(texts_in(reads, rows), known, stage.kind, agent, meter.check)
    return reads, distillation.learn(agreement, lambda: available_encoder(notes.append), seed)

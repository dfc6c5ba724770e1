"""The proposer of fitted leaves: classifiers, alone or in front of a model, and retrieval for a model."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bt_harness.fitted.files import always_answers, file_name
from bt_harness.spec import Argument, Node, Spec, literal
from meta_harness.evaluation.coverage import Spot, spots_of
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.fitting.fitter import Fitted, Fitter
from meta_harness.proposers.fitting.lessons import Lesson, taught_lessons, training_lesson
from meta_harness.proposers.fitting.retrieval import (
    Retrieval,
    asks_for_an_output,
    has_similar_examples,
    retrievals_for,
    with_retrieval,
)
from meta_harness.proposers.fitting.stages import ASKING_LEAVES, Stage, stages_of

if TYPE_CHECKING:
    from meta_harness.search.candidate import Candidate, Entry

_MOST_STAGES = 4
_MANY_CUTS, _FEW_CUTS = 16, 4
_FIRST_ANSWERS, _MOST_ANSWERS = 100, 2700
_WELL_TAUGHT = 0.97
_TURNS_FOR_OTHERS = 8
_EVEN_ODDS = 0.5
_UNSURE = 0.7
"""Below this, a classifier is right about half of the time, so even a weak model may do better."""
_JOINT_CONFIDENCES = (0.0, 0.7, 0.95)


class Fitting(OfflineProposer):
    """Fits on the base spec first, and again on each better way of asking a model.

    Trying a classifier costs no tokens, since what it passes on makes a call that was already paid for.
    """

    name = "fitting"
    eager = True
    free = True

    def __init__(self) -> None:
        self._base: Entry | None = None
        self._fitter: Fitter | None = None
        self._retrievals: dict[str, list[Retrieval]] = {}
        """For each output that they have been tried on, those that helped."""

    @property
    def seconds_to_refit(self) -> float:
        """About how long `refit` will take."""
        return self._fitter.seconds_to_refit if self._fitter else 0

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        if not (search.edits.fitted and search.edits.structure):
            return
        if self._base is not search.base.entry:  # The same proposer may serve one search after another.
            self._base = search.base.entry
            self._fitter = Fitter(search)
            self._retrievals = {}
        parent = search.best_asking
        done = search.notes.setdefault(Fitting, set())
        # Rules in front of the same calls are no new way of asking.
        calls = frozenset(spot.node for spot in parent.spots if spot.node.name in ASKING_LEAVES)
        if calls in done:
            return
        done.add(calls)
        if not search.has_validation:
            _advise(search)
            return
        stated = _stated_lessons(search, parent, parent.spec)
        fits = yield from self._classifiers(search, parent, stated)
        # What follows costs tokens, which a proposing model is likely to spend better.
        while search.proposer_model and not search.turn:
            yield None
        if search.best_asking.id != parent.id:  # It has been bettered meanwhile, so begin again from there.
            done.discard(calls)
            return
        if search.edits.prompts:
            leaders = {stage: fit for stage, fit in fits.items() if _leads(search, parent, stage, fit)}
            for spot in parent.spots:
                if prepared := (yield from self._retrieval(search, parent, spot, leaders)):
                    yield from self._classifiers(search, parent, _stated_lessons(search, parent, prepared))
        if _has_trade_offs(search):  # A model's pupil can save on it, and cannot outdo it.
            stages = [stage for stage in _free_stages(search, parent, parent.spec) if stage not in stated]
            stages = [stage for stage in stages if _asks(stage) and stage.kind.values]
            yield from self._pupils(search, parent, stages)

    def refit(self, search: SearchView, spec: Spec, cases: Sequence[Any]) -> Spec:
        """The spec with its new files fitted again, on the training and validation cases together."""
        if self._fitter is None:
            return spec
        spots = spots_of(spec)
        for spot in spots:
            # Another proposer may have added the examples. The same cases give the same file here.
            is_taught = asks_for_an_output(spec, spot) and has_similar_examples(spec, spot.node)
            if is_taught and (lesson := training_lesson(search, spot.node.targets[0])):
                self._fitter.examples(search, lesson)
        for spot in spots:
            if file := file_name(spot.node):
                refitted = self._fitter.refit(search, file, cases)
                if refitted != file:
                    spec = spot.put(spec, _using(spot.node, refitted))
        return spec

    def _pupils(
        self, search: SearchView, parent: Candidate, stages: list[Stage]
    ) -> Iterator[Proposal | None]:
        """Classifiers that learn from a model's answers. Those cost tokens, so they are bought in steps."""
        most = min(_MOST_ANSWERS, len(search.cases) + len(search.spare_cases))
        count = min(max(_FIRST_ANSWERS, len(search.cases)), most)
        while stages and search.can_afford(3 * count):
            lessons = taught_lessons(search, parent.spec, stages[:_MOST_STAGES], count)
            fits = yield from self._classifiers(search, parent, lessons)
            is_well_taught = fits and all(fit.right.mean() >= _WELL_TAUGHT for fit in fits.values())
            if count == most or not lessons or is_well_taught:
                return
            yield from [None] * _TURNS_FOR_OTHERS
            count = min(3 * count, most)

    def _classifiers(
        self, search: SearchView, parent: Candidate, lessons: dict[Stage, Lesson]
    ) -> Generator[Proposal, None, dict[Stage, Fitted]]:
        assert self._fitter
        fits: dict[Stage, Fitted] = {}
        for stage, lesson in lessons.items():
            if fitted := self._fitter.classifier(search, lesson, stage.kind):
                fits[stage] = fitted

        edits: list[tuple[Spec, str]] = []
        if len(fits) > 1:  # Where a case counts only if every output is right, no one of them shows a gain.
            for confidence in _JOINT_CONFIDENCES:
                edits.append((_with_classifiers(fits, confidence), _reason(fits, confidence)))
        for stage, fitted in fits.items():
            for confidence in _confidences(search, parent, stage, fitted):
                alone = {stage: fitted}
                edits.append((_with_classifiers(alone, confidence), _reason(alone, confidence)))
        for edited, reason in edits:
            if search.is_admissible(edited):
                yield Proposal(edited, reason, [parent], is_fitted=True)
        return fits

    def _retrieval(
        self, search: SearchView, parent: Candidate, spot: Spot, leaders: dict[Stage, Fitted]
    ) -> Generator[Proposal, None, Spec | None]:
        """Try retrieval for an `llm` node that writes an output.

        If one of `leaders` is better than the node, the model gets only what that classifier is unsure of,
        which takes a fraction of the tokens.

        Returns:
            The best spec that helped, if it has no classifier in front yet.
        """
        assert self._fitter
        node = spot.node
        if not asks_for_an_output(parent.spec, spot):
            return None
        if node.option("choices") or has_similar_examples(parent.spec, node):
            return None
        output = node.targets[0]
        lesson = training_lesson(search, output)
        if lesson is None or not (parent.visits or 0) & spot.bits:
            return None
        kind = parent.spec.entry.types()[output]
        helped = []
        best = None
        leader = next((stage for stage in leaders if stage.holds(spot.tree, spot.address)), None)
        # Each try costs tokens, so later parents get only what helped the first.
        for retrieval in self._retrievals.get(output, retrievals_for(kind)):
            examples = self._fitter.examples(search, lesson) if retrieval.examples else ""
            fitted = self._fitter.classifier(search, lesson, kind) if retrieval.answers else None
            if examples is None or (retrieval.answers and fitted is None):
                continue
            edited = with_retrieval(
                parent.spec, spot, lesson.reads, retrieval, examples, fitted.file if fitted else ""
            )
            reason = str(retrieval)
            if leader:
                front = {replace(leader, spec=edited): leaders[leader]}
                edited = _with_classifiers(front, _UNSURE)
                reason = f"{_reason(front, _UNSURE)}; {reason}"
            if not (search.is_admissible(edited) and search.is_new(edited)):
                continue
            yield Proposal(edited, reason, [parent], is_fitted=True)
            status = _status_of(search, edited)
            if status in ("promoted", "smaller", "front"):
                helped.append(retrieval)
                if best is None or status != "front":
                    best = edited
        self._retrievals.setdefault(output, helped)
        return None if leader else best


def _status_of(search: SearchView, spec: Spec) -> str:
    """An eager proposer is asked again only when its last proposal has been judged, so this is final."""
    return next((entry.status for entry in reversed(search.history) if entry.source == spec), "")


def _leads(search: SearchView, parent: Candidate, stage: Stage, fitted: Fitted) -> bool:
    """Whether a classifier alone seems at least as good as the model, on training or validation cases."""
    # Laplace's rule of succession: a model that got a sample of eight right is not yet perfect.
    count = len(parent.outcomes)
    if fitted.right.mean() >= (parent.train.score * count + 1) / (count + 2):
        return True
    return _status_of(search, _with_classifiers({stage: fitted}, 0)) == "promoted"


def _advise(search: SearchView) -> None:
    entry = search.base.spec.entry
    if any(entry.types()[output].values and training_lesson(search, output) for output in entry.outputs):
        search.tell(
            "No classifier was fitted, since only validation cases can judge one, and there are none."
        )


def _free_stages(search: SearchView, parent: Candidate, spec: Spec) -> list[Stage]:
    """Model calls, and the defaults and placeholders that are no rule of the user's."""
    held = [spot.node for spot in search.held_in(parent)]

    def is_replaceable(node: Node) -> bool:
        if node.kind == "action" and node.name in ASKING_LEAVES:
            return True
        if any(node is rule for rule in held):
            return False
        leaf = search.library.signatures.get(str(node.name)) if node.kind == "action" else None
        # An action that can fail is a rule too, as a lookup is.
        return node.kind == "set" or always_answers(node) or bool(leaf and leaf.pure and not leaf.can_fail)

    return stages_of(spec, search.library, is_replaceable)


def _stated_lessons(search: SearchView, parent: Candidate, spec: Spec) -> dict[Stage, Lesson]:
    """The stages whose answers the cases state. Of many, model calls matter most, and then the last."""
    stated = {output: training_lesson(search, output) for output in spec.entry.outputs}
    stages = [stage for stage in _free_stages(search, parent, spec) if stage.is_output and not stage.repeats]
    lessons = [(stage, lesson) for stage in sorted(stages, key=_asks) if (lesson := stated[stage.target])]
    return dict(lessons[-_MOST_STAGES:])


def _has_trade_offs(search: SearchView) -> bool:
    return len(search.base.train.objectives) > 1


def _asks(stage: Stage) -> bool:
    return any(node.name in ASKING_LEAVES for _, node in stage.node.walk())


def _confidences(search: SearchView, parent: Candidate, stage: Stage, fitted: Fitted) -> list[float]:
    """The thresholds to try for one stage. However few of them the budget allows, they are spread out."""
    if not _asks(stage):
        return [0.0]
    has_room = search.can_afford(_MANY_CUTS * len(fitted.lesson.texts) // 2)
    cuts = fitted.cuts(_MANY_CUTS if _has_trade_offs(search) and has_room else _FEW_CUTS)
    thresholds = [cut.threshold for cut in cuts if 0 < cut.threshold <= 1]
    # Even a classifier that made no mistake is tried in front of the model, which then gets other subjects.
    order = [*thresholds[::-2], _EVEN_ODDS, 0.0, *thresholds]
    if not _has_trade_offs(search) and _leads(search, parent, stage, fitted):
        # Few validation cases cannot rank close rivals, so the likeliest winner goes first.
        order = [0.0, _EVEN_ODDS, *thresholds]
    return list(dict.fromkeys(order))


def _with_classifiers(fits: dict[Stage, Fitted], confidence: float) -> Spec:
    spec = next(iter(fits)).spec
    # From the last to the first, so that each edit leaves the addresses of the next as they are.
    for stage in sorted(fits, key=lambda stage: (stage.tree, stage.address), reverse=True):
        fitted = fits[stage]
        stage = replace(stage, spec=spec)
        if confidence and _asks(stage):
            spec = stage.behind(stage.classifier(fitted.lesson.reads, fitted.file, confidence))
        else:
            spec = stage.replaced(stage.classifier(fitted.lesson.reads, fitted.file, 0))
    return spec


def _reason(fits: dict[Stage, Fitted], confidence: float) -> str:
    targets = " and ".join(dict.fromkeys(f"'{stage.target}'" for stage in fits))
    cases = max(len(fitted.lesson.texts) for fitted in fits.values())
    source = "cases" if any(fitted.lesson.output for fitted in fits.values()) else "of the model's answers"
    reason = f"give {targets} by a classifier, fitted on {cases:,} {source}"
    if confidence and any(map(_asks, fits)):
        return f"{reason}, and ask the model below a confidence of {confidence:g}"
    return reason


def _using(node: Node, file: str) -> Node:
    arguments = [
        Argument("using", literal(file)) if each.name == "using" else each for each in node.arguments
    ]
    return replace(node, arguments=tuple(arguments))

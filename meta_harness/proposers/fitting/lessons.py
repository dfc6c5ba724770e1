"""What a fitted leaf learns from: the answers that the cases state, or those that a model node gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness.spec import Spec
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.fitting.stages import Stage
from meta_harness.proposers.fitting.texts import text_symbols, texts_in

FEWEST_CASES = 12


@dataclass(frozen=True)
class Lesson:
    """Texts with their answers.

    Attributes:
        reads: The symbols that the texts were made of.
        output: The output whose stated answers these are, or None if they are a model's.
    """

    reads: tuple[str, ...]
    texts: tuple[str, ...]
    answers: Sequence[Any]
    output: str | None = None


def stated_lesson(
    search: SearchView, output: str, cases: Sequence[Any], reads: Sequence[str] = ()
) -> Lesson | None:
    """What some cases say of an output, or None if too few have both text and an answer. It runs nothing."""
    labels = search.labels
    if output not in labels.answers:
        return None
    if output in labels.guessed and not reads and not search.base.spec.entry.types()[output].values:
        return None
    columns, answers = labels.input_columns(cases), labels.answer_columns(cases)[output]
    answered = [case for case, answer in enumerate(answers) if answer is not None]
    rows = [{name: column[case] for name, column in columns.items()} for case in answered]
    # An input that is also an output may have been written over by the time it is read.
    useless = {*search.base.spec.entry.outputs, *labels.row_numbers}
    inputs = [name for name in columns if name not in useless]
    reads = reads or text_symbols(inputs, rows)
    if len(rows) < FEWEST_CASES or not reads:
        return None
    return Lesson(tuple(reads), tuple(texts_in(reads, rows)), [answers[case] for case in answered], output)


def training_lesson(search: SearchView, output: str) -> Lesson | None:
    """What all the training cases say of an output, also those that the search's sample has not reached."""
    return stated_lesson(search, output, [*search.cases, *search.spare_cases])


def taught_lessons(
    search: SearchView, spec: Spec, stages: Sequence[Stage], count: int
) -> dict[Stage, Lesson]:
    """What each stage of a spec read and answered on the first `count` training cases."""
    evaluations = search.observe(spec, range(count), trace=True)
    spans = [span for evaluation in evaluations for trace in evaluation.traces for span in trace]
    lessons = {}
    for stage in stages:
        node, tree = stage.node, spec.trees[stage.tree].name
        # Only the node that writes a symbol has it in its span, and that may be deep inside the stage.
        answers = {}
        for span in spans:
            if stage.target in span.writes:
                holder: Any = span
                while holder and not (holder.node == node and holder.tree == tree):
                    holder = holder.parent
                if holder and holder.status == "success":
                    answers[holder] = span.writes[stage.target]
        rows = [span.reads for span in answers]
        reads = text_symbols(stage.reads, rows)
        if len(rows) >= FEWEST_CASES and reads:
            lessons[stage] = Lesson(tuple(reads), tuple(texts_in(reads, rows)), list(answers.values()))
    return lessons

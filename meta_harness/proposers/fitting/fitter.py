"""Turning lessons into fitted files, once each and within the search's time, and fitting them again."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bt_harness.fitted.archive import Array
from bt_harness.fitted.classifier import Classifier
from bt_harness.fitted.embeddings import Encoder
from bt_harness.fitted.examples import store_examples
from bt_harness.fitted.ngrams import MAX_CHARACTERS
from bt_harness.spec import Type
from bt_harness.spec.operations import to_json
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.fitting.answers import Targets, targets_of
from meta_harness.proposers.fitting.calibration import fit_classifier
from meta_harness.proposers.fitting.lessons import FEWEST_CASES, Lesson, stated_lesson
from meta_harness.proposers.fitting.texts import available_encoder
from meta_harness.proposers.fitting.thresholds import Cut, sweep
from meta_harness.proposers.fitting.training import Texts, fit_scorers

_MOST_CASES, _MOST_CHARACTERS = 30_000, 2_500_000
_CHARACTERS_A_SECOND = 80_000
"""For each second that is left. A fit cannot be interrupted, so it takes on only what it surely can."""
_TEXTS_TIMED = 50
_EMBEDDING_SHARE = 0.55
"""Of the seconds that are left, what embedding the training cases may take."""
_REFIT_PASSES = 1.4
"""Fitting again takes in the validation cases too, and has to read them all."""
_MOST_EXAMPLES, _LONGEST_EXAMPLE = 5000, 2000


@dataclass(frozen=True)
class Fitted:
    """A classifier's file, and how the classifier did on training cases that were held out from it."""

    file: str
    lesson: Lesson
    kind: Type
    classifier: Classifier
    confidence: Array
    right: Array
    characters: float
    """The most that it was allowed to read."""

    def cuts(self, most: int) -> list[Cut]:
        """The thresholds at which mistakes are traded for inputs that are passed on."""
        answering = np.column_stack([self.right, np.zeros(len(self.right))])
        passing_on = np.tile([1.0, -1.0], (len(self.right), 1))
        return sweep(self.confidence, answering, passing_on, most)


class Fitter:
    """Fits for one search.

    Attributes:
        seconds_to_refit: About how long `refit` will take.
    """

    def __init__(self, search: SearchView) -> None:
        self.seconds_to_refit = 0.0
        self._stem = search.base.spec.entry.name
        self._classifiers: dict[object, Fitted | None] = {}
        self._examples: dict[str, Lesson] = {}
        self._example_files: dict[object, str | None] = {}
        self._refitted: dict[str, str] = {}
        self._encoder: Encoder | None = None
        self._has_chosen_encoder = False

    def classifier(self, search: SearchView, lesson: Lesson, kind: Type) -> Fitted | None:
        """The classifier of a lesson, or None if it does no better than the commonest answer."""
        key = lesson.texts, lesson.output, kind, repr(lesson.answers)
        if key not in self._classifiers:
            self._classifiers[key] = self._fit(search, lesson, kind)
        return self._classifiers[key]

    def examples(self, search: SearchView, lesson: Lesson) -> str | None:
        """The name of a file with a lesson's cases, or None if too few are short enough to show."""
        key = lesson.texts, lesson.output
        if key not in self._example_files:
            self._choose_encoder(search, lesson.texts[:_MOST_EXAMPLES])
            self._example_files[key] = file = self._store_examples(lesson)
            if file:
                self._examples[file] = lesson
                search.tell("Examples by similarity were tried. An .examples file holds the text of cases.")
        return self._example_files[key]

    def refit(self, search: SearchView, file: str, cases: Sequence[Any]) -> str:
        """The name of a file like this one, fitted on these cases. One that cannot be is kept."""
        if file not in self._refitted:
            self._refitted[file] = self._refit(search, file, cases) or file
        return self._refitted[file]

    def _fit(self, search: SearchView, lesson: Lesson, kind: Type) -> Fitted | None:
        characters = min(_MOST_CHARACTERS, _CHARACTERS_A_SECOND * search.seconds_left)
        texts, targets = _affordable(lesson, kind, characters)
        if targets is None or len(set(texts)) < FEWEST_CASES:
            return None
        self._choose_encoder(search, texts)
        read = Texts.read(texts, self._encoder, search.checkpoint)
        will_be_refitted = lesson.output is not None
        began = time.monotonic()
        fit = fit_classifier(
            read, targets.positions, targets.labels, search.checkpoint, is_draft=will_be_refitted
        )
        if will_be_refitted:
            self.seconds_to_refit += _REFIT_PASSES * (time.monotonic() - began) / fit.passes
        if fit.right.mean() <= np.bincount(targets.positions[fit.rows]).max() / len(fit.rows):
            return None
        file = fit.classifier.store(self._stem)
        return Fitted(file, lesson, kind, fit.classifier, fit.held_out.confidence, fit.right, characters)

    def _choose_encoder(self, search: SearchView, texts: Sequence[str]) -> None:
        if self._has_chosen_encoder:
            return
        self._encoder = available_encoder(search.tell)
        self._has_chosen_encoder = True
        if self._encoder is None:
            return
        timed = texts[:_TEXTS_TIMED]
        began = time.monotonic()
        self._encoder.encode(timed)
        needed = (time.monotonic() - began) * len(texts) / len(timed)
        if needed > _EMBEDDING_SHARE * search.seconds_left:
            self._encoder = None
            search.tell(f"Fitted with n-grams alone: embedding the cases would take about {needed:.0f} s.")

    def _store_examples(self, lesson: Lesson) -> str | None:
        pairs = dict(zip(lesson.texts, map(to_json, lesson.answers), strict=True))
        texts = [text for text in pairs if len(text) + len(str(pairs[text])) <= _LONGEST_EXAMPLE]
        if len(texts) < FEWEST_CASES:
            return None
        texts = texts[:: 1 + len(texts) // (_MOST_EXAMPLES + 1)]
        return store_examples(self._stem, texts, [pairs[text] for text in texts], self._encoder)

    def _refit(self, search: SearchView, file: str, cases: Sequence[Any]) -> str | None:
        fitted = next((each for each in self._classifiers.values() if each and each.file == file), None)
        old = fitted.lesson if fitted else self._examples.get(file)
        if old is None or not old.output:
            return None
        lesson = stated_lesson(search, old.output, cases, old.reads)
        if lesson is None:
            return None
        if fitted is None:
            return self._store_examples(lesson)

        more = len(lesson.texts) / len(fitted.lesson.texts)
        texts, targets = _affordable(lesson, fitted.kind, fitted.characters * min(more, 2))
        if targets is None:
            return None
        # The calibration is kept, so that the thresholds that were validated keep their meaning.
        read = Texts.read(texts, self._encoder, lambda: None)
        scorers = fit_scorers(read, targets.positions, targets.labels, lambda: None)
        return replace(fitted.classifier, labels=targets.labels, scorers=scorers).store(self._stem)


def _affordable(lesson: Lesson, kind: Type, characters: float) -> tuple[list[str], Targets | None]:
    """The texts to fit on, and their targets: all of a lesson, or as large a random part as is allowed."""
    order = random.Random(0).sample(range(len(lesson.texts)), min(len(lesson.texts), _MOST_CASES))
    lengths = np.cumsum([min(len(lesson.texts[row]), MAX_CHARACTERS) for row in order])
    rows = sorted(order[: lengths.searchsorted(characters, side="right")])
    texts = [lesson.texts[row] for row in rows]
    targets = targets_of(texts, [lesson.answers[row] for row in rows], kind)
    if targets is None:
        return [], None
    return [texts[row] for row in targets.rows], targets

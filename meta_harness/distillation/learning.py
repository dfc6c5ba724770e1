"""Learning from a teacher: which inputs to ask about, and what can then be promised."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bt_harness.fitted.archive import Array
from bt_harness.fitted.classifier import Calibration, Classifier, Scores
from bt_harness.fitted.embeddings import Encoder
from bt_harness.spec import Type
from meta_harness.proposers.fitting.answers import Targets, key_of, targets_of
from meta_harness.proposers.fitting.calibration import fit_classifier, usual_calibration
from meta_harness.proposers.fitting.certificate import Certificate, certify, fewest_handled, plan
from meta_harness.proposers.fitting.training import Checkpoint, Texts, fit_scorers

_SAMPLE_SHARE = 0.3
"""Of the answers, for the certificate."""
_SAMPLE_RANGE = (4, 35)
"""The sample's size, in multiples of the fewest inputs that could certify anything."""
_PILOT = 20
"""So many answers show what one costs."""
_FIRST_BATCH, _GROWTH = 100, 0.5
_UNFAMILIAR_SHARE = 0.2
"""Of each batch. These inputs may have an answer that has not been met yet."""
_MOST_CANDIDATES = 30_000


class Teacher(Protocol):
    """The agent, asked about inputs by their position."""

    def ask(self, rows: Sequence[int]) -> list[Any]:
        """Its answers, with None where it gave none. The list ends early if the budget does."""

    def affordable(self) -> float:
        """About how many more answers the budget allows."""


class TooLittleEvidence(Exception):
    """Nothing can be promised. The message says why."""


@dataclass(frozen=True)
class Student:
    """A certified classifier.

    Attributes:
        fitted_on: How many of the teacher's answers it was fitted on.
    """

    classifier: Classifier
    certificate: Certificate
    fitted_on: int


class Distillation:
    """One distillation: the inputs, and the answers that are known so far."""

    def __init__(
        self, texts: Sequence[str], known: Sequence[Any], kind: Type, teacher: Teacher, checkpoint: Checkpoint
    ) -> None:
        """`known` has an answer, or None, for each of `texts`. `kind` is the type of the answers."""
        self._texts, self._kind, self._teacher, self._checkpoint = texts, kind, teacher, checkpoint
        self._known = known
        self._answers = {
            text: answer for text, answer in zip(texts, known, strict=True) if answer is not None
        }
        self._rows = {text: row for row, text in enumerate(texts)}

    def learn(self, agreement: float, find_encoder: Callable[[], Encoder | None], seed: int) -> Student:
        """Ask, fit and certify. `find_encoder` is called only if there is enough to fit on.

        Raises:
            TooLittleEvidence: The inputs, the budget or the agreement that was reached are too small.
        """
        shuffled = np.random.default_rng(seed).permutation(len(self._texts)).tolist()
        sample = self._draw_sample(shuffled, agreement)
        sampled = {self._texts[row] for row in sample}
        others = dict.fromkeys(self._texts[row] for row in shuffled if self._texts[row] not in sampled)
        pool = list(others)[:_MOST_CANDIDATES]
        if not pool:
            raise TooLittleEvidence("there are too few different inputs to fit on some and check on others")

        read = Texts.read(pool, find_encoder(), self._checkpoint)
        self._ask_what_is_worth_it(pool, read, agreement)
        targets = self._targets(pool)
        if targets is None:
            raise TooLittleEvidence("the answers are not a set of two or more categories that recur")
        classifier, thresholds = self._fit(pool, read, targets, agreement)
        certificate = self._certify(classifier, thresholds, sample, agreement)
        promise = {"agreement": agreement, "confidence": certificate.threshold}
        return Student(replace(classifier, promise=promise), certificate, len(targets.rows))

    def _draw_sample(self, shuffled: list[int], agreement: float) -> list[int]:
        """The rows for the certificate. They are random, and paid for first."""
        fewest = fewest_handled(agreement)
        self._require(min(len(self._rows), len(self._answers) + self._teacher.affordable()), agreement)
        self._ask([self._texts[row] for row in shuffled[:_PILOT]])
        answers = min(len(self._rows), len(self._answers) + self._teacher.affordable())
        self._require(answers, agreement)

        low, high = (fewest * multiple for multiple in _SAMPLE_RANGE)
        size = max(min(low, answers / 2), min(high, _SAMPLE_SHARE * answers))
        sample = shuffled[: int(size)]
        self._ask([self._texts[row] for row in sample])
        if any(self._texts[row] not in self._answers for row in sample):
            raise TooLittleEvidence("the budget ended before the agent had answered a sample to check on")
        return sample

    def _require(self, answers: float, agreement: float) -> None:
        needed = 2 * fewest_handled(agreement)
        if answers < needed:
            limit = "there are" if answers == len(self._rows) else "the budget and the known answers cover"
            raise TooLittleEvidence(
                f"an agreement of {agreement:g} takes answers to at least {needed:,} different inputs, "
                f"and {limit} {int(answers):,}"
            )

    def _ask(self, texts: Sequence[str]) -> bool:
        """Get the answers that are not known. Returns whether the budget held."""
        unknown = list(dict.fromkeys(text for text in texts if text not in self._answers))
        answers = self._teacher.ask([self._rows[text] for text in unknown]) if unknown else []
        self._answers.update(zip(unknown, answers, strict=False))
        return len(answers) == len(unknown)

    def _targets(self, pool: list[str]) -> Targets | None:
        return targets_of(pool, [self._answers.get(text) for text in pool], self._kind)

    def _unasked(self, pool: list[str]) -> Array:
        return np.flatnonzero([text not in self._answers for text in pool])

    def _ask_what_is_worth_it(self, pool: list[str], read: Texts, agreement: float) -> None:
        """Ask in growing batches about the hardest inputs, until even those are answered well enough."""
        while len(unasked := self._unasked(pool)) and self._teacher.affordable() >= 1:
            wanted = max(_FIRST_BATCH, _GROWTH * (len(pool) - len(unasked)))
            size = int(min(wanted, self._teacher.affordable()))
            targets = self._targets(pool)
            if targets is None:
                # The pool is shuffled, so this batch is random.
                if not self._ask([pool[row] for row in unasked[:size]]) or self._has_no_categories(pool):
                    return
                continue

            scorers = fit_scorers(read[targets.rows], targets.positions, targets.labels, self._checkpoint)
            scores = read[unasked].scored_by(scorers)
            calibration = usual_calibration(scores)
            chosen = _hardest(scores, calibration, size)
            batch = [pool[row] for row in unasked[chosen]]
            if not self._ask(batch):
                return
            guesses = [targets.labels[best] for best in calibration.predict(scores).best[chosen]]
            if _alike(guesses, [self._answers[text] for text in batch]).mean() >= agreement:
                return

    def _has_no_categories(self, pool: list[str]) -> bool:
        """Whether so many answers have shown none that it would be a waste to ask on."""
        return len(pool) - len(self._unasked(pool)) >= 3 * _FIRST_BATCH and self._targets(pool) is None

    def _fit(
        self, pool: list[str], read: Texts, targets: Targets, agreement: float
    ) -> tuple[Classifier, list[float]]:
        """The classifier, and the thresholds to try. Neither owes anything to the sample."""
        fit = fit_classifier(read[targets.rows], targets.positions, targets.labels, self._checkpoint)
        if len(unasked := self._unasked(pool)):
            # Self-training. The inputs that were asked about are the hard ones, which give a skewed picture
            # of each answer. The rest are easy, so the classifier's own guesses can fill that picture in.
            guesses = fit.classifier.calibration.predict(read[unasked].scored_by(fit.classifier.scorers))
            rows = np.concatenate([targets.rows, unasked[guesses.familiar]])
            positions = np.concatenate([targets.positions, guesses.best[guesses.familiar]])
            trust = np.concatenate([np.ones(len(targets.rows)), guesses.confidence[guesses.familiar]])
            fit = fit_classifier(read[rows], positions, targets.labels, self._checkpoint, trust=trust)
        return fit.classifier, plan(fit.held_out.confidence, fit.right, agreement)

    def _certify(
        self, classifier: Classifier, thresholds: list[float], sample: list[int], agreement: float
    ) -> Certificate:
        # A log may give one input different answers, and each row counts with its own.
        drawn = Counter((self._texts[row], key_of(self._answer_in(row))) for row in sample)
        predictions = classifier.predict([text for text, _ in drawn])
        guesses = [key_of(classifier.labels[best]) for best in predictions.best]
        agrees = np.array([guess == answer for guess, (_, answer) in zip(guesses, drawn, strict=True)])
        repeats = np.array(list(drawn.values()))

        certificate = certify(thresholds, predictions.confidence, agrees, repeats, agreement)
        if certificate is None:
            handled = predictions.confidence >= thresholds[0]
            raise TooLittleEvidence(
                f"of {len(drawn):,} random inputs, the classifier was sure of {handled.sum():,} "
                f"and agreed on {(handled & agrees).sum():,}, which does not prove a share of {agreement:g}"
            )
        return certificate

    def _answer_in(self, row: int) -> Any:
        return self._answers[self._texts[row]] if self._known[row] is None else self._known[row]


def _hardest(scores: Scores, calibration: Calibration, count: int) -> Array:
    """The positions of the least familiar texts, and of those whose two likeliest answers are closest."""
    strangest = np.argsort(scores.likeness @ calibration.likeness_weights, kind="stable")
    ranked = np.sort(calibration.predict(scores).probabilities, axis=1)
    closest = np.argsort(ranked[:, -1] - ranked[:, -2], kind="stable")
    chosen = dict.fromkeys([*strangest[: int(_UNFAMILIAR_SHARE * count)], *closest])
    return np.array(list(chosen)[:count])


def _alike(guesses: Sequence[Any], answers: Sequence[Any]) -> Array:
    return np.array([key_of(guess) == key_of(answer) for guess, answer in zip(guesses, answers, strict=True)])

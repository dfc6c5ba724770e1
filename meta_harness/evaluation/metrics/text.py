"""Metrics for free text."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bt_harness import ConfigurationError, InputError
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.metrics.metric import Metric, shown

_ARTICLES = ("a", "an", "the")
_THOUSANDS_MARK = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# Thai, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# Compiled on first use: its ranges would add milliseconds to the start of every `bth score`.
_NUMBER_OR_CHARACTER = rf"((?<![\w.])-?\d+(?:\.\d+)*(?![^\W{_UNSPACED}])|[{_UNSPACED}])"


@dataclass(frozen=True)
class TokenF1(Metric):
    """The harmonic mean of precision and recall over words. Case, punctuation and articles do not count.

    Where a text has a list for its answer, any of the list's items is right.
    """

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        has_choices = isinstance(wanted, list) and wanted and not isinstance(given, list)
        grades = [self._overlap(given, answer) for answer in (wanted if has_choices else [wanted])]
        return max(grades)

    def _overlap(self, given: Any, wanted: Any) -> tuple[float, str]:
        said, right = Counter(_without_articles(_words(given))), Counter(_without_articles(_words(wanted)))
        if not right:  # Such as an answer of "?" or "".
            return super().grade(as_text(given).strip(), as_text(wanted).strip(), {})
        fault = f"was {shown(given)}, wanted {shown(wanted)}"
        if missing := right - said:
            fault += f" (missing: {_listed(missing)})"
        if extra := said - right:
            fault += f" (extra: {_listed(extra)})"
        return 2 * (said & right).total() / (said.total() + right.total()), fault


@dataclass(frozen=True)
class Contains(Metric):
    """1 if the answer's words stand together in the output. For a list of answers, the share that do."""

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        phrases = wanted if isinstance(wanted, list) else [wanted]
        text = f" {' '.join(_words(given))} "
        missing = []
        for phrase in phrases:
            if words := _words(phrase):
                is_there = f" {' '.join(words)} " in text
            elif sign := as_text(phrase).strip():
                is_there = sign in as_text(given)
            else:
                is_there = not as_text(given).strip()
            if not is_there:
                missing.append(phrase)
        fault = f"was {shown(given)}, which lacks {', '.join(map(shown, missing))}"
        return 1 - len(missing) / max(1, len(phrases)), fault


@dataclass(frozen=True)
class Pattern(Metric):
    """1 if a regular expression is found in the output.

    Args:
        regex: The expression. Without it, each case's answer is one.

    Raises:
        ConfigurationError: `regex` is not valid.
    """

    regex: str | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ConfigurationError(f"{self.regex!r} is not a regular expression: {error}") from None

    @property
    def needs_answers(self) -> bool:
        return self.regex is None

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        regex = as_text(wanted) if self.regex is None else self.regex
        try:
            # An empty pattern would be found in anything.
            found = re.search(regex or r"\A\s*\Z", as_text(given))
        except re.error as error:
            raise InputError(f"the answer {regex!r} is not a regular expression: {error}") from None
        return float(found is not None), f"was {shown(given)}, which does not match /{shorten(regex, 200)}/"


@dataclass(frozen=True)
class Similarity(Metric):
    """The cosine between the sentence embeddings of the output and the answer, or 0 if that is negative.

    Args:
        encoder: A name on the Hugging Face hub, or a folder. By default the one that fitted leaves use.

    Raises:
        ConfigurationError: The extra `embeddings` is not installed, or the encoder cannot be loaded.
    """

    encoder: str | None = None

    def __post_init__(self) -> None:
        self._cosine("", "")

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        said, right = as_text(given).strip(), as_text(wanted).strip()
        if said == right or not said or not right:
            return super().grade(said, right, inputs)
        cosine = max(0.0, min(round(self._cosine(said, right), 4), 1.0))
        return cosine, f"was {shown(given)}, which is {cosine:.2f} alike in meaning to {shown(wanted)}"

    def _cosine(self, first: str, second: str) -> float:
        from bt_harness.fitted.embeddings import load_encoder

        vectors = load_encoder(self.encoder).encode([first, second])
        return float(vectors[0] @ vectors[1])


def _words(value: Any) -> list[str]:
    """In lower case, and without punctuation. A number keeps its sign and its decimal point."""
    text = unicodedata.normalize("NFKC", as_text(value)).casefold().replace("\N{MINUS SIGN}", "-")
    words = []
    for index, piece in enumerate(re.split(_NUMBER_OR_CHARACTER, _THOUSANDS_MARK.sub("", text))):
        if index % 2:
            words.append(piece)
        else:
            signs = {ord(each): " " for each in set(piece) if unicodedata.category(each)[0] in "PS"}
            words += piece.translate(signs).split()
    return words


def _without_articles(words: list[str]) -> list[str]:
    """An answer may be just "A"."""
    return [word for word in words if word not in _ARTICLES] or words


def _listed(words: Iterable[str]) -> str:
    return shorten(" ".join(words), 100)

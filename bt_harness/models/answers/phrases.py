"""A number, a choice or a truth that a model wrote without JSON, as in "The answer is **42**."

No list of negations, hedges and multipliers is ever complete. So the words around a value are checked
against a list of those that cannot change it, and any other word makes the phrase unreadable.
"""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

ANSWER_NAMES = (
    *("answer", "result", "value", "output", "response", "prediction", "number", "total", "score", "rating"),
    *("label", "category", "class", "classification", "choice", "option", "verdict", "decision"),
    *("sentiment", "intent", "items", "list"),
)
"""Nouns that stand for whatever was asked for."""
_NEUTRAL_WORDS = (
    *("the", "a", "an", "my", "this", "that", "it", "it's", "that's", "here", "here's", "i", "i'd"),
    *("is", "are", "be", "was", "would", "makes", "equals", "of", "as", "say", "think", "choose", "pick"),
    *("so", "thus", "therefore", "hence", "sure", "ok", "okay", "final", "correct", "clear", "clearly"),
    *("text", "message", "review", "ticket", "statement", "classify", "classified", "rate"),
    *("about", "approximately", "roughly", "exactly"),
)
_WORD = "|".join((*ANSWER_NAMES, *_NEUTRAL_WORDS))
_AFTER_WORD = r"[*_]*+(?:[,.!]?[*_]*+\s|\s*+[:=][*_]*+)\s*+[:=]?"
_LEADING_WORD = re.compile(rf"[\s*_#]*+({_WORD}){_AFTER_WORD}", re.IGNORECASE)
_TRAILING_WORDS = re.compile(
    r",? (?:clearly|in all|in total|it is|is the answer|is correct)\Z", re.IGNORECASE
)
_MATH = re.compile(r"\\(?:boxed|text)\{(.*)\}|\$\$?([^$]+)\$\$?|\\\((.*)\\\)|\\\[(.*)\\\]", re.DOTALL)
_EMPHASIS = " \t\r\n*_`\"'\u201c\u201d\u2018\u2019"
_LONGEST_PHRASE = 200

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£]?)(?P<late_sign>-?)"
    r"(?P<digits>(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?|\.[0-9]+)"
    r"(?P<exponent>[eE][-+]?[0-9]+)?"
)
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}

_DECLARATION = re.compile(r"\banswer[*_]*(?: is\b|\s?:)|\\boxed\{|^#### ", re.IGNORECASE | re.MULTILINE)
_FINAL_DECLARATION = re.compile(r"\bfinal answer\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!]\s|\n")


class Phrases:
    """Reads one kind of value: one of `choices`, or else the JSON type `kind`.

    Each method gives a list that holds the value, or an empty one, since None and False are values.
    """

    def __init__(self, kind: str, choices: Sequence[Any] = ()) -> None:
        self._kind, self._choices = kind, choices
        self._exact: dict[str, list[Any]] = defaultdict(list)
        self._caseless: dict[str, list[Any]] = defaultdict(list)
        for choice in choices:
            spelling = choice if isinstance(choice, str) else json.dumps(choice)
            self._exact[spelling].append(choice)
            self._caseless[spelling.casefold()].append(choice)
        self._longest = _LONGEST_PHRASE + max(map(len, self._exact), default=0)

    def whole(self, text: str) -> list[Any]:
        """The value that all of `text` states."""
        text = text.strip()
        if len(text) > self._longest:
            return []
        if found := self._decorated(text, has_lead=False):
            return found
        while (word := _LEADING_WORD.match(text)) and not self._choice(word[1], has_lead=True):
            text = text[word.end() :].strip()
            if found := self._decorated(text, has_lead=True):
                return found
        return []

    def declared(self, text: str) -> list[Any]:
        """The value that ends some reasoning, as in "…so we add them. Answer: 42"."""
        # From the first declaration on, all must be one phrase. Two may answer two questions.
        declaration = _FINAL_DECLARATION.search(text) or _DECLARATION.search(text)
        if declaration is None:
            return []
        lead = text[max(0, declaration.start() - self._longest) : declaration.start()]
        sentence = _SENTENCE_END.split(lead)[-1] + text[declaration.start() :]
        return self.whole(sentence.removeprefix("#### "))

    def leaves_no_doubt(self, value: Any, remarks: str) -> bool:
        """Whether remarks on a value name no other, unless to deny it, and do not deny this one."""
        if not self._choices and self._kind != "boolean":
            return not re.search(r"\d|\b(?:not|wrong|wait|actually)\b", remarks, re.IGNORECASE)
        meanings = self._caseless or {word: [truth] for word, truth in _TRUTHS.items()}
        for spelling, meant in meanings.items():
            pattern = rf"(not (?:an? )?)?(?<!\w){re.escape(spelling)}(?!\w)"
            for mention in re.finditer(pattern, remarks.casefold()):
                is_denied = bool(mention[1])
                if is_denied == (value in meant):
                    return False
        return True

    def _decorated(self, text: str, has_lead: bool) -> list[Any]:
        """The value inside any emphasis, math markup and final stop.

        They come off one at a time, since a choice may itself end in a period or a star.
        """
        # After a number, "!" is a factorial.
        stop = "." if text[-2:-1].isdigit() else ".!"
        has_stop = False
        while not (found := self._bare(text, has_lead)):
            if math_markup := _MATH.fullmatch(text):
                inner = next(group for group in math_markup.groups() if group is not None)
            elif text and text[-1] in stop and not has_stop:
                inner = text[:-1]
                has_stop = True
            else:
                inner = _TRAILING_WORDS.sub("", text.strip(_EMPHASIS))
            if inner == text:
                return []
            text = inner
        return found

    def _bare(self, text: str, has_lead: bool) -> list[Any]:
        if self._choices:
            return self._choice(text, has_lead)
        if self._kind == "boolean":
            return [_TRUTHS[text.casefold()]] if text.casefold() in _TRUTHS else []
        return _number(text, is_whole=self._kind == "integer")

    def _choice(self, text: str, has_lead: bool) -> list[Any]:
        if letter := re.fullmatch(r"\(([A-Za-z])\)", text):
            text = letter[1]
        found = self._exact.get(text, [])
        # In a sentence, "a" is a word and "A" is a choice.
        if not found and not (has_lead and len(text) == 1):
            found = self._caseless.get(text.casefold(), [])
        if not found and (number := _number(text, is_whole=False)):
            found = [choice for choice in self._choices if type(choice) in (int, float) and choice in number]
        return found if len(found) == 1 else []


def _number(text: str, is_whole: bool) -> list[Any]:
    written = _NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if not written or (written["late_sign"] and (written["sign"] or not written["currency"])):
        return []
    digits = written["digits"]
    # Many languages write 1.25 as 1,250, and a thousand as 1.000.
    if is_whole and re.fullmatch(r"[1-9][0-9]{0,2}\.000", digits):
        return []
    if not is_whole and written["currency"] in ("", "€") and re.fullmatch(r"[0-9]+,[0-9]{3}", digits):
        return []
    plain = written["sign"] + written["late_sign"] + digits.replace(",", "") + (written["exponent"] or "")
    if "." not in digits and not written["exponent"]:
        return [int(plain)]
    return [float(plain)] if math.isfinite(float(plain)) else []
